"""What a job's owner asks for, and the limits on it. Every submission is parsed here."""

import posixpath
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from . import typed
from .errors import Refused
from .policy import Policy
from .request import parse_request
from .wording import duration, listed, quoted, suggestion

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]

# A job has a row among the workspaces, as the server job/ID. No server of the Hub's has a slash in its name.
SERVER_PREFIX = "job/"
KEPT_DAYS = 14
# Nothing else would keep a sweep with no GPU from starting all at once.
MOST_CPU_JOBS = 4
MAX_OUTPUT_BYTES = 64 * 1024
MAX_NAME = 80
# These say which conda or virtual environment is active. Any other variable could hold a secret.
KEPT_VARIABLES = (
    "PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
)
_KEYS = ("command", "options", "cwd", "time_limit", "name", "environment")


@dataclass(frozen=True)
class JobRequest:
    """One command to run. `server` is the workspace whose surroundings it gets. With no `cwd` it runs in the home."""

    command: tuple[str, ...]
    options: dict[str, Any]
    time_limit_s: float
    name: str
    cwd: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    server: str = ""

    @property
    def command_line(self) -> str:
        """The command as one would type it."""
        return shlex.join(self.command)

    def to_body(self) -> dict[str, Any]:
        """Returns what `parse_job` reads as this request."""
        given = {key: value for key, value in vars(self).items() if key in _KEYS}
        return {**given, "command": list(self.command), "time_limit": self.time_limit_s}


def job_id_of(server: str | None) -> int | None:
    """Returns the id of the job that a workspace's row stands for, or None for a real workspace."""
    number = server.removeprefix(SERVER_PREFIX) if server and server.startswith(SERVER_PREFIX) else ""
    return int(number) if number.isascii() and number.isdecimal() and len(number) < 18 else None


def parse_job(body: Mapping[str, Any], policy: Policy, server: str = "") -> JobRequest:
    """Returns the job in a submission, or raises Refused naming what is wrong."""
    for key in body.keys() - set(_KEYS):
        raise Refused(f"A job has no {quoted(key)}.{suggestion(key, _KEYS)} It takes {listed(_KEYS)}.")
    given = {key: value for key, value in body.items() if value is not None and value != ""}
    command = given.get("command")
    if not (isinstance(command, list) and command and command[0] and all(map(_is_text, command))):
        raise Refused('A job needs a command, as a list of text arguments, such as ["python", "train.py"].')
    if not isinstance(options := given.get("options", {}), dict):
        raise Refused('options must be an object, such as {"size": "heavy"}.')
    if not _is_text(cwd := given.get("cwd", "")):
        raise Refused(f"cwd cannot be {quoted(cwd)}. It must be a folder's path.")
    return JobRequest(
        tuple(command),
        parse_request(options).to_options(),
        _time_limit_s(given.get("time_limit"), policy.max_job_time),
        _name(given.get("name", ""), command),
        cwd or None,
        _environment(given.get("environment", {})),
        server,
    )


def _is_text(value: object) -> bool:
    """Tells whether a program could be given the value. JSON can hold a NUL, and half of a character."""
    return isinstance(value, str) and not any(each == "\0" or "\ud800" <= each <= "\udfff" for each in value)


def _time_limit_s(value: object, most_s: float) -> float:
    try:
        limit_s = most_s if value is None else typed.seconds(value)
    except ValueError as allowed:
        raise Refused(f"The time limit cannot be {quoted(value)}. It must be {allowed}.") from None
    if limit_s > most_s:
        raise Refused(f"The time limit cannot be {quoted(value)}. The longest allowed is {duration(most_s)}.")
    return limit_s


def _name(value: object, command: list[str]) -> str:
    if not isinstance(value, str) or len(value) > MAX_NAME:
        raise Refused(f"name cannot be {quoted(value)}. It must be text of at most {MAX_NAME} characters.")
    line = " ".join([posixpath.basename(command[0]), *command[1:]])
    return typed.text(value) or typed.text(line if len(line) <= MAX_NAME else line[: MAX_NAME - 3] + "...")


def _environment(given: object) -> dict[str, str]:
    if isinstance(given, dict) and given.keys() <= set(KEPT_VARIABLES) and all(map(_is_text, given.values())):
        return given
    raise Refused(
        f"environment may hold only {listed(KEPT_VARIABLES)}, as text. "
        "For another variable, begin the command with env NAME=VALUE."
    )


def check_folder(cwd: str | None, home: str | None, mounts: Collection[str]) -> None:
    """Raises Refused unless the folder is one that a job's container has too.

    A relative path, or one that begins with ~, is in the home. `home` is None where only the image knows it.
    """
    path = posixpath.normpath(posixpath.join(home or "", (cwd or "").removeprefix("~/")))
    known = [home, *mounts] if home else list(mounts)
    if path.startswith("/"):
        is_inside = any(f"{path}/".startswith(each.rstrip("/") + "/") for each in known)
    else:
        is_inside = not f"{path}/".startswith("../")
    if not is_inside:
        raise Refused(
            f"A job cannot run in {quoted(cwd)}, because it gets a container of its own. "
            f"Run it from a folder in {listed(known) if known else 'your home'}."
        )
