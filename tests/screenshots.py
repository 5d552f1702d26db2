"""Saves each page in light, dark and phone width. As root: python -m tests.screenshots FOLDER"""

import sys
import tempfile
from datetime import date, timedelta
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
    "take": "services/labpod/workspaces/researcher/tiny-notes",
    "release": "services/labpod/ask/release/researcher",
    "jobs": "services/labpod/jobs",
    "job": "services/labpod/jobs/researcher/{job}",
    "sweep": "services/labpod/jobs/researcher/{sweep}",
    "notifications": "services/labpod/notifications",
    "calendar": "services/labpod/calendar",
    "gpus": "services/labpod/",
    "fair-share": "services/labpod/fair-share",
    "usage": "services/labpod/usage",
}


def save_the_readmes(hub, page, user, folder):
    """Saves form.png and detail.png, for docs/images. They show an ordinary day, which `fill` does not."""
    hub.start(hub.add_tiny_user(), {"gpu_mode": "whole", "gpu_count": 2})
    hub.start(user, {"size": "medium", "on_demand": True})
    for path, size_mb in (("fine-tune.ipynb", 18000), ("evaluate.ipynb", 7000)):
        kernel = hub.kernel(user)
        session = {"path": path, "name": path, "type": "notebook", "kernel": {"id": kernel.id}}
        hub.request("POST", f"/user/{user}/api/sessions", json=session).raise_for_status()
        kernel.run_on_gpu(f"gpu.allocate({size_mb})")
    page.goto(f"{hub.url}/{PAGES['form']}")
    page.check("#labpod-size-heavy")
    page.check("#labpod-on-demand")
    page.screenshot(path=folder / "form.png", full_page=True)
    page.set_viewport_size({"width": 1000, "height": page.evaluate("document.documentElement.scrollHeight")})
    page.goto(f"{hub.url}/{PAGES['detail']}")
    page.wait_for_timeout(10_000)
    page.screenshot(path=folder / "detail.png")
    hub.stop_everything()


def fill(hub, user):
    failing = "print('epoch 1: loss 0.91'); 1 / 0"
    failed = hub.ended_job(user, hub.submit(user, "python3", "-c", failing, name="baseline"))["id"]
    sweep = hub.submit(user, "python3", "-c", "1 / ($LABPOD_TASK_ID - 1)", array="0-3", name="seeds")
    hub.ended_job(user, sweep)
    hub.start(user, {"size": "medium"})
    hub.start(user, {"size": "heavy", "on_demand": True}, "tiny-notes")
    hub.start(hub.add_user("neighbour"), {"size": "heavy"})
    hub.start_fails(user, {"gpu_mode": "whole", "gpu_count": 3}, "big-run")
    hub.start(hub.add_user("student"), {"size": "light"})
    for rate in ("0.1", "0.01"):
        hub.submit(user, "sleep", "999", options={"size": "light"}, name=f"lr {rate}", time_limit="8h")
    hub.join_queue(user, {"gpu_mode": "whole", "gpu_count": 2}, "sweep")
    hub.popen(user, "python3", "-m", "http.server", "6006")
    hub.kernel("neighbour").run_on_gpu("gpu.allocate(30000)")
    for size_mb in (18000, 7000):
        hub.kernel(user).run_on_gpu(f"gpu.allocate({size_mb}); gpu.driver.cuMemAlloc(2**35)")
    settings = "mkdir -p .jupyter && echo 'c.ServerApp.root_dir = 0' >.jupyter/jupyter_server_config.py"
    hub.run(
        user, "sh", "-c", f"{settings} && mkdir /opt/python/conda-meta && touch /opt/python/conda-meta/a.json"
    )
    hub.start_fails(user, {"gpu_mode": "none"}, "broken")
    hub.submit(user, "python3", "train.py", "--epochs", "90", options={"gpu_mode": "whole", "gpu_count": 2})
    hub.api("POST", "groups/students")
    seats = {"group": "students", "options": {"size": "light"}, "count": 10, "timezone": "Europe/Berlin"}
    for name, day, more in (("Deep learning 101", 2, seats), ("Driver upgrade", 5, {})):
        start, end = (f"{date.today() + timedelta(day)}T{hour}:00Z" for hour in (10, 14))
        body = {"name": name, "start": start, "end": end, **more}
        hub.request("POST", "/services/labpod/api/reservations", json=body).raise_for_status()
    more = {
        "user": user,
        "max_job_time": "3 days",
        "until": str(date.today() + timedelta(7)),
        "reason": "A deadline",
    }
    hub.request("POST", "/services/labpod/api/exceptions", json=more).raise_for_status()
    return {name: path.format(job=failed, sweep=sweep) for name, path in PAGES.items()}


def main(folder):
    with tempfile.TemporaryDirectory() as state, Demo(state) as hub, sync_playwright() as playwright:
        browser, user = playwright.chromium.launch(executable_path=CHROMIUM), hub.add_user("researcher")
        save_the_readmes(hub, hub.log_in(browser.new_page(**LOOKS["light"]), user), user, folder)
        pages = fill(hub, user)
        for look, options in LOOKS.items():
            page = hub.log_in(browser.new_page(**options), "researcher")
            for name, path in pages.items():
                page.goto(f"{hub.url}/{path}")
                page.wait_for_timeout(1500)
                page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)
                if name == "form":
                    page.click("summary")
                    page.screenshot(path=folder / f"advanced-{look}.png", full_page=True)
            admin = hub.log_in(browser.new_page(**options), "admin")
            for name in (
                "gpus",
                "detail",
                "saved",
                "queued",
                "broken",
                "waiting-form",
                "jobs",
                "sweep",
                "fair-share",
            ):
                admin.goto(f"{hub.url}/{pages[name]}")
                admin.screenshot(path=folder / f"admin-{name}-{look}.png", full_page=True)
            admin.goto(f"{hub.url}/services/labpod/ask/leave/researcher/sweep")
            admin.screenshot(path=folder / f"remove-{look}.png", full_page=True)
            admin.goto(f"{hub.url}/{pages['calendar']}")
            for name, typed in {"name": "Tutorial", "group": "students", "count": "12"}.items():
                admin.fill(f"#labpod-{name}", typed)
            for name, hour in (("start", "09"), ("end", "11")):
                admin.fill(f"#labpod-{name}", f"{date.today() + timedelta(1)}T{hour}:00")
            admin.keyboard.press("Enter")
            admin.wait_for_selector("#labpod-preview")
            admin.screenshot(path=folder / f"booking-{look}.png", full_page=True)
        page = hub.log_in(browser.new_page(**LOOKS["light"]), "researcher")
        hub.kernel("researcher").run_on_gpu("gpu.driver.cuMemAlloc(2**35)")
        page.goto(f"{hub.url}/user/researcher/lab")
        page.wait_for_selector(".Toastify__toast")
        page.wait_for_timeout(1500)
        page.screenshot(path=folder / "lab.png")
        page.goto(f"{hub.url}/user/researcher/lab/tree/watch-the-vram-bar.ipynb")
        page.get_by_text("Run on a GPU").click()
        page.wait_for_timeout(1500)
        page.screenshot(path=folder / "run-on-a-gpu.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
