"""What JupyterLab, Notebook 7 and our pages do together, in Chromium. No button loses edits or results."""

import pytest
from playwright.sync_api import expect

from ..conftest import real_packages
from .harness import Demo, wait_for
from .notebooks import add_venv_kernel, cells_of, printed_in, run_on_a_gpu, type_in_first_cell, write_notebook
from .test_queue import as_of_an_earlier_release, whole

# PyTorch's own words. Its CUDA builds do not run on the simulated driver.
FULL_SLICE = (
    "raise RuntimeError('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "
    '"/pytorch/c10/cuda/CUDACachingAllocator.cpp":1165, please report a bug to PyTorch. \')'
)


def open_notebook(hub, log_in, user, source, path="study.ipynb", app="lab/tree", kernel="python3"):
    write_notebook(hub, user, path, source, kernel=kernel)
    page = log_in(hub, user)
    page.goto(f"user/{user}/{app}/{path}")
    expect(page.locator(".jp-Notebook .cm-content").first).to_have_text(source)
    return page


def waiting_on_cpu(hub):
    """Returns a user who works on CPU while they wait and must then switch, and the one who has the GPUs."""
    holder, user = hub.add_tiny_user(), hub.add_user()
    hub.start(holder, whole(3))
    hub.join_queue(user, whole())
    hub.start(user, {"gpu_mode": "none"})
    as_of_an_earlier_release(hub, user)
    return user, holder


def source_of(hub, user):
    return "".join(cells_of(hub, user, "study.ipynb")[0]["source"])


def test_run_again_and_switch_lose_neither_results_nor_unsaved_edits(hub, log_in):
    user, holder = waiting_on_cpu(hub)
    add_venv_kernel(hub, user)
    lab = open_notebook(hub, log_in, user, "import sys; print(sys.prefix)", kernel="mine")
    run_on_a_gpu(lab, "30")
    expect(lab.locator(".Toastify")).to_contain_text("Give the time limit a unit, such as 30 min")
    lab.route("**/api/jobs/*", lambda route: route.fulfill(status=503, body="<h1>Proxy error</h1>"), times=1)
    run_on_a_gpu(lab, "1h")
    expect(lab.locator(".Toastify")).to_contain_text("GPU service is not answering (HTTP 503). Try again")
    run_on_a_gpu(lab, "0-00:30:00")
    expect(lab.locator(".Toastify")).to_contain_text("is queued, and may run for 30 min")
    (first,) = hub.service(f"jobs/{user}")["jobs"]
    assert hub.ended_job(user, first["id"])["state"] == "succeeded"

    page = lab.context.new_page()
    page.goto(f"services/labpod/jobs/{user}/{first['id']}")
    type_in_first_cell(lab, "print('second')")
    page.get_by_role("button", name="Run again").click()
    expect(page.locator("#labpod-said")).to_contain_text("It was sent again")
    again = hub.ended_job(user, hub.service(f"jobs/{user}")["jobs"][-1]["id"])
    assert printed_in(hub, user, hub.run(user, "sh", "-c", "ls study.gpu-*")) == ["/home/jovyan/env\n"]
    assert printed_in(hub, user, f"study.job-{again['id']}.ipynb") == ["second\n"]

    hub.stop(holder)
    page.goto(f"services/labpod/workspaces/{user}")
    expect(lab.locator(".Toastify")).to_contain_text("Your GPU is ready")
    type_in_first_cell(lab, "print('third')")
    page.get_by_role("button", name="Switch now").click()
    wait_for(lambda: (found := hub.workspace(user))["devices"] and found["state"] == "running")
    assert source_of(hub, user) == "print('third')"


@pytest.mark.slow
def test_switch_asks_when_edits_cannot_be_saved_and_another_browser_finds_them_saved(hub, log_in):
    user, holder = waiting_on_cpu(hub)
    lab = open_notebook(hub, log_in, user, "print('first')")
    container = hub.container(user)
    type_in_first_cell(lab, "print('left the window')")
    lab.evaluate("dispatchEvent(new Event('blur'))")  # A headless browser's pages all keep the focus.
    wait_for(lambda: "left the window" in hub.run(user, "cat", "study.ipynb"))

    hub.stop(holder)
    switch = lab.locator(".Toastify").get_by_role("button", name="Switch")
    expect(switch).to_be_visible()
    type_in_first_cell(lab, "print('pressed')")
    with lab.context.expect_page() as opened:
        switch.click()
    wait_for(lambda: "pressed" in hub.run(user, "cat", "study.ipynb"))

    expect(lab.locator(".jp-mod-dirty")).to_have_count(0)
    hub.run(user, "chmod", "444", "study.ipynb")
    type_in_first_cell(lab, "print('cannot be saved')")

    def press_switch_now():
        with opened.value.expect_event("dialog") as asked:
            opened.value.get_by_role("button", name="Switch now").click()
        assert "has not saved your edits to study.ipynb" in asked.value.message
        return asked.value

    press_switch_now().dismiss()
    question = press_switch_now()
    assert hub.container(user) == container
    question.accept()
    wait_for(lambda: hub.workspace(user)["devices"])


@pytest.mark.slow
def test_notebook_7_sends_a_job_from_a_folder_and_explains_a_full_slice(tmp_path, log_in):
    packages = real_packages("notebooks")
    config = f"""
c.LabPodSpawner.data_mounts = {{**c.LabPodSpawner.data_mounts, "{packages}": "/opt/notebook"}}
c.Spawner.environment["PYTHONPATH"] += ":/opt/notebook"
c.Spawner.environment["JUPYTERLAB_DIR"] = "/opt/notebook/share/jupyter/lab"
c.Spawner.environment["JUPYTER_PATH"] = "/opt/notebook/share/jupyter"
c.Spawner.environment["JUPYTER_CONFIG_PATH"] = "/opt/notebook/etc/jupyter"
c.Spawner.notebook_dir = "~/work"
"""
    with Demo(tmp_path, config=config) as hub:
        user = hub.add_user()
        assert hub.start(user, {"size": "light"})["gpu_mode"] == "mig"
        hub.run(user, "mkdir", "work/a b")
        hub.run(user, "ln", "-s", "work/a b", "a b")
        page = open_notebook(hub, log_in, user, FULL_SLICE, "a b/study.ipynb", "notebooks")
        assert page.evaluate("document.body.dataset.notebook") == "notebooks"
        run_on_a_gpu(page, "an hour")
        expect(page.locator(".Toastify")).to_contain_text("is queued")
        job = hub.ended_job(user, hub.service(f"jobs/{user}")["jobs"][0]["id"])
        assert (job["cwd"], job["time_limit_s"]) == ("~/work/a b", 3600)
        assert "It ran out of GPU memory: its MIG slice has 9,728 MB" in job["message"]

        page.locator(".jp-Notebook .cm-content").first.press("Control+Enter")
        expect(page.locator(".Toastify")).to_contain_text("Out of GPU memory: your MIG slice has 9.5 GB")

        type_in_first_cell(page, "print('kept')")
        other = page.context.new_page()
        other.goto(f"services/labpod/ask/rechoose/{user}")
        other.get_by_role("button", name="Stop and choose again").click()
        wait_for(lambda: hub.is_stopped(user))
        hub.start(user)
        assert "kept" in hub.run(user, "cat", "a b/study.ipynb")
