"""Every page passes axe with no serious finding, in light and in dark, and fits a phone."""

import sys
from pathlib import Path

from ..screenshots import LOOKS, PAGES, fill

AXE = Path(sys.prefix, "lib/node_modules/axe-core/axe.min.js")
SERIOUS = """async () => (await axe.run()).violations
  .filter((each) => ["serious", "critical"].includes(each.impact))
  .flatMap((each) => each.nodes.map((node) => `${each.id}: ${node.html.slice(0, 120)} ${node.any[0]?.message}`))"""


def serious(page):
    page.evaluate(AXE.read_text() + ";0")
    too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    return page.evaluate(SERIOUS) + [f"It scrolls sideways: {page.url}"] * too_wide


def test_no_page_has_a_serious_finding(hub, log_in):
    pages = fill(hub, hub.add_user("researcher"))
    found = {}
    for look in ("dark", "phone"):
        options = LOOKS[look]
        page = log_in(hub, "researcher", **options)
        for name, path in pages.items():
            page.goto(path)
            if name == "form":
                page.click("summary")
            elif name == "home":
                page.wait_for_selector("#labpod-workspaces li")
            found.update(dict.fromkeys(serious(page), f"{name}, {look}"))
        admin = log_in(hub, "admin", **options)
        for path in (
            PAGES["gpus"],
            PAGES["calendar"],
            PAGES["fair-share"],
            "services/labpod/ask/leave/researcher/sweep",
        ):
            admin.goto(path)
            found.update(dict.fromkeys(serious(admin), f"admin, {path}, {look}"))
    assert found == {}

    admin.evaluate("document.querySelector('main').append(document.createElement('button'))")
    assert any(each.startswith("button-name") for each in serious(admin))
