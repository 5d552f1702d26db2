"""The code that was sent, on the real stack."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

from labpod_spawner.core.errors import StartFailed
from labpod_spawner.core.jobs.snapshot import CodeSnapshot
from labpod_spawner.engines.podman import snapshots
from labpod_spawner.engines.podman.client import Podman
from labpod_spawner.engines.podman.spec import bind

from ..conftest import real_packages
from . import snapshot_story
from .harness import Demo

CONFIG = """
c.LabPodSpawner.data_mounts[{packages!r}] = "/opt/trainers"
c.LabPodSpawner.data_mounts["/etc/passwd"] = "/home/jovyan/.keys/list"
c.JupyterHub.load_groups = {{"vision": {{"users": ["tiny-member"]}}}}
c.LabPodSpawner.team_mounts = {{"vision": {{"{folder}/team": "/home/jovyan/shared/team"}}}}
"""
RESEARCH = r"""
set -e
mkdir -p project/src/net && cd project
printf '[project]\nname = "net"\nversion = "1"\n' >pyproject.toml
printf '.venv\n*.egg-info\n__pycache__\n' >.gitignore
echo 'SCALE = 1' >src/net/__init__.py
cat >src/net/data.py <<'END'
class Numbers:
    def __len__(self): return 4
    def __getitem__(self, index):
        from net import SCALE
        return index * SCALE
END
cat >train.py <<'END'
import os, time, torch
if __name__ == "__main__":
    print("waiting")
    while not os.path.exists(os.path.expanduser("~/go")):
        time.sleep(0.1)
    from net.data import Numbers
    loader = torch.utils.data.DataLoader(Numbers(), 4, num_workers=1, multiprocessing_context="spawn")
    torch.save(next(iter(loader)), f"numbers-{os.environ['LABPOD_TASK_ID']}.pt")
END
git init -q && git add . && git -c user.name=a -c user.email=a@localhost commit -qm First
python3 -m venv .venv && . .venv/bin/activate
export PYTHONPATH=/opt/trainers
pip install -q --no-build-isolation --no-index -e . >&2
echo 'SCALE = 10' >src/net/__init__.py
labpod run --json --snapshot --array 0-1 -- python train.py >~/sweep
git checkout -q . && git rm -q src/net/data.py
"""


def test_a_job_runs_on_its_snapshot_and_one_without_says_what_has_changed(hub):
    hub.start(user := hub.add_tiny_user())
    on_snapshot = snapshot_story.run(hub, user)

    def again(*flags):
        job_id = hub.run(user, "labpod", "again", on_snapshot["id"], "--parsable", *flags).split()[0]
        return hub.ended_job(user, job_id)["message"], hub.job_log(user, job_id)

    assert again()[1] == hub.job_log(user, on_snapshot["id"])
    assert again("--new-code")[1].startswith("begun\nedited ")
    copy = on_snapshot["snapshot"]["copy"]
    hub.run(user, "sh", "-c", f"mv {copy} moved && ln -s ~/moved {copy}")
    assert snapshots.GONE in again()[0]


def test_the_page_of_a_running_job_names_the_changed_file_however_much_it_has_printed(hub, log_in):
    hub.start(user := hub.add_tiny_user())
    hub.run(user, "sh", "-c", "echo 'exit 1' >'a <b>.sh'")
    gate = hub.submit(user, "sh", "-c", "until [ -e go ]; do sleep 0.1; done")
    job_id = hub.submit(user, "sh", "a <b>.sh", after=[gate])
    hub.run(user, "sh", "-c", "echo 'seq 100000; echo all; sleep 999' >'a <b>.sh'; touch go")
    hub.wait_for(lambda: "all\n" in hub.job_log(user, job_id))
    page = log_in(hub, user)
    page.goto(f"services/labpod/jobs/{user}/{job_id}")
    expect(page.locator("#labpod-heading")).to_contain_text(f"{snapshot_story.CHANGED}a <b>.sh.")
    assert hub.run(user, "grep", "-c", "labpod:", f"labpod-jobs/{job_id}.log") == "1"


def test_the_home_can_be_the_project_and_what_a_killed_job_wrote_reaches_the_next(hub):
    hub.start(user := hub.add_tiny_user())
    # With its runner stopped, nothing can take the file to the real folder before the kill.
    script = "echo $(cat ~/run.sh | wc -l) $PWD; sleep 0.5; kill -STOP $PPID; echo last words >result; kill -KILL $PPID"
    send = 'echo "$1" >run.sh; labpod run --json --snapshot -- sh run.sh'
    job = hub.ended_job(user, json.loads(hub.run(user, "sh", "-c", send, "-", script))["id"])
    assert (job["exit_code"], hub.run(user, "cat", job["log"])) == (137, "1 /home/jovyan")
    assert "result" not in hub.run(user, "ls")
    reader = hub.ended_job(user, hub.submit(user, "cat", "result"))
    assert hub.job_log(user, reader["id"]) == "last words\n"


def test_a_source_that_becomes_a_link_after_the_first_look_is_caught_before_anything_runs(hub, tmp_path):
    for name in ("home/project", "home/a copy", "another"):
        (tmp_path / name).mkdir(parents=True)
    podman, snapshot = Podman(hub.podman.url), CodeSnapshot("/home/jovyan/project", "/home/jovyan/a copy")
    mounts = snapshots.with_snapshot([bind(tmp_path / "home", "/home/jovyan", read_only=False)], snapshot)

    def check():
        spec = {"image": hub.details["image"], "command": ["true"], "mounts": mounts, "network_mode": "none"}
        container_id = podman.create(spec)
        try:
            snapshots.check_mounted(podman.initialize(container_id), snapshot)
        finally:
            podman.discard(container_id)

    check()
    (tmp_path / "home/a copy").rmdir()
    (tmp_path / "home/a copy").symlink_to(tmp_path / "another")
    with pytest.raises(StartFailed, match="moved or deleted"):
        check()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("research")
    (team := folder / "team").mkdir()
    os.chown(team, 0, 4242)
    team.chmod(0o2775)
    with Demo(folder, config=CONFIG.format(packages=str(real_packages("trainers")), folder=folder)) as demo:
        demo.patience_s = 600
        demo.start("tiny-member")
        yield demo


@pytest.mark.slow
@pytest.mark.timeout(1800)
class TestResearch:
    def test_a_pytorch_sweep_on_an_editable_install_keeps_its_code_through_a_checkout(self, lab):
        lab.run(user := "tiny-member", "bash", "-c", RESEARCH)
        lab.run(user, "touch", "go")
        sweep = lab.ended_job(user, json.loads(lab.run(user, "cat", "sweep"))["id"])
        assert sweep["state"] == "succeeded", lab.job_log(user, f"{sweep['id']}_0")
        read = "import torch; print(*(torch.load(f'project/numbers-{n}.pt').tolist() for n in (0, 1)))"
        assert (
            lab.run(user, "env", "PYTHONPATH=/opt/trainers", "python3", "-c", read)
            == "[0, 10, 20, 30] [0, 10, 20, 30]"
        )

    def test_real_trainers_leave_the_same_files_in_a_teams_folder_and_these_are_no_change_of_code(self, lab):
        user, project = "tiny-member", lab.folder / "team/project"
        lab.run(
            user,
            "bash",
            "-c",
            "mkdir shared/team/project && cp /opt/programs/trainer*.py shared/team/project",
        )

        def send(*flags, folder):
            train = " && ".join(
                f"python3 trainer_{it}.py --checkpoint {folder}/{it}" for it in ("lightning", "hf")
            )
            start = (
                "cd shared/team/project; PYTHONPATH=/opt/trainers SEED=7 HF_HUB_OFFLINE=1 labpod run --json"
            )
            return json.loads(lab.run(user, "bash", "-c", f"{start} {' '.join(flags)} -- sh -c '{train}'"))[
                "id"
            ]

        first = send("--snapshot", folder="one")
        for each in (first, send("--after", first, folder="two")):
            job, log = lab.ended_job(user, each), lab.job_log(user, each)
            assert (job["state"], "labpod: note" in log) == ("succeeded", False), log
        one, two = (
            {it.relative_to(project / name) for it in (project / name).rglob("*")} for name in ("one", "two")
        )
        assert one == two != set()

    def test_a_snapshot_of_the_home_has_its_mounts_and_says_where_a_file_is_that_could_not_leave_it(
        self, lab
    ):
        # The runtime made the real `shared`, so it is root's.
        script = "echo ours >shared/team/note; echo mine >shared/note; grep -c ^root: .keys/list"
        said = lab.run("tiny-member", "labpod", "run", "--wait", "--snapshot", "--", "sh", "-c", script)
        kept = re.search(r"\n1\nlabpod: note: shared/note did not reach .* It is in (.*)\.\n", said)
        assert kept, said
        assert lab.run("tiny-member", "cat", "shared/team/note", f"{kept[1]}/shared/note") == "ours\nmine"
