"""Times and changes of size, typed into the real command and the real page."""

import json

from playwright.sync_api import expect


def test_times_and_changes_of_size_mean_what_was_typed(hub, log_in):
    user = hub.add_tiny_user()
    hub.start(user, {"gpu_mode": "shared", "gpu_memory_mb": 8192, "compute_percent": 20})

    def labpod(arguments):
        return json.loads(hub.run(user, "sh", "-c", f"labpod --json {arguments} 2>/dev/null || true"))

    assert labpod("resize --memory +4GB")["vram_limit_mb"] == 12288
    shrunk = labpod("resize --memory -2GB --compute -5")
    assert (shrunk["vram_limit_mb"], shrunk["compute_percent"]) == (10240, 15)
    assert labpod("run --time 1-00:00:00 -- true")["time_limit_s"] == 86400
    for bare in ("run --time 1.5 -- true", "keep 1,5"):
        assert "a unit" in labpod(bare)["message"]
    assert hub.job(user, hub.submit(user, "true", time_limit="90"))["time_limit_s"] == 90

    page = log_in(hub, user)
    page.goto(f"services/labpod/workspaces/{user}")
    for typed in ("+1 GB", "+4"):
        page.fill("#labpod-new-memory", typed)
        with page.expect_navigation():
            page.get_by_role("button", name="Resize").click()
    expect(page.locator("#labpod-said")).to_contain_text("must have a size and a unit")
    assert hub.workspace(user)["vram_limit_mb"] == 11264
