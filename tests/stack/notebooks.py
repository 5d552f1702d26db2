"""Writes and reads notebooks in a workspace, and edits them in the browser."""

import json

from playwright.sync_api import expect

# A venv as `pip install ipykernel` leaves it: with a kernel of its own, and nothing that could run a notebook.
MAKE_VENV = """
import glob, os, shutil, sys, sysconfig, venv
venv.create("env")
(own,) = glob.glob("env/lib/*/site-packages")
for path in glob.glob(sysconfig.get_path("purelib") + "/*"):
    if not os.path.basename(path).startswith("nb"):
        os.symlink(path, f"{own}/{os.path.basename(path)}")
shutil.copytree(f"{sys.prefix}/share/jupyter/kernels", "env/share/jupyter/kernels")
"""


def add_venv_kernel(hub, user):
    """Its name is "mine"."""
    hub.python(user, MAKE_VENV)
    hub.run(user, "env/bin/python", "-m", "ipykernel", "install", "--user", "--name=mine")


def write_notebook(hub, user, path, *sources, kernel="python3"):
    cells = [
        {
            "cell_type": "code",
            "id": f"c{at}",
            "source": it,
            "metadata": {},
            "outputs": [],
            "execution_count": None,
        }
        for at, it in enumerate(sources)
    ]
    about = {"kernelspec": {"name": kernel, "display_name": kernel}}
    text = json.dumps({"cells": cells, "metadata": about, "nbformat": 4, "nbformat_minor": 5})
    hub.run(user, "sh", "-c", 'printf %s "$1" >"$0"', path, text)


def cells_of(hub, user, path):
    return json.loads(hub.run(user, "cat", path))["cells"]


def printed_in(hub, user, path):
    """What each cell has printed."""
    cells = cells_of(hub, user, path)
    return ["".join("".join(each.get("text", "")) for each in cell["outputs"]) for cell in cells]


def type_in_first_cell(page, source):
    editor = page.locator(".jp-Notebook .cm-content").first
    editor.fill(source)
    expect(editor).to_have_text(source)


def run_on_a_gpu(page, limit):
    page.get_by_text("Run on a GPU").click()
    page.select_option("#labpod-job-size", "light")
    page.fill("#labpod-job-time", limit)
    page.locator(".jp-Dialog").get_by_role("button", name="Run").click()
    expect(page.locator(".jp-Dialog")).to_have_count(0)
