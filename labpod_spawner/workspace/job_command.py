"""Reads a job inside its container, and starts its command as its owner's terminal would have."""

from __future__ import annotations

import base64
import errno
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from typing import Any, Callable, Mapping

# The engine mounts two files here, since whoever may list containers can read their arguments and variables.
PRIVATE_FOLDER = "/run/labpod-private"
COMMAND_FILE = "command"
INPUT_FILE = "input"
CANNOT_RUN = 126
NO_COMMAND = 127
FIRST_LINE_BYTES = 4096
# The sender's shell does not know the index, and no other shell reads a job's arguments.
_TASK_ID = re.compile(r"\$(?:LABPOD_TASK_ID\b|\{LABPOD_TASK_ID\})")
SURROUNDINGS_DESCRIPTOR = 200


def encode(job: dict[str, Any]) -> str:
    """Returns a job as one argument, in which no shell, entrypoint or kubelet finds anything to expand."""
    return base64.b64encode(json.dumps(job).encode()).decode()


def read(encoded: str) -> dict[str, Any]:
    """Returns the job in an argument, with what is in the folder that it names as `private`."""
    job: dict[str, Any] = json.loads(base64.b64decode(encoded))
    if "private" in job:
        with open(f"{job['private']}/{COMMAND_FILE}", "rb") as file:
            # Decoded as Python encodes arguments and variables, so that each byte arrives in any locale.
            job.update(json.loads(os.fsdecode(file.read())), input=f"{job['private']}/{INPUT_FILE}")
    return job


def environment_of(job: dict[str, Any], own: Mapping[str, str]) -> dict[str, str]:
    """Returns the container's `own` variables with the job's changes.

    None unsets a variable. A list has the entries of a search path, where None stands for the container's own.
    """
    environment = {"PYTHONUNBUFFERED": "1", **own}
    for name, value in job["environment"].items():
        if value is None:
            environment.pop(name, None)
        elif isinstance(value, list):
            environment[name] = ":".join(filter(None, (entry or own.get(name) for entry in value)))
        else:
            environment[name] = value
    if limit_s := job.get("time_limit_s"):
        environment["LABPOD_JOB_ENDS_AT"] = str(int(time.time() + limit_s))
    environment["LABPOD_JOB_ID"], _, task = str(job["id"]).partition("_")
    environment["LABPOD_ATTEMPT"] = str(job.get("attempt", 1))
    return {**environment, "LABPOD_TASK_ID": task} if task else environment


def is_function(name: str, environment: Mapping[str, str]) -> bool:
    """Tells whether bash has exported a function of this name."""
    return f"BASH_FUNC_{name}%%" in environment


def first_line(path: str) -> bytes:
    """Returns a file's first line, or nothing if it cannot be read. It opens no pipe or device."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.readline(FIRST_LINE_BYTES)
    return b""


def windows_line_ends(path: str) -> str:
    """Returns the cause and the cure for a script that was saved on Windows."""
    return f"it has Windows line ends. Remove them with: sed -i 's/\\r$//' {shlex.quote(path)}"


def script_fault(path: str) -> str | None:
    """Says why the #! line of a script cannot work, if it cannot. The kernel would only say "No such file"."""
    line = first_line(path)
    if not line.startswith(b"#!"):
        return None
    if line.endswith(b"\r\n"):
        return windows_line_ends(path)
    interpreter = os.fsdecode(b"".join(line[2:].split()[:1]))
    if interpreter.startswith("/") and not os.path.exists(interpreter):
        return f"its first line names {interpreter}, and there is no such program."
    return None


def start(job: dict[str, Any], say: Callable[[str], object]) -> subprocess.Popen[bytes] | int:
    """Starts the command, with all its output in one pipe. If it cannot, it says why and returns an exit code."""
    folder = os.path.join(os.path.expanduser("~"), os.path.expanduser(job["cwd"] or "~"))
    environment = environment_of(job, os.environ)
    active = [environment.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in job["environment"]]
    for needed in filter(None, [folder, *active]):
        if not os.path.isdir(needed):
            say(f"there is no folder {needed}. A job has only the image, your home and the mounts.")
            return CANNOT_RUN
    # A shell's PWD keeps the links through which it came.
    if os.path.realpath(environment.get("PWD", "/")) != os.path.realpath(folder):
        environment.pop("PWD", None)
    environment.setdefault("PWD", folder)
    surroundings = {"folder": folder, "environment": environment, "umask": job.get("umask")}
    _keep(surroundings)
    with open(job.get("input", os.devnull), "rb") as given:
        streams = {"stdin": given, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return open_process({**job, **surroundings}, say, **streams)


def _keep(surroundings: dict[str, Any]) -> None:
    """Keeps them for `labpod exec`, in a file with no name that lasts as long as this process."""
    with suppress(OSError), open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "w") as file:
        json.dump(surroundings, file)
        file.flush()
        os.dup2(file.fileno(), SURROUNDINGS_DESCRIPTOR, inheritable=False)


def surroundings_kept_by(pid: int) -> dict[str, Any] | None:
    """Returns the folder, variables and umask with which that process started the job's command, if it did."""
    with suppress(OSError, ValueError), open(f"/proc/{pid}/fd/{SURROUNDINGS_DESCRIPTOR}") as file:
        return dict(json.load(file))
    return None


def open_process(
    job: dict[str, Any], say: Callable[[str], object], **how: Any
) -> subprocess.Popen[bytes] | int:
    """Starts the `command` in its surroundings, or says why not and returns an exit code. `how` is for Popen."""
    try:
        return _open(job, how)
    except OSError as error:
        program, folder = job["command"][0], job["folder"]
        if error.filename == folder:
            say(f"the folder {folder} cannot be entered: {error.strerror}.")
            return CANNOT_RUN
        path = shutil.which(program, path=job["environment"].get("PATH")) or os.path.join(folder, program)
        say(
            f"{job.get('program_shown', program)} cannot be run: {script_fault(path) or f'{error.strerror}.'}"
        )
        return NO_COMMAND if isinstance(error, FileNotFoundError) else CANNOT_RUN


def _open(job: dict[str, Any], how: dict[str, Any]) -> subprocess.Popen[bytes]:
    environment = job["environment"]

    def popen(command: list[str]) -> subprocess.Popen[bytes]:
        # An init that signals its whole group would give the command a second SIGTERM.
        return subprocess.Popen(command, cwd=job["folder"], env=environment, start_new_session=True, **how)

    if job.get("umask") is not None:
        os.umask(job["umask"])
    command, shell = job["command"], shutil.which("bash") or "/bin/sh"
    if task := environment.get("LABPOD_TASK_ID"):
        command = [_TASK_ID.sub(task, each) for each in command]
    if is_function(command[0], environment):
        return popen([shell, "-c", '"$0" "$@"', *command])
    try:
        return popen(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # A shell runs a script that has no #! line itself.
        return popen([shell, "-c", 'exec "$0" "$@"', *command])
