"""Work outside the notebook, with the real OpenSSH, websocat, rsync and TensorBoard."""

import json
import os
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import requests
import websocket
from jupyterhub.utils import random_port
from playwright.sync_api import expect
from sqlalchemy import update

from labpod_spawner.store.schema import grants
from labpod_spawner.store.table import AllocationTable

from ..conftest import lacks
from .harness import BORROWED, Demo, PlainHub, wait_for
from .laptop import Laptop
from .test_accessibility import serious
from .test_browser import wait_for_lab
from .test_doctor import beside_the_hub, said
from .test_queue import whole
from .test_reclaim import open_lab, toast

IDLE_S = 20
CONDA = Path(sys.prefix, "conda")
CONFIG = f"""
c.Spawner.environment["FROM_THE_ADMIN"] = "it's \\"two\\"\\nlines $HOME"
c.LabPod.group_policies = dict(idlers=dict(idle_gpu_timeout={IDLE_S}), lessees=dict(max_lease="2h"))
c.JupyterHub.load_groups = dict(idlers=dict(users=[]), lessees=dict(users=[]), unix=dict(users=["nobody"]))
with_conda = dict(environment=dict(PATH="{CONDA}/condabin:/opt/python/bin:/usr/bin"))
with_conda["data_mounts"] = dict.fromkeys(["{CONDA}"], "{CONDA}")
c.Spawner.group_overrides = dict(unix=dict(groups=["unix"], spawner_override=dict(host_users=True, **with_conda)))
"""
SHARE = {"gpu_mode": "shared", "gpu_memory_mb": 4096}
PYTHON = f"PYTHONPATH={BORROWED} python3"
TRAIN = """
import gpu
gpu.use()
print(gpu.free_and_total_mb()[1], gpu.driver.cuMemAlloc(2**30)[0].name, gpu.driver.cuMemAlloc(2**32)[0].name)
"""
WRITE_EVENTS = """
from tensorboard.summary import Writer
writer = Writer("runs/first")
for step in range(9): writer.add_scalar("training_loss", 1 / (step + 1), step)
writer.close()
"""
# Its page polls, over HTTP and over a websocket.
POLLING_APP = """
import asyncio, tornado.web, tornado.websocket
class Page(tornado.web.RequestHandler):
    def get(self):
        self.write('''<button>0</button><script>
          const line = new WebSocket(location.href.replace("http", "ws") + "line");
          const count = () => document.querySelector("button").textContent++;
          line.onmessage = () => fetch("poll", {method: "POST"}).then(count);
          line.onopen = () => setInterval(() => line.send("anything new?"), 200);</script>''' + " " * 2000)
    def post(self): pass
class Line(tornado.websocket.WebSocketHandler):
    def on_message(self, message): self.write_message("no")
    def check_origin(self, origin): return True
async def main():
    tornado.web.Application([("/line", Line), (".*", Page)], compress_response=True).listen(7000, "127.0.0.1")
    print("up", flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    # A save shows in what the kernel writes to a disk, and the tests' own folder may be in RAM.
    with (
        TemporaryDirectory(dir="/var/tmp") as homes,
        Demo(
            tmp_path_factory.mktemp("outside"), config=f"{CONFIG}c.LabPodSpawner.home_root = {homes!r}"
        ) as demo,
    ):
        yield demo


@pytest.fixture
def laptop(tmp_path):
    return Laptop(tmp_path / "laptop")


def stored_and_logged(hub):
    files = [hub.folder / "hub.log", *(hub.folder / "labpod-state").rglob("*")]
    return b"".join(each.read_bytes() for each in files if each.is_file()).decode(errors="replace")


def last_use(hub, user):
    """Returns a function that gives the server's own last sign of use, which CPU work plays no part in."""
    token = hub.own_token(user)
    return lambda: hub.request("GET", f"/user/{user}/labpod/use", token).json()["used_at"]


def test_a_researcher_works_over_ssh_watches_tensorboard_and_is_stopped_only_once_they_leave(
    hub, log_in, laptop
):
    hub.start(user := hub.add_user(), SHARE)
    page = log_in(hub, user)
    laptop.add_key(page, user)
    assert serious(page) == []
    (laptop.folder / "project").mkdir()
    (laptop.folder / "project/train.py").write_text(TRAIN)
    (laptop.folder / "project/events.py").write_text(WRITE_EVENTS)
    laptop.rsync("project/", "labpod:project/")
    assert page.inner_text("#labpod-host-key") in laptop.run("ssh-keygen", "-lf", "known")
    capped = "4096 CUDA_SUCCESS CUDA_ERROR_OUT_OF_MEMORY"
    assert laptop.ssh(f"{PYTHON} project/train.py") == capped

    with laptop.shell() as shell:
        shell.type(f"cd project; {PYTHON} train.py")
        shell.shows(capped)
        shell.type(f"labpod run --size heavy --wait -- env {PYTHON} events.py")
        shell.shows(r"Job \d+ succeeded")
        shell.type(f"{PYTHON} -m tensorboard.main --logdir runs --load_fast false &")
        shell.shows("TensorBoard .* at http://localhost:6006")

        page.get_by_text("Back to the workspace").click()
        expect(page.locator("#labpod-apps tbody tr")).to_have_text(
            [re.compile(r"Open 6006\s+python3 -m tensorb")]
        )
        assert serious(page) == []
        with page.expect_popup() as opened:
            page.get_by_text("Open 6006").click()
        board = opened.value
        expect(board.get_by_text("training_loss").first).to_be_visible()
        used_at = last_use(hub, user)
        shell.type("exit")
        shell.process.wait(60)
    before = time.time() + 1
    wait_for(lambda: board.mouse.click(5, 5) or used_at() > before)
    stranger = hub.request(
        "GET", f"/user/{user}/proxy/6006/", hub.token_of(hub.add_user()), allow_redirects=False
    )
    assert (stranger.status_code in (302, 403), stranger.headers["Connection"]) == (True, "close")

    # The tab and the connection stay open from here on.
    with laptop.shell("-o", "ServerAliveInterval=1") as shell:
        hub.api("POST", "groups/idlers/users", json={"users": [user]})
        until = time.time() + IDLE_S + 5
        while time.time() < until:
            shell.type("# thinking")
            time.sleep(1)
        assert hub.workspace(user)["devices"]
        shell.screen = ""
        shell.shows(r"labpod: Your GPU is idle\. .* To keep it, run: labpod keep")
        hub.notice(user, "gpu_taken")
        shell.type("labpod gpu")
        shell.shows("The GPU was taken back, because it was idle")
    hub.stop(user)
    assert "Your workspace is stopped." in laptop.refusal()


def test_what_an_editor_needs_works_and_only_for_that_key_token_and_workspace(hub, log_in, laptop, tmp_path):
    user, other = hub.add_user("ann+é@lab.example"), hub.add_user()
    hub.start(user, SHARE, "big-run")
    hub.start(other, {"gpu_mode": "none"})
    page, path = log_in(hub, user), f"{user}/big-run"
    page.goto(f"services/labpod/workspaces/{path}")
    page.fill("#labpod-public-key", private := laptop.key.read_text())
    page.get_by_text("Add the key").click()
    expect(page.locator("#labpod-said")).to_contain_text("That is a private key")
    block = laptop.add_key(page, path)
    token = re.search(r"Authorization:(\w+)", block)[1]
    page.reload()
    expect(page.locator("#labpod-said")).to_contain_text("shown only once")

    # A terminal in JupyterLab has the server's environment, as a kernel does.
    dump = "import json, os; print(json.dumps([dict(os.environ), os.getcwd()]))"
    in_kernel, _ = json.loads(hub.kernel(user, "big-run").run(dump))
    over_ssh, folder = json.loads(laptop.ssh(f"python3 -c '{dump}'"))
    missing = {name for name, value in in_kernel.items() if over_ssh.get(name) != value}
    set_by_ipython = {"TERM", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR", "PAGER", "GIT_PAGER", "MPLBACKEND"}
    assert {name for name in missing - set_by_ipython if not name.startswith(("JPY_", "PYDEVD"))} == set()
    assert (folder, over_ssh["FROM_THE_ADMIN"]) == ("/home/jovyan", 'it\'s "two"\nlines $HOME')
    assert laptop.attempt("ssh", *laptop.flags, laptop.host, "exit 7").returncode == 7

    # VS Code sends a script to a shell, unpacks its server in the home, and forwards a port to it.
    (laptop.folder / "server").write_bytes(content := os.urandom(20 * 2**20))
    packed = subprocess.check_output(["tar", "-cz", "server"], cwd=laptop.folder)
    laptop.ssh("mkdir .editor && tar -xzC .editor", input=packed, text=False)
    assert (
        laptop.run("ssh", *laptop.flags, "-T", laptop.host, input="cd .editor; git init -q; ls") == "server"
    )
    port, serve = random_port(), "python3 -m http.server -d .editor -b 127.0.0.1 8000 2>/dev/null"
    with laptop.connected("-L", f"{port}:localhost:8000", command=[serve], stderr=subprocess.DEVNULL):
        session = requests.Session()
        session.trust_env = False
        session.mount(
            "http://",
            requests.adapters.HTTPAdapter(max_retries=requests.adapters.Retry(9, backoff_factor=0.2)),
        )
        assert session.get(f"http://127.0.0.1:{port}/server").content == content
    laptop.run("scp", *laptop.flags, f"{laptop.host}:.editor/server", "copy")
    assert (laptop.folder / "copy").read_bytes() == content
    laptop.run("sftp", *laptop.flags, "-qb", "-", laptop.host, input="put config sent")
    assert hub.run(user, "ls", "sent", server="big-run") == "sent"

    theirs = Laptop(tmp_path / "theirs")
    their_token = re.search(r"Authorization:(\w+)", theirs.add_key(log_in(hub, other), other))[1]
    for wrong in (their_token, hub.token_of(user), hub.token):
        theirs.paste(block.replace(token, wrong))
        assert "is not for this workspace" in theirs.refusal()
    theirs.paste(block)
    assert "Permission denied (publickey)" in theirs.refusal()
    server_url = hub.server(user, "big-run")["url"]
    assert hub.request("GET", f"{server_url}api/contents", token, allow_redirects=False).status_code == 403
    asked = hub.request(
        "POST", f"/services/labpod/api/ssh-login/{path}", hub.own_token(other), json={"token": token}
    )
    assert (asked.status_code, "KEY" in asked.text) == (409, False)
    admin = log_in(hub, "admin")
    admin.goto(f"services/labpod/workspaces/{path}")
    expect(admin.locator("#labpod-apps")).to_contain_text("8000")
    expect(admin.locator("#labpod-public-key, [name=revoke]")).to_have_count(0)

    page.goto("about:blank")  # The workspace's page would open JupyterLab once its turn has come.
    hub.stop(user, "big-run")
    assert "Your workspace is stopped." in laptop.refusal()
    hub.start(holder := hub.add_tiny_user(), whole(3))
    hub.join_queue(user, whole(), "big-run")
    assert "Your workspace is queued. It is number 1 in the queue." in laptop.refusal()
    hub.stop(holder)
    wait_for(lambda: hub.server(user, "big-run")["ready"])
    with laptop.connected(
        "-o", "StrictHostKeyChecking=yes", command=["echo in; sleep 999"], stdout=-1
    ) as open_one:
        assert open_one.stdout.readline() == b"in\n"
        page.goto(f"services/labpod/workspaces/{path}")
        page.get_by_label("Revoke me@laptop").click()
        expect(page.locator("#labpod-said")).to_contain_text("That key is revoked")
        assert "This ssh token was revoked" in laptop.refusal()
        assert open_one.wait(90) == 255
    everything = stored_and_logged(hub) + hub.podman.run("logs", hub.container(user, "big-run"))
    assert laptop.public_key.split()[1] not in everything
    assert (token in everything, private.splitlines()[2] in everything) == (False, False)


def test_a_host_account_gets_its_own_shell_and_conda_works_in_commands_too(hub, log_in, laptop):
    if not CONDA.exists():
        lacks("conda, from conda-forge")
    hub.start("nobody", {"gpu_mode": "none"})
    laptop.add_key(log_in(hub, "nobody"), "nobody")
    made = "conda create -qy --offline -n mine >/dev/null 2>&1; conda activate mine && echo $CONDA_PREFIX $(id -u)"
    assert laptop.ssh(made) == "/home/jovyan/.conda/envs/mine 65534"
    laptop.ssh("""echo 'eval "$(conda shell.bash hook)"' >.bash_profile""")
    with laptop.shell() as shell:
        shell.type("conda activate mine")
        shell.shows(r"\(mine\) ")


def test_what_counts_as_use_and_what_does_not(hub, log_in, laptop):
    hub.start(user := hub.add_user(), SHARE)
    page = log_in(hub, user)
    laptop.add_key(page, user)
    used_at = last_use(hub, user)

    def counts(action):
        began = time.time()
        time.sleep(0.05)  # A file's time comes from a coarser clock.
        action()
        wait_for(lambda: used_at() > began)

    assert used_at() == 0
    # A job writes in the same home.
    assert hub.ended_job(user, hub.submit(user, "touch", "checkpoint.pt"))["state"] == "succeeded"
    assert used_at() == 0
    counts(lambda: laptop.ssh("true"))
    assert hub.popen(user, "python3", "-c", POLLING_APP).stdout.readline() == "up\n"
    page.goto(f"user/{user}/proxy/7000/")
    # It logs in a hidden folder and exchanges keep-alives, until it is told to save a file or to send much.
    editor = """mkdir .editor; while read -r word; do echo alive | dd status=none of=.editor/log conv=fsync
        case $word in save) echo text >notes.py ;; send) head -c 999999 /dev/zero ;; esac; echo; echo done; done"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with laptop.connected("-o", "ServerAliveInterval=1", command=[editor], **pipes) as connection:

        def tell(word):
            print(word, file=connection.stdin, flush=True)
            while connection.stdout.readline() != "done\n":
                assert connection.poll() is None

        tell("nothing")
        quiet_since, polls = time.time(), int(page.inner_text("button"))
        while int(page.inner_text("button")) < polls + 20:
            tell("nothing")
            assert used_at() < quiet_since
        counts(lambda: page.click("button"))
        # Twice, since a look can fall between the editor's log and its save.
        counts(lambda: [tell("save") for _ in range(2)])
        counts(lambda: tell("send"))


def test_an_idle_workspace_is_kept_from_the_notice_the_page_rest_and_a_terminal_that_was_warned(hub, log_in):
    hub.start(user := hub.add_user(), SHARE)
    lab = open_lab(hub, log_in, user)
    name = hub.request("POST", f"/user/{user}/api/terminals").json()["name"]
    terminal = websocket.create_connection(
        f"{hub.url.replace('http', 'ws')}/user/{user}/terminals/websocket/{name}",
        header={"Authorization": f"token {hub.token}"},
        timeout=hub.patience_s,
        http_no_proxy=["127.0.0.1"],
    )

    def shows(text, screen=""):
        while text not in screen:
            screen += str(json.loads(terminal.recv())[1])
        return screen

    def kept_for_s():
        until = hub.workspace(user)["kept_until"]
        return until and datetime.fromisoformat(until).timestamp() - time.time()

    def keep(**body):
        return hub.request("POST", f"/services/labpod/api/keep/{user}", hub.token_of(user), **body)

    hub.api("POST", "groups/idlers/users", json={"users": [user]})
    toast(lab, "Your GPU is idle").get_by_text("Keep it for an hour").click()
    shows("To keep it, run: labpod keep")
    assert 3400 < wait_for(kept_for_s) <= 3600
    first = hub.workspace(user)["kept_until"]
    assert "the most is 2 hours" in keep(json={"for": "3h"}).json()["message"]
    for mistyped in ("for=90m", "{for: '90m'}", '{"for": 90m}', "[]", b"\xff"):
        assert "must be a JSON object" in keep(data=mistyped).json()["message"]
    for no_time in ("", "{}"):
        assert keep(data=no_time).json()["kept_until"] == first
    page = log_in(hub, user)
    page.goto(f"services/labpod/workspaces/{user}")
    wait_for(lambda: kept_for_s() < 3598)
    page.get_by_text("Keep it for an hour").click()
    expect(page.locator("#labpod-heading")).to_contain_text("It does not count as idle before")
    wait_for(lambda: hub.workspace(user)["kept_until"] > first)
    assert keep(json={"for": "90 min"}).ok
    assert 5200 < kept_for_s() <= 5400
    expect(page.get_by_text("Keep it for an hour")).to_have_count(0)
    terminal.send(json.dumps(["stdin", "labpod keep 2h\r"]))
    shows("It does not count as idle before")
    assert kept_for_s() > 7000

    hub.api("POST", "groups/lessees/users", json={"users": [user]})
    with hub.table.database.writing() as connection:
        connection.execute(update(grants).values(leased_at=time.time() - 110 * 60))
    shows("To renew the lease, run: labpod renew")
    terminal.send(json.dumps(["stdin", "labpod renew\r"]))
    shows("The lease has started again.")
    wait_for(lambda: hub.workspace(user)["notices"] == [])

    start, end = (datetime.fromtimestamp(time.time() + each).astimezone().isoformat() for each in (600, 1200))
    booking = {"name": "Driver of 2030-01-31T10:00+00:00", "start": start, "end": end}
    assert hub.request("POST", "/services/labpod/api/reservations", json=booking).ok
    warning = shows("To have your work go on afterwards, send it as a job: labpod run")
    assert re.search(
        r'at \w+ \d\d \w+ \d\d:\d\d \S+, for the maintenance "Driver of 2030-01-31T10:00', warning
    )

    # Jupyter takes a warning for the terminal's own output. That must not answer it.
    assert keep(json={"for": "1 s"}).ok
    shows("To keep it, run: labpod keep")
    hub.notice(user, "gpu_taken")


def test_the_page_names_the_notebook_behind_a_gpu_process_and_shuts_its_kernel_down(hub, log_in):
    hub.start(user := hub.add_user(), SHARE)
    forgotten, wanted = hub.kernel(user), hub.kernel(user)
    session = {"path": "old/<b>résumé.ipynb", "type": "notebook", "kernel": {"id": forgotten.id}}
    assert hub.request("POST", f"/user/{user}/api/sessions", json=session).ok
    page, stale = log_in(hub, user), log_in(hub, user, java_script_enabled=False)
    page.goto(f"services/labpod/workspaces/{user}")
    forgotten.run_on_gpu("gpu.allocate(3000)")
    wanted.run_on_gpu("kept = 42")
    expect(page.locator(".labpod-kernel strong")).to_have_text([session["path"], "A kernel with no notebook"])
    expect(page.locator("#labpod-apps")).to_contain_text("Nothing listens on a port")
    wanted.run("import socket; app = socket.create_server(('127.0.0.1', 7860))")
    stale.goto(page.url)
    expect(stale.locator("#labpod-apps tbody tr")).to_have_text([re.compile(r"Open 7860\s+Notebook kernel")])
    page.get_by_text("Shut down its kernel").first.click()
    expect(page.locator(".labpod-kernel strong")).to_have_text(["A kernel with no notebook"])
    wait_for(lambda: hub.workspace(user)["vram_used_mb"] == 200)
    assert wanted.run("print(kept)") == "42"
    stale.get_by_text("Shut down its kernel").first.click()
    expect(stale.locator("#labpod-said")).to_have_text("That kernel has ended already.")


def test_an_image_without_sshd_or_the_proxy_works_and_says_what_to_add(hub, log_in, laptop):
    remove = (
        "import glob, os, shutil; os.remove('/usr/sbin/sshd')\n"
        "os.chdir('/opt/python')\n"
        "for each in glob.glob('[els]*/*/*/*server?proxy*') + glob.glob('share/*/*/*/*server?proxy*'):\n"
        "    if os.path.exists(each): (shutil.rmtree if os.path.isdir(each) else os.remove)(each)"
    )
    hub.derive_image("localhost/changed", hub.details["image"], remove)
    hub.start(user := hub.add_user(), {"gpu_mode": "none"})
    laptop.add_key(page := log_in(hub, user), user)
    hub.stop(user)
    hub.start(user, {"gpu_mode": "none", "image": "localhost/changed"})
    assert hub.kernel(user).run("print(6 * 7)") == "42"
    page.goto(f"services/labpod/workspaces/{user}")
    needs = "needs the package openssh-server and jupyter-server-proxy 4.3 or newer"
    expect(page.locator("#labpod-ssh")).to_contain_text(needs)
    expect(page.locator("#labpod-apps")).to_contain_text("needs jupyter-server-proxy")
    assert needs in laptop.refusal()
    checks = beside_the_hub(hub, 'c.LabPod.gpu_modes = ["none"]\nc.LabPod.images = ["localhost/changed"]')
    assert [each["status"] for each in checks if each["name"] == "ssh"] == ["passed", "warning"]
    assert needs in said(checks, "ssh")


def test_with_a_host_for_each_user_the_pages_the_item_and_the_notices_work(hub, log_in, tmp_path):
    config = f"""
from labpod_spawner import use_labpod
use_labpod(c)
c.JupyterHub.subdomain_host = "http://localhost:PORT"
c.JupyterHub.cleanup_servers = True
c.LabPod.gpu_modes = ["none", "shared"]
c.LabPod.max_lease = 3600
c.LabPod.ssh = False
c.LabPodSpawner.image, c.LabPodSpawner.podman_url = {hub.details["image"]!r}, {hub.podman.url!r}
c.LabPodSpawner.cdi_kind = {hub.simulator.cdi_kind!r}
"""
    with PlainHub(tmp_path, config, hub.podman, hub.simulator.environment, host="localhost") as own:
        own.start(user := own.add_user("apart"), SHARE)
        page = log_in(own, user)
        page.click("#labpod-workspaces a")
        expect(page.locator("#labpod-apps")).to_contain_text("Nothing listens on a port")
        expect(page.get_by_text("ssh and desktop editors")).to_have_count(0)
        page.get_by_text("Open", exact=True).click()
        wait_for_lab(page)
        assert page.url.startswith(own.url.replace("//", "//apart."))
        expect(page.locator("#labpod-vram")).to_contain_text("VRAM 0 / 4,096 MB")

        table = AllocationTable(tmp_path / "labpod-state/allocations.sqlite")
        with table.database.writing() as connection:
            connection.execute(update(grants).values(leased_at=time.time() - 50 * 60))
        table.database.close()
        toast(page, "Your GPU lease is ending").get_by_text("Renew").click()
        expect(toast(page, "Your GPU lease is ending")).to_have_count(0)

        usual = {"Host": "labpod--service.localhost"}
        assert own.request("GET", "/services/labpod/api/gpus", headers=usual).json()["gpus"]
        refused = own.request("POST", f"/services/labpod/api/ssh-login/{user}", json={"token": "any"})
        assert refused.json()["message"] == "Your admin has turned ssh off on this hub."
        own.stop(user)
