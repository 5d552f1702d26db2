"""What a new home starts with, and that it stays its owner's whichever image opens it."""

import os

from .harness import wait_for
from .home_folders import home_folder

IMAGE = "localhost/changed"
AS_DOCKER_STACKS = """
import os, pathlib
for name, text in {
    "/etc/skel/.bashrc": "the conda hook",
    "/etc/skel/.profile": "from skel",
    "/home/jovyan/.profile": "from the image",
    "/home/jovyan/.jupyter/jupyter_server_config.py": "c = get_config()  #noqa\\n# c.ServerApp.port = 0",
}.items():
    pathlib.Path(name).parent.mkdir(exist_ok=True)
    pathlib.Path(name).write_text(text)
pathlib.Path("/opt/python/bin/jupyterhub-singleuser").write_text("#!/bin/sh\\necho the image is broken; exit 3")
"""


def image_of_roots(hub, python):
    container = hub.podman.run("create", "--user=0", hub.details["image"], "python3", "-c", python)
    hub.podman.run("start", "--attach", container)
    hub.podman.run("commit", "--change=USER root", container, IMAGE)
    hub.podman.run("rm", container)


def test_a_root_image_fills_a_new_home_for_its_owner_and_its_failure_blames_no_comments(hub):
    image_of_roots(hub, AS_DOCKER_STACKS)
    user = hub.add_user()
    said = hub.start_fails(user, {"image": IMAGE})
    assert ("the image is broken" in said, "in your home" in said) == (True, False)
    home = home_folder(hub, user)
    assert [(home / name).read_text() for name in (".bashrc", ".profile")] == [
        "the conda hook",
        "from the image",
    ]
    assert (home / ".jupyter/jupyter_server_config.py").exists()
    assert {path.lstat().st_uid for path in (home, *home.rglob("*"))} == {1000}

    wait_for(lambda: hub.is_stopped(user))
    hub.start(user, server="tiny")
    hub.run(user, "sh", "-c", "echo mine >notes && rm .bashrc", server="tiny")
    job = hub.submit(user, "sh", "-c", "echo job >>notes && mkdir results", options={"image": IMAGE})
    assert hub.ended_job(user, job)["state"] == "succeeded"
    assert hub.run(user, "sh", "-c", "touch results/more && cat notes", server="tiny").split() == [
        "mine",
        "job",
    ]
    assert not (home / ".bashrc").exists()


def test_a_home_that_an_earlier_failure_left_to_root_goes_back_to_its_owner(hub):
    user = hub.add_tiny_user()
    (home_folder(hub, user) / ".local").mkdir(parents=True)
    hub.start(user)
    hub.run(user, "touch", "thesis", ".local/more")
    assert sorted(os.listdir(home_folder(hub, user))) == [".local", "thesis"]
