"""The `labpod` command on a user's own computer: a fresh venv, pip, a hub behind TLS, and a real terminal."""

import fcntl
import json
import os
import pty
import shlex
import subprocess
import sys
import termios
from contextlib import contextmanager

from labpod_spawner.cli.init.certificate import self_signed

from .harness import PATIENCE_S, PROGRAMS, TINY_SERVER, PlainHub, wait_for
from .laptop import Terminal
from .test_first_hub import machine  # noqa: F401

CONFIG = f"""
from labpod_spawner import use_labpod
use_labpod(c)
c.LabPod.gpu_modes = ["none", "whole", "shared"]
c.JupyterHub.ssl_cert, c.JupyterHub.ssl_key = "hub.crt", "hub.key"
{TINY_SERVER}"""
# More than the service keeps, in steps that it can hold. Each waits until the laptop has seen the one before.
COUNTS = (
    "for step in 1 2 3; do seq ${step}00000 ${step}05999; until [ -e ~/seen$step ]; do sleep 0.1; done; done"
)


class Computer:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run(
            [sys.executable, "-m", "venv", folder / "venv"],
            check=True,
        )
        self.variables = {"HOME": str(folder), "PATH": f"{folder}/venv/bin:/usr/bin:/bin", "TERM": "vt100"}
        self.variables["ONLY_HERE"] = "private"

    def type(self, line):
        """The exit code and the output."""
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {line}"],
            **{"cwd": self.folder, "env": self.variables, "timeout": 2 * PATIENCE_S},
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True},
        )
        return done.returncode, done.stdout.strip()

    def run(self, line):
        exit_code, output = self.type(line)
        assert exit_code == 0, output
        return output

    def refusal(self, line):
        exit_code, output = self.type(line)
        assert (exit_code, "Traceback" in output) == (1, False), output
        return output

    @contextmanager
    def terminal(self, line):
        ours, its = pty.openpty()
        termios_before = termios.tcgetattr(ours)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), its)
        command = ["setsid", "--ctty", "--wait", *shlex.split(line)]
        with subprocess.Popen(command, cwd=self.folder, env=self.variables, **streams) as process:
            terminal = Terminal(ours, process)
            terminal.resize = lambda *size: fcntl.ioctl(
                its, termios.TIOCSWINSZ, bytes([size[0], 0, size[1], 0] * 2)
            )
            try:
                yield terminal
                process.wait(PATIENCE_S)
                assert termios.tcgetattr(its) == termios_before
            finally:
                process.kill()
                os.close(its)


def install_and_log_in(hub, laptop, user):
    """Returns the laptop's own token."""
    page = hub.request("GET", "/services/labpod/laptop", hub.token_of(user)).text
    wheel = page.partition(">pip install ")[2].partition("<")[0]
    laptop.run(f"pip install --disable-pip-version-check --cert ../hub.crt {wheel}")
    assert "labpod login URL" in laptop.refusal("labpod jobs")
    pasted, token = f"{hub.url.removeprefix('https://')}/user/{user}/lab/tree?x=1", hub.token_of(user)
    assert "--certificate" in laptop.refusal(f"echo {token} | labpod login '{pasted}'")
    assert "--certificate" in laptop.refusal(
        f"echo {token} | labpod login {hub.url} --certificate ../other.crt"
    )
    assert "does not know" in laptop.refusal(f"echo wrong | labpod login {hub.url} --certificate ../hub.crt")
    with laptop.terminal(f"labpod login '{pasted}' --certificate ../hub.crt") as terminal:
        terminal.shows("Token: ")
        terminal.type(token)
        terminal.shows(f"You are logged in to {hub.url} as {user}")
        assert token not in terminal.screen
    saved = laptop.folder / ".config/labpod/login.json"
    assert (saved.stat().st_mode & 0o777, token in saved.read_text()) == (0o600, False)
    return json.loads(saved.read_text())["token"]


def use_a_shell(laptop, job_id):
    with laptop.terminal(f"labpod exec {job_id} -- bash") as terminal:
        terminal.shows(r"\$ ")
        terminal.resize(31, 111)
        terminal.type("echo $TERM $(stty size); sh -c 'echo asleep $((1 + 1)); exec sleep 999'")
        terminal.shows(r"vt100 31 111\s+asleep 2")
        terminal.type("\x03")
        terminal.shows(r"(?s)asleep 2.*\$ ")
        terminal.type("exit 7")
    assert terminal.process.returncode == 7


def test_a_user_installs_the_command_logs_in_and_works_from_their_own_computer(machine, tmp_path):  # noqa: F811
    for name, text in zip(
        ("hub.crt", "hub.key", "other.crt"), self_signed("lab") + self_signed("lab"), strict=False
    ):
        (tmp_path / name).write_text(text)
    config = f"{CONFIG}{machine.settings}c.LabPodSpawner.data_mounts[{str(PROGRAMS)!r}] = '/opt/programs'"
    hub = PlainHub(tmp_path, config, machine.podman, machine.environment, path="/lab", scheme="https")
    hub.certificate, laptop = str(tmp_path / "hub.crt"), Computer(tmp_path / "laptop")
    with hub:
        wait_for(lambda: hub.request("GET", "/services/labpod/api/gpus").ok)
        user = hub.add_user("ann@lab.example")
        token = install_and_log_in(hub, laptop, user)
        assert hub.request("POST", f"/hub/api/users/{user}/tokens", token).status_code == 403

        script = "mkdir project; echo $PWD $(umask) ${ONLY_HERE-unset} $(cat); exit 3"
        exit_code, output = laptop.type(
            f"umask 077; echo given | labpod run --stdin --wait -- sh -c '{script}'"
        )
        assert (exit_code, "\n/home/jovyan 0022 unset given\n" in output) == (3, True), output
        assert "exit 3" in laptop.run("labpod show 1")
        assert laptop.type("labpod again 1 --wait")[0] == 3
        sent = laptop.run(f"labpod run --json --gpus 2 --cwd ~/project -- sh -c '{COUNTS}'")
        job_id = json.loads(sent)["id"]
        with laptop.terminal(f"labpod logs -f {job_id}") as following:
            following.shows("105999")
            assert laptop.run(f"labpod exec {job_id} -- pwd") == "/home/jovyan/project"
            laptop.run(f"head -c 2000000 /dev/urandom >data; labpod exec {job_id} -- cat <data | cmp - data")
            use_a_shell(laptop, job_id)
            assert f"{user} (job {job_id})" in laptop.run("labpod gpus")
            assert "give --queue" in laptop.refusal("labpod start --size heavy")
            with laptop.terminal("labpod start") as terminal:
                terminal.shows("Join the queue")
                terminal.type("y")
                terminal.shows("is in the queue")
            for step in (1, 2):
                laptop.run(f"labpod exec {job_id} -- touch ../seen{step}")
                following.shows(f"{step + 1}05999")
            laptop.type(f"labpod exec {job_id} -- touch ../seen3")
            following.shows(f"Job {job_id} succeeded")
        lines = [line for line in following.screen.splitlines() if not line.startswith(("labpod:", "Job"))]
        assert lines == [str(step * 100_000 + count) for step in (1, 2, 3) for count in range(6000)]
        assert "This is the end of its output" in laptop.run(f"labpod logs {job_id}")

        wait_for(lambda: hub.workspace(user)["state"] == "running")
        assert "does not count as idle before" in laptop.run("labpod keep 2h")
        hub.stop(user)
        assert laptop.run("labpod status").startswith("Your workspace is stopped. To start it: labpod start")
        assert f"Your workspace is at {hub.url}/user/{user}/" in laptop.run("labpod start --size light")
        assert "shared" in laptop.run("labpod status")
        assert "labpod gpu release && labpod gpu take" in laptop.refusal("labpod start --size heavy")
        assert "has its GPU (1 whole" in laptop.run("labpod gpu release && labpod gpu take --size heavy")
        assert "no such workspace" in laptop.refusal("labpod gpu --workspace other release")
        hub.stop(user)
        assert "it comes when a program needs it" in laptop.run("labpod start --on-demand")
        hub.stop(user)

        laptop.run("cp -p .config/labpod/login.json kept")
        assert laptop.run("labpod logout") == "You are logged out, and the token is revoked."
        assert hub.request("GET", "/hub/api/user", token).status_code == 403
        assert "was revoked" in laptop.refusal("cp -p kept .config/labpod/login.json; labpod run true")
