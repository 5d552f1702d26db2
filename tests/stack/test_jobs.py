"""Jobs on the real stack: from a terminal, a notebook, the pages and REST, and through restarts."""

import base64
import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from labpod_spawner.core.placement.grant import SHARE_ENVIRONMENT

from ..conftest import lacks
from . import job_story
from .harness import BORROWED, Demo, wait_for
from .notebooks import write_notebook
from .test_browser import wait_for_lab
from .test_queue import Webhook, whole
from .test_running_out import type_in_terminal

CONDA = Path(sys.prefix, "conda")
CONFIG = """
c.LabPod.notice_webhook = "http://127.0.0.1:{port}/"
c.LabPod.max_job_time = "2h"
c.LabPod.max_memory_gb = 100
c.LabPodSpawner.home_root = "{folder}/homes"
c.Spawner.mem_limit = "2G"
c.LabPodSpawner.stop_grace = 20
c.JupyterHub.load_groups = {{"vision": {{"users": ["tiny-member"]}}, "unix": {{"users": ["tiny-unix"]}}}}
c.LabPod.group_policies = {{"vision": {{"max_job_time": "3h"}}}}
c.Spawner.environment["PLAIN"] = lambda spawner: spawner.user.name
team = {{"environment": {{"TEAM": "vision"}}}}
c.Spawner.group_overrides = {{"vision": {{"groups": ["vision"], "spawner_override": team}}}}
own_account = {{"host_users": True, "home_root": None}}
c.Spawner.group_overrides["unix"] = {{"groups": ["unix"], "spawner_override": own_account}}
# An account that only this Hub sees, so that the machine gets none.
import pwd
account = pwd.struct_passwd(("tiny-unix", "x", 4321, 4322, "", "{folder}/unix-home", "/bin/sh"))
pwd.getpwnam = lambda name, real=pwd.getpwnam: account if name == account.pw_name else real(name)
def with_a_mount(spawner):
    choose_server(spawner)
    spawner.data_mounts = {{**spawner.data_mounts, "/usr/share/misc": "/hooked"}}
    if spawner.user.name == "conda-user":
        spawner.data_mounts = {{**spawner.data_mounts, "{conda}": "{conda}"}}
c.Spawner.pre_spawn_hook = with_a_mount
class Own(c.JupyterHub.spawner_class):
    async def start(self):
        self.environment = {{**self.environment, "SUBCLASS": "yes"}}
        return await super().start()
c.JupyterHub.spawner_class = Own
"""
SHARE = {"gpu_mode": "shared", "gpu_memory_mb": 1024}
API = "/services/labpod/api/jobs"
# It runs until the test makes the file "go" in the home.
GATED = "echo ran >>~/runs-$LABPOD_JOB_ID; echo begun; until [ -e ~/go ]; do sleep 0.1; done"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    webhook, folder = Webhook(), tmp_path_factory.mktemp("jobs")
    with Demo(folder, config=CONFIG.format(port=webhook.server_port, folder=folder, conda=CONDA)) as demo:
        demo.webhook = webhook
        yield demo


def home(hub, user):
    return hub.folder / "homes" / user


def shell(hub, user, script):
    """The exit code and the output."""
    process = hub.popen(user, "bash", "-c", script)
    output, _ = process.communicate(timeout=180)
    return process.returncode, output.strip()


def on_gpu(code):
    return "env", f"PYTHONPATH={BORROWED}", "python3", "-c", f"import gpu, time; gpu.use()\n{code}"


def wait_for_output(hub, user, job_id, text):
    wait_for(lambda: text in hub.job_log(user, job_id))


def test_a_job_has_its_owners_surroundings_and_its_arguments_as_they_were(hub):
    user = "tiny-member"
    hub.derive_image("localhost/changed", hub.details["image"], "open('/chosen', 'w').write('image')")
    hub.start(user, {"image": "localhost/changed"})
    awkward = ["a b", "$HOME", "", "*", "'; ls", "--json", "é\n"]
    seen = (
        "import json, os, sys, gpu; "
        "print(json.dumps([sys.argv[1:], os.getcwd(), sys.prefix, gpu.uuids(), dict(os.environ)])); sys.exit(7)"
    )
    code, output = shell(
        hub,
        user,
        "mkdir 'my project' && cd 'my project' && python3 -m venv --without-pip env && . env/bin/activate && "
        f"SECRET=1 labpod run --size heavy --time 3h --wait -- python -c {shlex.join([seen, *awkward])}",
    )
    *_, printed, ending = output.splitlines()
    arguments, folder, prefix, uuids, variables = json.loads(printed)
    (job,) = hub.service(f"jobs/{user}")["jobs"]
    assert (code, ending) == (7, f"Job {job['id']} failed. It ended with exit code 7.")
    assert (arguments, folder, prefix) == (awkward, "/home/jovyan/my project", "/home/jovyan/my project/env")
    assert [f"GPU-{each}" for each in uuids] == job["devices"] != []
    assert [variables.get(name) for name in ("PLAIN", "TEAM", "SUBCLASS", "SECRET")] == [
        user,
        "vision",
        "yes",
        "1",
    ]
    assert not [name for name in variables if "TOKEN" in name]
    assert (home(hub, user) / job["log"]).read_text() == hub.job_log(user, job["id"]) == printed + "\n"
    assert "TEAM" in hub.run(user, "env")

    sent = "cd /hooked && CONDA_PREFIX=~ labpod run --json sh -c 'echo $PWD $CONDA_PREFIX $(cat /chosen)'"
    second = json.loads(shell(hub, user, sent)[1])["id"]
    assert shell(hub, user, f"labpod logs -f {second} 2>/dev/null") == (0, "/hooked /home/jovyan image")
    listed = shell(hub, user, "labpod jobs")[1].splitlines()
    assert [line.split()[1] for line in listed] == ["STATE", "failed", "succeeded"]
    assert json.loads(shell(hub, user, "labpod jobs --json")[1]) == hub.service(f"jobs/{user}")
    assert shell(hub, user, f"labpod logs {job['id']}") == (0, printed)
    assert json.loads(shell(hub, user, "labpod status --json")[1])["gpu_mode"] == "none"


def test_a_job_gets_variables_input_and_secrets_that_nobody_sees_and_gets_them_again(hub, log_in):
    hub.start(user := hub.add_tiny_user())
    job_id = job_story.send(hub, user)
    container = json.dumps(hub.inspect(user, f"job/{job_id}"))
    argument = base64.b64decode(json.loads(container)["Config"]["Cmd"][-1]).decode()
    (home(hub, user) / "go").touch()
    wait_for(lambda: "job" in hub.webhook.kinds_for(user))
    assert job_story.leaks(hub, user, job_id, container, argument, json.dumps(hub.webhook.notices)) == []

    page = log_in(hub, user)
    page.goto(f"services/labpod/jobs/{user}/{job_id}")
    expect(page.locator("#labpod-facts")).to_contain_text("HF_TOKEN=***")
    page.get_by_role("button", name="Run again").click()
    expect(page.locator("#labpod-output")).to_have_text(job_story.PRINTED)
    expect(page.locator("#labpod-heading")).to_contain_text(f"Job {int(job_id) + 1}")


def test_a_job_has_the_conda_environment_or_venv_of_a_real_terminal_and_the_python_of_a_kernel(hub):
    if not CONDA.exists():
        lacks("conda, from conda-forge")
    hub.start(user := hub.add_user("conda-user"))
    folder = home(hub, user)
    script = f"""
        both() {{ env -0 >$1.terminal; labpod run --wait -- env -0 >$1.job; }}
        . {CONDA}/etc/profile.d/conda.sh
        conda create -qy --offline -n mine
        conda env config vars set -n mine STORED=yes
        mkdir -p .conda/envs/mine/etc/conda/activate.d
        echo 'export GDAL_DATA=$CONDA_PREFIX/share' >.conda/envs/mine/etc/conda/activate.d/gdal.sh
        conda activate mine
        python3 -m venv --without-pip env
        both conda
        . env/bin/activate
        unset PLAIN
        export CUDA_VISIBLE_DEVICES= CUDA_HOME=/opt/python SEED=7
        both venv
        labpod run --image localhost/changed --wait -- env -0 >other.job 2>other.said
        touch done
    """
    hub.derive_image("localhost/changed", hub.details["image"], "")
    hub.run(user, "sh", "-c", 'printf %s "$0" >typed', script)
    type_in_terminal(hub, user, ". ./typed")
    wait_for((folder / "done").exists, 400)

    def variables(name):
        return dict(each.split("=", 1) for each in (folder / name).read_text().split("\0")[:-1])

    for name in ("conda", "venv"):
        terminal, job = variables(f"{name}.terminal"), variables(f"{name}.job")
        assert (job["STORED"], job["GDAL_DATA"]) == ("yes", "/home/jovyan/.conda/envs/mine/share")
        different = {each for each, _ in terminal.items() ^ job.items()}
        assert {each for each in different if not each.startswith(("JUPYTER", "JPY", "LABPOD"))} <= {
            *("TERM", "COLUMNS", "LINES", "PYXTERM_DIMENSIONS", "PS1", "SHLVL", "OLDPWD", "_", "HOSTNAME"),
            *("PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES", *SHARE_ENVIRONMENT),
        }
        assert {"JUPYTERHUB_API_TOKEN", "COLUMNS"} <= terminal.keys() - job.keys()
    assert (job["VIRTUAL_ENV"], {"PLAIN", "CUDA_VISIBLE_DEVICES"} & job.keys()) == ("/home/jovyan/env", set())
    other = variables("other.job")
    assert (other["SEED"], other["STORED"], {"CUDA_HOME", "VIRTUAL_ENV"} & other.keys()) == (
        "7",
        "yes",
        set(),
    )
    assert (other["PATH"].count("/opt/python/bin"), "jovyan/env/" in other["PATH"]) == (1, False)
    assert "image: CUDA_HOME, VIRTUAL_ENV" in (folder / "other.said").read_text()

    # As `python -m ipykernel install` would, in a venv that borrows the image's ipykernel.
    spec = {"argv": ["/home/jovyan/env/bin/python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]}
    install = """
        python3 -m venv --without-pip --system-site-packages env && mkdir -p $1 && printf %s "$0" >$1/kernel.json
        echo 'import os, sys; print(sys.prefix, os.getenv("MPLBACKEND"), os.getenv("SEED"))' >x.py
    """
    spec.update(display_name="env", language="python")
    hub.run(user, "sh", "-c", install, json.dumps(spec), ".local/share/jupyter/kernels/python3")
    cell = "%env SEED=8\n!labpod run --wait -- python x.py 2>/dev/null"
    assert hub.kernel(user).run(cell).splitlines()[-1] == "/home/jovyan/env None 8"


def test_under_host_users_a_job_runs_as_the_account_and_in_its_home(hub):
    user, own = "tiny-unix", hub.folder / "unix-home"
    own.mkdir(mode=0o700)
    (own / "data").write_text("only mine\n")
    for path in (own, own / "data"):
        os.chown(path, 4321, 4322)
    code = "import os; gpu.allocate(100); print(os.getuid(), os.getgid(), open('data').read(), end='')"
    job = hub.ended_job(user, hub.submit(user, *on_gpu(code), options=SHARE))
    assert (job["state"], hub.job_log(user, job["id"])) == ("succeeded", "4321 4322 only mine\n"), job
    log = own / job["log"]
    assert log.read_text() == "4321 4322 only mine\n"
    assert {(path.stat().st_uid, path.stat().st_gid) for path in (own, *own.rglob("*"))} == {(4321, 4322)}
    assert not home(hub, user).exists()


def test_what_can_never_run_is_refused_at_once(hub):
    user = hub.add_tiny_user()
    hub.start(user)
    for typed, told in {
        "labpod run --size heavy": "Give a command",
        "labpod run -- pyton a.py": "There is no command 'pyton'",
        "labpod run 'python3 a.py'": "Give it without quotes",
        "cd /tmp; labpod run true": "A job cannot run in '/tmp'",
        "labpod run --gpus 9 true": "this machine offers 3",
        "labpod run --size huge true": "It must be one of light, medium, heavy",
        "labpod run --size heavy --memory 8GB true": "--size and --memory ask for different kinds",
        "labpod run --time 30 true": "Give --time a unit",
        "labpod run --memory 8 true": "--memory cannot be '8'",
        "labpod run --time 3h true": "The longest allowed is 2 hours",
        "labpod run echo {1..9999}": "Put a long command in a script",
        "labpod cancel 99999": "There is no job '99999'",
        "labpod logs ../x": "There is no job '../x'",
        "labpod resize --memory 16GB": "it has no GPU",
    }.items():
        code, output = shell(hub, user, typed)
        assert (code, told in output, "Traceback" in output) == (1, True, False), output
    assert hub.service(f"jobs/{user}") == {"jobs": []}
    unknown = hub.request("POST", f"{API}/nobody-here", hub.token_of("admin"), json={"command": ["true"]})
    assert (unknown.status_code, unknown.json()["message"]) == (404, "There is no such user.")


def test_each_end_is_explained_and_sent_to_the_webhook(hub):
    user = hub.add_user()
    saves = "python3 /opt/programs/saves.py"
    ends = {
        "out of time": hub.submit(
            user, "sh", "-c", f"({saves} orphan 0 &); exec {saves} main 1", time_limit=8
        ),
        "ran out of RAM. Its limit was 512 MB": hub.submit(
            user, "python3", "-c", "b'x' * 2**30", options={"memory_gb": 0.5}
        ),
        "VRAM cap of 1,024 MB: it asked for 2,000 MB": hub.submit(
            user, *on_gpu("gpu.allocate(2000)"), options=SHARE
        ),
        "so its largest GPU process was ended": hub.submit(
            user, *on_gpu("gpu.take_unannounced(3000); time.sleep(99)"), options=SHARE
        ),
        "exit code 127. Its log ends: pyton cannot be run": hub.submit(user, "pyton"),
        "Its log ends: there is no folder /home/jovyan/gone": hub.submit(user, "true", cwd="~/gone"),
    }
    for told, job_id in ends.items():
        job = hub.ended_job(user, job_id)
        assert (job["state"], told in job["message"]) == ("failed", True), job
    assert {path.name for path in home(hub, user).glob("*.saved")} == {"main.saved", "orphan.saved"}

    ends["a fault"] = faulted = hub.submit(user, "sh", "-c", f"{GATED}; exit 1", options=whole())
    wait_for_output(hub, user, faulted, "begun")
    (card,) = hub.job(user, faulted)["devices"]
    hub.simulator.raise_xid(card, 13)
    (home(hub, user) / "go").touch()
    wait_for(lambda: "(Xid 13)" in (hub.ended_job(user, faulted)["message"]))
    sent = lambda: {each["job"] for each in hub.webhook.notices if each["user"] == user}  # noqa: E731
    wait_for(lambda: sent() == set(ends.values()))


def test_a_log_grows_in_the_home_and_a_job_that_ignores_sigterm_is_killed_after_its_grace(hub):
    hub.start(user := hub.add_tiny_user(), {"gpu_mode": "none"})
    job_id = hub.submit(
        user, "sh", "-c", "trap 'echo ignored' TERM; echo begun; while true; do sleep 1; done"
    )
    log = hub.folder / f"homes/{user}/labpod-jobs/{job_id}.log"
    wait_for(lambda: log.exists() and log.read_text() == "begun\n")
    assert json.loads(hub.run(user, "labpod", "logs", job_id, "--json")) == {"id": job_id, "log": "begun\n"}
    cancelled_at = time.monotonic()
    assert json.loads(hub.run(user, "labpod", "cancel", job_id, "--json"))["id"] == job_id
    assert hub.ended_job(user, job_id)["state"] == "cancelled"
    assert (time.monotonic() - cancelled_at >= 20, "ignored" in log.read_text()) == (True, True)


def test_the_service_gives_the_end_of_a_log_and_follows_no_link_in_a_home(hub, tmp_path):
    user, secret = hub.add_user(), tmp_path / "secret"
    secret.write_text("the host's own")
    script = f"echo {{1..300000}}; ln -sf {secret} ~/labpod-jobs/$LABPOD_JOB_ID.log"
    job_id = hub.ended_job(user, hub.submit(user, "bash", "-c", script))["id"]
    log = hub.job_log(user, job_id)
    assert (len(log), log.endswith("299999 300000\n")) == (64 * 1024, True)


def test_only_owners_their_workspaces_and_admins_reach_a_job(hub):
    owner, other = hub.add_tiny_user(), hub.add_tiny_user()
    tokens = {}
    for user in (owner, other):
        hub.start(user)
        tokens[user] = hub.token_of(user), hub.own_token(user)
    job_id = hub.submit(owner, "sh", "-c", GATED, token=tokens[owner][1])
    for token in tokens[other]:
        assert hub.service("jobs", token=token) == {"jobs": []}
        for whose in (owner, other):
            for method, path in (("GET", f"/{job_id}"), ("GET", f"/{job_id}/log"), ("DELETE", f"/{job_id}")):
                assert hub.request(method, f"{API}/{whose}{path}", token).status_code == 404
        for method in ("GET", "POST"):
            assert hub.request(method, f"{API}/{owner}", token, json={"command": ["true"]}).status_code == 404
        assert hub.request("POST", f"/hub/api/users/{other}/labpod-jobs/{job_id}", token).status_code == 403
    culler = hub.api("POST", "users/admin/tokens", json={"scopes": ["servers", "access:services"]})["token"]
    assert hub.request("POST", f"{API}/{owner}", culler, json={"command": ["true"]}).status_code == 404
    reader = hub.token_of(owner, scopes=["access:services!service=labpod"])
    assert hub.request("DELETE", f"{API}/{owner}/{job_id}", reader).status_code == 403
    wait_for_output(hub, owner, job_id, "begun")
    assert [each["server"] for each in hub.service("workspaces", token=tokens[owner][0])["workspaces"]] == [
        ""
    ]
    stored = b"".join(path.read_bytes() for path in hub.folder.glob("labpod-state/jobs/*"))
    assert tokens[owner][1].encode() not in stored

    assert shell(hub, owner, f"labpod cancel {job_id}")[0] == 0
    assert hub.ended_job(owner, job_id)["state"] == "cancelled"
    doomed = [hub.submit(owner, "sh", "-c", GATED, options=whole(3)) for _ in range(2)]
    wait_for_output(hub, owner, doomed[0], "begun")
    hub.stop(owner)
    hub.api("DELETE", f"users/{owner}")
    wait_for(lambda: [hub.table.jobs.get(int(each)).state for each in doomed] == ["cancelled"] * 2)


def test_a_job_outlives_every_restart_and_a_lost_table(hub):
    user = hub.add_user()
    ids = [hub.submit(user, "sh", "-c", GATED, options=whole(3)) for _ in range(2)]
    wait_for_output(hub, user, ids[0], "begun")
    hub.restart("podman")
    hub.restart("service")
    hub.table.database.path.unlink()
    hub.restart("hub", signal.SIGTERM)
    assert [hub.job(user, each)["state"] for each in ids] == ["running", "queued"]
    (home(hub, user) / "go").touch()
    assert [hub.ended_job(user, each)["state"] for each in ids] == ["succeeded"] * 2
    assert [path.read_text() for path in home(hub, user).glob("runs-*")] == ["ran\n"] * 2


def test_the_pages_show_cancel_run_again_and_move_to_front(hub, log_in):
    user, name = hub.add_user(), "<img src=x onerror=alert(1)>"
    running = hub.submit(
        user,
        *on_gpu("gpu.allocate(300); print('10%\\r<b>90%'); time.sleep(999)"),
        options=whole(3),
        name=name,
    )
    waiting = hub.submit(user, "true", options=whole())
    page = log_in(hub, user)
    page.click("#labpod >> text=Jobs")
    first, second = (page.locator(f"[data-job='{each}']") for each in (running, waiting))
    for text in (name, "left of 2 hours", "500 MB of"):
        expect(first).to_contain_text(text)
    expect(second).to_contain_text("It is number 1 in the queue")
    second.get_by_role("button", name="Cancel").click()
    expect(second).to_contain_text(f"It was cancelled by its owner, {user}.")
    second.get_by_role("button", name="Run again").click()
    expect(page.locator("#labpod-said")).to_have_text(f"It was sent again, as job {int(waiting) + 1}.")
    first.get_by_role("link", name="Log").click()
    expect(page.locator("#labpod-output")).to_have_text("<b>90%")

    again, urgent = str(int(waiting) + 1), hub.submit(user, "true", options=whole(3))
    for method, route in (("DELETE", "queue"), ("POST", "queue"), ("POST", "front"), ("GET", "workspaces")):
        answer = hub.request(method, f"/services/labpod/api/{route}/{user}/job%2F{urgent}")
        assert answer.status_code in (400, 404), route
    admin = log_in(hub, "admin")
    admin.goto("services/labpod/")
    queue = admin.locator("#labpod-queue li")
    expect(queue).to_contain_text([f"1. {user} / job {again}", f"2. {user} / job {urgent}"])
    queue.last.get_by_role("button", name="Move to front").click()
    expect(queue).to_contain_text([f"1. {user} / job {urgent}", f"2. {user} / job {again}"])
    admin.locator("#labpod-gpus").get_by_role("link", name="Stop").first.click()
    admin.fill("#labpod-reason", "A driver upgrade")
    admin.keyboard.press("Enter")
    expect(page.locator("#labpod-heading")).to_contain_text(
        "It was cancelled by admin. The reason: A driver upgrade"
    )
    expect(page.get_by_role("button", name="Run again")).to_be_visible()
    assert [hub.ended_job(user, each)["state"] for each in (urgent, again)] == ["succeeded"] * 2
    assert hub.table.jobs.get(urgent).ended_at < hub.table.jobs.get(again).attempt.started_at


def test_a_sweep_and_a_notebook_run_with_the_browser_closed_and_another_user_has_a_turn_between(hub, log_in):
    user, hog, other = hub.add_user(), hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(hog, whole(3))
    hub.start(user)
    sources = ["import glob; print('card', glob.glob('/dev/nvidia[0-9]*'))", "1 / 0", "print('never')"]
    hub.run(user, "mkdir", "a b")
    write_notebook(hub, user, "a b/study.ipynb", *sources)
    text = (home(hub, user) / "a b/study.ipynb").read_text()
    sweep = (
        'for n in 1 2 3 4 5 6 7 8 9 10; do labpod run --gpus 3 -- sh -c "echo $n >result-$n" || exit; done'
    )
    # As a terminal would, with the environment that the launcher gave the server.
    hub.kernel(user).run(f"import subprocess; subprocess.run({sweep!r}, shell=True, check=True)")

    page = log_in(hub, user)
    page.goto(f"user/{user}/lab/tree/a b/study.ipynb")
    for limit, told in (("soon", "The time limit cannot be 'soon'"), ("30 min", "is queued")):
        page.get_by_text("Run on a GPU").click()
        page.fill("#labpod-job-time", limit)
        page.locator(".jp-Dialog").get_by_role("button", name="Run").click()
        expect(page.locator(".Toastify")).to_contain_text(told)
    expect(page.locator(".jp-DirListing-item", has_text="study.gpu-")).to_have_count(1)
    expect(page.locator(".jp-Dialog")).to_have_count(0)
    page.goto("hub/home")
    hub.stop(user)
    hub.join_queue(other, whole())
    hub.stop(hog)
    wait_for(lambda: hub.workspace(other)["state"] == "running")
    assert sum(job["state"] == "succeeded" for job in hub.service(f"jobs/{user}")["jobs"]) <= 1
    hub.stop(other)

    *swept, notebook = (hub.ended_job(user, job["id"]) for job in hub.service(f"jobs/{user}")["jobs"])
    assert [job["state"] for job in swept] == ["succeeded"] * 10
    assert sorted(int(path.read_text()) for path in home(hub, user).glob("result-*")) == list(range(1, 11))
    assert "a cell failed with ZeroDivisionError" in notebook["message"]
    (copy,) = home(hub, user).glob("a b/study.gpu-*")
    first, second, third = (cell["outputs"] for cell in json.loads(copy.read_text())["cells"])
    assert ("/dev/nvidia" in first[0]["text"][0], second[0]["ename"], third) == (
        True,
        "ZeroDivisionError",
        [],
    )
    assert (home(hub, user) / "a b/study.ipynb").read_text() == text

    hub.start(user)
    page.goto(f"user/{user}/lab")
    wait_for_lab(page)
    expect(page.locator(".Toastify")).to_contain_text("In the last day, 1 job failed, 10 jobs succeeded.")
