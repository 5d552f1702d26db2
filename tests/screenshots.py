"""Saves each page in light, dark and phone width. As root: python -m tests.screenshots FOLDER"""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from .stack.harness import CHROMIUM, Demo

LOOKS = {
    "light": {"color_scheme": "light", "viewport": {"width": 1000, "height": 600}},
    "dark": {"color_scheme": "dark", "viewport": {"width": 1000, "height": 600}},
    "phone": {"color_scheme": "light", "viewport": {"width": 375, "height": 700}},
}
PAGES = {
    "form": "hub/spawn/researcher/next",
    "home": "hub/home",
    "detail": "services/labpod/workspaces/researcher",
    "saved": "services/labpod/workspaces/researcher/big-run",
    "queued": "services/labpod/workspaces/researcher/sweep",
    "broken": "services/labpod/workspaces/researcher/broken",
    "failed": "hub/spawn-pending/researcher/broken",
    "waiting-form": "hub/spawn/researcher/sweep",
    "wrong": "hub/spawn/researcher/next?opt-gpu_mode=whole&opt-gpu_count=9",
    "ask": "services/labpod/ask/rechoose/researcher",
    "gpus": "services/labpod/",
    "usage": "services/labpod/usage",
}


def fill(hub):
    user = hub.add_user("researcher")
    hub.start(user, {"size": "medium"})
    hub.start(hub.add_user("neighbour"), {"size": "heavy"})
    hub.start_fails(user, {"gpu_mode": "whole", "gpu_count": 3}, "big-run")
    hub.start(hub.add_user("student"), {"size": "light"})
    hub.join_queue(user, {"gpu_mode": "whole", "gpu_count": 2}, "sweep")
    hub.kernel("neighbour").run_on_gpu("gpu.allocate(30000)")
    for size_mb in (18000, 7000):
        hub.kernel(user).run_on_gpu(f"gpu.allocate({size_mb}); gpu.driver.cuMemAlloc(2**35)")
    settings = "mkdir -p .jupyter && echo 'c.ServerApp.root_dir = 0' >.jupyter/jupyter_server_config.py"
    hub.run(
        user, "sh", "-c", f"{settings} && mkdir /opt/python/conda-meta && touch /opt/python/conda-meta/a.json"
    )
    hub.start_fails(user, {"gpu_mode": "none"}, "broken")


def main(folder):
    with tempfile.TemporaryDirectory() as state, Demo(state) as hub, sync_playwright() as playwright:
        fill(hub)
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        for look, options in LOOKS.items():
            page = hub.log_in(browser.new_page(**options), "researcher")
            for name, path in PAGES.items():
                page.goto(f"{hub.url}/{path}")
                page.wait_for_timeout(1500)
                page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)
                if name == "form":
                    page.click("summary")
                    page.screenshot(path=folder / f"advanced-{look}.png", full_page=True)
            admin = hub.log_in(browser.new_page(**options), "admin")
            admin.goto(f"{hub.url}/services/labpod/")
            admin.screenshot(path=folder / f"admin-{look}.png", full_page=True)
            admin.goto(f"{hub.url}/services/labpod/ask/leave/researcher/sweep")
            admin.screenshot(path=folder / f"remove-{look}.png", full_page=True)
        page = hub.log_in(browser.new_page(**LOOKS["light"]), "researcher")
        hub.kernel("researcher").run_on_gpu("gpu.driver.cuMemAlloc(2**35)")
        page.goto(f"{hub.url}/user/researcher/lab")
        page.wait_for_selector(".Toastify__toast")
        page.wait_for_timeout(1500)
        page.screenshot(path=folder / "lab.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
