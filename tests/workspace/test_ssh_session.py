"""The script that begins an ssh session, with real shells and what people put in their start files."""

import os
import shutil
import subprocess

import pytest

from labpod_spawner.workspace.server_extension import session

from ..conftest import lacks

EVERY_BYTE = bytes(range(256)) * 1000


@pytest.fixture(params=[("bash", ".bashrc"), ("zsh", ".zshenv")], ids=lambda each: each[0])
def run(request, tmp_path, monkeypatch):
    name, start_file = request.param
    if not (shell := shutil.which(name)):
        lacks(name)
    # Only Debian's bash reads .bashrc because of SSH_CLIENT. Any bash reads BASH_ENV.
    server = {
        "HOME": str(tmp_path),
        "SHELL": shell,
        "PATH": os.defpath,
        "BASH_ENV": str(tmp_path / start_file),
    }
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", server)
        (tmp_path / "session").write_text(session.script(str(tmp_path), "/bin/cat"))

    def run(start, command, sent=b""):
        (tmp_path / start_file).write_text(f"{start}\n")
        return subprocess.run(
            ["/bin/sh", tmp_path / "session"],
            env={"SSH_ORIGINAL_COMMAND": command},
            input=sent,
            capture_output=True,
            timeout=60,
        )

    return run


@pytest.mark.parametrize(
    ("start", "is_read"),
    [
        ("echo Welcome", True),
        ("read -r answer; cat", True),
        ("exec >/dev/null", True),
        ("set -eu; PATH=/usr/bin; kill() { :; }", True),
        ("echo Welcome; exit", False),
        ("exit 3", False),
        ("exec sh", False),
    ],
)
def test_a_command_runs_once_with_clean_streams_whatever_the_start_file_does(run, tmp_path, start, is_read):
    done = run(f"echo $((6 * 7)) >read; {start}", "echo once >>runs; cat; exit 7", EVERY_BYTE)
    assert (done.returncode, done.stdout == EVERY_BYTE) == (7, True)
    assert [(tmp_path / name).read_text() for name in ("runs", "read")] == ["once\n", "42\n"]
    assert (b"ended the shell" not in done.stderr) == is_read
    assert (b"Welcome" in done.stderr) == ("Welcome" in start)


def test_a_command_has_the_start_files_variables_and_functions(run):
    done = run("export SEED=7; module() { echo loaded $1; }", "module 'cuda'; sh -c 'echo $SEED' # so")
    assert (done.stdout, done.stderr) == (b"loaded cuda\n7\n", b"")


def test_a_mistyped_command_is_not_blamed_on_the_start_file(run):
    done = run("", "echo 'open")
    assert (done.returncode > 0, b"labpod" in done.stderr) == (True, False)


def test_a_daemon_that_the_start_file_leaves_does_not_hold_the_streams(run, tmp_path):
    os.mkfifo(tmp_path / "end")
    try:
        assert run("cat end >/dev/null 2>&1 &", "echo in").stdout == b"in\n"
    finally:
        (tmp_path / "end").write_text("")


@pytest.mark.parametrize("as_sshd_names_it", ["/bin/cat", "/bin/cat "])
def test_sftp_reads_no_start_file(run, tmp_path, as_sshd_names_it):
    assert run("echo >read", as_sshd_names_it, b"packet").stdout == b"packet"
    assert not (tmp_path / "read").exists()
