"""ssh as people have set it up: a full agent, a talkative .bashrc, a team's folder, and Jupyter's own timeout."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from .harness import Demo, wait_for
from .laptop import Laptop

TEAM_GID = 4321
TIMEOUT_S = 20
WORK = "import time\nwhile True: sum(range(10**6)); time.sleep(0.01)"
# Laptops keep a block for as long as its token lasts, so this earlier form must go on working.
FIRST_BLOCK = """Host labpod
  User jovyan
  HostKeyAlias ann.127.0.0.1
  ServerAliveInterval 30
  ProxyCommand websocat --binary -E -B 1048576 -H=Authorization:{token} {url}
"""
# Jupyter looks once a minute, and has no setting for that.
SHUTS_DOWN = f"""
c.ServerApp.shutdown_no_activity_timeout = {TIMEOUT_S}
from jupyter_server.serverapp import ServerApp
from tornado.ioloop import PeriodicCallback
ServerApp.init_shutdown_no_activity = lambda self: PeriodicCallback(self.shutdown_no_activity, 2000).start()
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    (folder / "team").mkdir()
    shutil.chown(folder / "team", group=TEAM_GID)
    (folder / "team").chmod(0o2770)
    config = f"""
c.LabPodSpawner.team_mounts = {{"vision": {{"{folder}/team": "/team"}}}}
c.JupyterHub.load_groups = {{"vision": {{"users": ["ann"]}}}}
"""
    with Demo(folder, config=config) as demo:
        yield demo


@contextmanager
def agent_with(laptop, keys):
    """The agent offers its keys in this order."""
    laptop.environment["SSH_AUTH_SOCK"] = path = str(laptop.folder / "agent")
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for(lambda: os.path.exists(path))
            laptop.run("ssh-add", "-q", *keys)
            yield
        finally:
            agent.terminate()
            del laptop.environment["SSH_AUTH_SOCK"]


def test_copies_work_with_a_full_agent_and_any_bashrc_and_the_team_can_write_them(hub, log_in, tmp_path):
    hub.start("ann", {"gpu_mode": "none"})
    laptop = Laptop(tmp_path / "laptop")
    *_, header, url = laptop.add_key(log_in(hub, "ann"), "ann").split()
    laptop.paste(FIRST_BLOCK.format(token=header.partition(":")[2], url=url))

    # The one header that websocat 4 adds to those of version 1.
    extra = f"ProxyCommand=websocat --binary -E -H=content-length:0 {header} {url}"
    assert laptop.run("ssh", *laptop.flags, "-o", extra, "labpod", "echo in") == "in"

    others = [Laptop(tmp_path / str(number)).key for number in range(40)]
    # A key that the config names would be offered first, so ours is now only in the agent.
    aside = laptop.key.rename(tmp_path / "aside")
    laptop.key.with_suffix(".pub").unlink()
    for count in (7, 40):
        with agent_with(laptop, [*others[:count], aside]):
            assert laptop.ssh("echo in") == "in"
    with agent_with(laptop, others):
        assert "Permission denied (publickey)" in laptop.refusal()
    aside.rename(laptop.key)

    def does(*command, **options):
        done = laptop.attempt(*command, **options)
        assert done.returncode == 0, done
        return done

    (data := laptop.folder / "data").write_bytes(content := os.urandom(300_000))
    data.chmod(0o666)
    ssh, flags, team = f"ssh -F {laptop.config}", laptop.flags, hub.folder / "team"
    git = ["git", "-c", f"core.sshCommand={ssh}", "-c", "user.name=Ann", "-c", "user.email=ann@lab.example"]
    for step in (["init", "-qb", "main"], ["add", "data"], ["commit", "-qm", "Add the data"]):
        does(*git, *step)
    # Before OpenSSH 9, and with -O, scp runs its like on the other side.
    does("rsync", "-e", ssh, "--mkpath", shutil.which("scp"), "labpod:.local/bin/")
    for name, bashrc in {"prints": "echo Welcome", "execs": "echo Welcome; exec sh", "exits": "exit"}.items():
        (laptop.folder / "bashrc").write_text(f"export FROM_BASHRC=yes\n{bashrc}\n")
        does("scp", *flags, "bashrc", "labpod:.bashrc")
        there = f"/team/{name}"
        does("sftp", *flags, "-qb", "-", "labpod", input=f"mkdir {there}\nput data {there}/sftp")
        does("scp", *flags, "data", f"labpod:{there}/scp")
        does("scp", *flags, "-O", "data", f"labpod:{there}/old-scp")
        does("rsync", "-e", ssh, "data", f"labpod:{there}/rsync")
        script = f"cat >{there}/command; git init -qb main --bare {there}/git; echo $FROM_BASHRC"
        done = does("ssh", *flags, "labpod", script, input=content, text=False)
        assert done.stdout == (b"yes\n" if name == "prints" else b"\n")
        assert (b"~/.bashrc ended the shell" in done.stderr) == (name != "prints")
        does(*git, "push", "-q", f"labpod:{there}/git", "main")
        does(*git, "clone", "-q", f"labpod:{there}/git", name)
        copies = [team / name / each for each in ("sftp", "scp", "old-scp", "rsync", "command")]
        assert {each.read_bytes() for each in [*copies, laptop.folder / name / "data"]} == {content}
        assert {(each.stat().st_mode & 0o777, each.stat().st_gid) for each in copies} == {(0o664, TEAM_GID)}
        assert (team / name).stat().st_mode & 0o777 == 0o775

    # With a terminal, a program can write to its input, as tmux does, and Ctrl-C is the program's to handle.
    program = "trap 'echo saved >&0; exit 5' INT; echo began; while sleep 1; do :; done"
    with laptop.terminal("-t", command=[program]) as terminal:
        terminal.shows("began")
        terminal.type("\x03")
        terminal.shows("saved")
        assert terminal.process.wait(60) == 5
    does("sftp", *flags, "-qb", "-", "labpod", input="rm .bashrc")
    with laptop.shell() as shell:
        shell.type("echo mask $(umask)")
        shell.shows("mask 0002")
    hub.stop("ann")


@pytest.mark.slow
def test_jupyters_own_timeout_and_the_idle_culler_spare_what_we_count_as_use(hub, log_in, tmp_path):
    hub.start(user := hub.add_user(), {"gpu_mode": "none"})
    laptop = Laptop(tmp_path / "laptop")
    laptop.add_key(page := log_in(hub, user), user)
    page.close()
    laptop.ssh("mkdir -p .jupyter; cat >.jupyter/jupyter_server_config.py", input=SHUTS_DOWN)
    hub.stop(user)
    hub.start(user)

    def lasts(step=lambda: None):
        until = time.time() + TIMEOUT_S + 10
        while time.time() < until:
            step()
            time.sleep(1)
        assert hub.request("GET", f"/user/{user}/api", allow_redirects=False).status_code == 200

    culler = ["-m", "jupyterhub_idle_culler", f"--url={hub.url}/hub/api", "--timeout=25", "--cull-every=2"]
    with subprocess.Popen([sys.executable, *culler], env={"JUPYTERHUB_API_TOKEN": hub.token}) as process:
        try:
            with laptop.shell() as shell:
                lasts(lambda: shell.type("# thinking"))
            pid = laptop.ssh(f"python3 -c '{WORK}' >/dev/null 2>&1 & echo $!")
            hub.hurry(user, WORK)
            lasts()
            laptop.ssh(f"kill {pid}; labpod keep 1h")
            lasts()
        finally:
            process.kill()
    laptop.ssh("labpod keep 1s")
    with laptop.connected("-N", "-o", "ServerAliveInterval=1", stderr=subprocess.DEVNULL):
        wait_for(hub.holds_nothing)
