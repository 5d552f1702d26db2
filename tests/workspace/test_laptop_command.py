"""The `labpod` command as a laptop has it, from the hub's wheel, with no real hub."""

import io
import json
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from zipfile import ZipFile

import pytest

from labpod_spawner.service.laptop_routes import wheel
from labpod_spawner.workspace import command_logs
from labpod_spawner.workspace.command_client import Failure
from labpod_spawner.workspace.laptop.address import candidates

# As on Windows, which lacks these.
START = """
import os, signal, socket, sys, subprocess, getpass, shutil, tempfile, pathlib, ssl
sys.modules.update(dict.fromkeys(["fcntl", "termios", "tty", "pty", "pwd", "grp", "resource"]))
for module, names in (
    (os, "getuid geteuid getgid fork pread O_TMPFILE O_NOFOLLOW O_DIRECTORY O_PATH O_CLOEXEC O_NONBLOCK environb"),
    (signal, "SIGHUP SIGKILL SIGCONT SIGCHLD SIGWINCH SIGPIPE"),
    (socket, "AF_UNIX"),
):
    for name in names.split():
        delattr(module, name)
from labpod.laptop.main import main
sys.exit(main())
"""


class Hub(BaseHTTPRequestHandler):
    """Notes each call, and gives the next of the test's answers."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.calls.append((self.path, self.headers["Authorization"], body and json.loads(body)))
        status, model = self.server.answers.pop(0)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write((model if isinstance(model, str) else json.dumps(model)).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def laptop(tmp_path):
    """Logged in. `laptop.type` gives the exit code and the output."""
    ZipFile(io.BytesIO(wheel())).extractall(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()

        def type_(*words, answers=(), given=""):
            hub.calls, hub.answers = [], list(answers)
            variables = {"HOME": str(tmp_path), "JUPYTERHUB_API_TOKEN": "another-hubs", "PYTHONUTF8": "1"}
            done = subprocess.run(
                [sys.executable, "-S", "-c", START, *words],
                **{"cwd": tmp_path, "env": variables, "input": given, "text": True, "timeout": 120},
                **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
            )
            assert "Traceback" not in done.stdout
            return done.returncode, done.stdout

        hub.type, hub.url, hub.file = (
            type_,
            f"http://127.0.0.1:{hub.server_port}",
            tmp_path / ".config/labpod/login.json",
        )
        hub.file.parent.mkdir(parents=True)
        kept = {"format": 1, "url": hub.url, "token": "own", "user": "ann", "certificate": None}
        hub.file.write_text(json.dumps(kept))
        yield hub
        hub.shutdown()


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("hub.example", "https://hub.example"),
        (" <HTTPS://Hub.Example/hub/home> ", "https://hub.example"),
        ("hub.example:8443/lab/user/ann/lab/tree/hub/x.ipynb?token=1#a", "https://hub.example:8443/lab"),
        ("https://ann:secret@hub.example/a/b/", "https://hub.example/a/b"),
        ("https://hub.example/services/labpod/jobs", "https://hub.example"),
        ("http://[::1]:8000/hub/login?next=/user/ann", "http://[::1]:8000"),
    ],
)
def test_an_address_is_taken_as_people_paste_it_and_never_leads_below_a_users_own_pages(typed, first):
    assert candidates(typed)[0] == first
    assert set(candidates(typed)) <= {first, f"{first}/hub"}


@pytest.mark.parametrize(
    "typed", ["", "ftp://hub.example", "hub example", "https://", "hub.example:port", "a..b"]
)
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(Failure, match="no web address"):
        candidates(typed)


def test_a_token_goes_over_plain_http_only_to_loopback(laptop):
    # This name reaches the test's own server, but only the resolver says so.
    other = laptop.url.replace("127.0.0.1", "127.1")
    assert "plain HTTP" in laptop.type("login", other, given="pasted")[1]
    laptop.file.write_text(laptop.file.read_text().replace(laptop.url, other))
    assert "plain HTTP" in laptop.type("jobs")[1]
    assert laptop.calls == []


def test_no_redirect_is_followed(laptop):
    assert laptop.type("jobs", answers=[(307, "")])[0] == 1
    assert laptop.calls == [("/hub/api/labpod/jobs/ann", "token own", b"")]


def test_a_token_that_cannot_make_a_narrower_one_is_kept_and_the_earlier_one_is_revoked(laptop):
    owner = {"kind": "user", "name": "bob", "scopes": []}
    answers = [(200, {"version": "6"}), (200, owner), (200, {"workspaces": []}), (204, "")]
    assert laptop.type("login", laptop.url, given=" pasted\r\n", answers=answers)[0] == 0
    assert [token for _, token, _ in laptop.calls] == [None, "token pasted", "token pasted", "token own"]
    assert json.loads(laptop.file.read_text())["token"] == "pasted"
    assert "was not revoked" in laptop.type("logout", answers=[(503, "")])[1]
    assert not laptop.file.exists()


def test_a_job_gets_nothing_of_the_laptop_but_what_was_typed(laptop, tmp_path):
    words = ("run", "--cwd", f"{tmp_path}/project", "--", "python", "train.py")
    laptop.type(*words, answers=[(400, {"message": "No."})])
    sent = {key: value for key, value in laptop.calls[0][2].items() if value}
    assert sent == {"command": ["python", "train.py"], "cwd": "~/project"}


def test_a_damaged_login_says_what_to_do(laptop):
    laptop.file.write_text("[")
    assert "labpod login again" in laptop.type("gpus")[1]


@pytest.mark.parametrize("seed", range(5))
def test_following_the_end_of_a_log_loses_and_repeats_nothing_or_says_so(seed, monkeypatch, capsys):
    chance, log, written, printed = random.Random(seed), b"", 0, io.BytesIO()
    monkeypatch.setattr(
        command_logs, "_end_of_log", lambda job: log[:written][-4096:].decode(errors="replace")
    )
    follower, job = command_logs._FromTheService(printed), {"ended_at": None, "log": "1.log"}
    for _ in range(100):
        lines = (
            f"\r█ é {chance.choice(['same', chance.random()])}\n" for _ in range(chance.choice([0, 1, 80]))
        )
        log += "".join(lines).encode()
        written = max(written, len(log) - chance.randrange(12))
        follower.copy(job)
    written = None
    follower.copy(job)
    assert (printed.getvalue(), capsys.readouterr().err) == (log, "")
    log += "".join(f"{number}\n" for number in range(2000)).encode()
    follower.copy(job)
    assert "Some output may be missing" in capsys.readouterr().err
    assert printed.getvalue().endswith(log[-4096:])


def test_a_snapshot_is_refused_with_the_way_to_make_one(laptop):
    exit_code, said = laptop.type("run", "--snapshot", "true")
    assert (exit_code, "over ssh" in said, laptop.calls) == (1, True, [])
