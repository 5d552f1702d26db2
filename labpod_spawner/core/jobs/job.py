"""What a job's owner asks for, and the limits on it. Every submission is parsed here."""

import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from .. import typed
from ..errors import Refused
from ..limits.policy import Policy
from ..requests.request import parse_request
from ..requests.take import parse_time_limit
from ..wording.figures import listed, quoted, suggestion
from ..wording.reasons import Reason
from . import private as job_private
from .masking import masked
from .private import JobPrivate, parse_private
from .snapshot import CodeSnapshot, parse_snapshot
from .sweep import as_job_id, clean_array, sweep_of

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]

KEPT_DAYS = 14
# Of one user's ended jobs, only the latest are kept: so many, with so much in variables and input, and so many tasks.
MOST_ENDED = 1000
MOST_ENDED_BYTES = 64 * 2**20
MOST_ENDED_TASKS = 20_000
# Nothing else would keep a sweep with no GPU from starting all at once.
MOST_CPU_JOBS = 4
MAX_OUTPUT_BYTES = 64 * 1024
MAX_TASK_OUTPUT_BYTES = 16 * 1024
MAX_NAME = 80
MOST_CONDITIONS = 1000
MOST_REQUEUES = 500
_CANCELS = ("cancelled", "cancelled_earlier", "owner_deleted", "owner_blocked", "needed_job")
# The ends that are no fault of the job's own. `requeue` tries it again after these, and after no other.
_SETBACKS = {"gave_way", "time_limit", "reservation", "card_lost", "machine_restarted", "stopped_outside"}
_SETBACKS |= {"container_stopped", "container_removed", "container_gone", "pod_deleted", "pod_ended"}
_KEYS = ["command", "options", "cwd", "time_limit", "name", "after", "after_any", "array", "requeue"]
_KEYS += ["preemptible", "snapshot", *job_private.KEYS[1:]]


@dataclass(frozen=True)
class JobRequest:
    """One command to run. `server` is the workspace whose surroundings it gets. With no `cwd` it runs in the home.

    `command` and `name` are safe to show. What runs is in `private`, which a stored request lacks.
    """

    command: tuple[str, ...]
    options: dict[str, Any]
    time_limit_s: float
    name: str
    cwd: str | None = None
    server: str = ""
    private: JobPrivate | None = None
    # The ids of the jobs that must succeed first, and of those that must only end.
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    array: str | None = None
    requeue: int = 0
    snapshot: CodeSnapshot | None = None
    preemptible: bool = False

    @property
    def indices(self) -> tuple[int, ...]:
        """The indices of a sweep's tasks."""
        return sweep_of(self.array).indices if self.array else ()

    @property
    def command_line(self) -> str:
        """The command as one would type it."""
        return shlex.join(self.command)

    def to_body(self) -> dict[str, Any]:
        """Returns what `parse_job` reads as this request, which must have its private part."""
        assert self.private
        body: dict[str, Any] = {
            "options": self.options,
            "cwd": self.cwd,
            "name": self.name,
            "time_limit": self.time_limit_s,
        }
        body |= {
            "after": self.after,
            "after_any": self.after_any,
            "array": self.array,
            "requeue": self.requeue,
            "preemptible": self.preemptible,
        }
        body["snapshot"] = self.snapshot and asdict(self.snapshot)
        return {**body, **self.private.to_body()}


def state_after(exit_code: int | None, reason: Reason | None) -> JobState:
    """Returns the state in which a job ends. One that was told to stop never exits with 0."""
    if exit_code == 0:
        return "succeeded"
    return "cancelled" if reason and reason.code in _CANCELS else "failed"


def may_be_tried_again(reason: Reason | None) -> bool:
    """Tells whether an attempt that ended for this reason may be followed by another."""
    return reason is not None and (reason.code in _SETBACKS or "with_its_container" in reason.figures)


def gave_way(reason: Reason | None) -> bool:
    """Tells whether a preemptible job was stopped for someone else. That uses up no attempt."""
    return reason is not None and reason.code == "gave_way"


def no_such_job(typed_id: str, user: str) -> str:
    """Returns the answer for an id that is not one of this user's jobs."""
    return (
        f"There is no job {quoted(typed_id)} of {user}'s. One that has ended is kept for {KEPT_DAYS} days, "
        f"if it is among its owner's latest {MOST_ENDED:,}."
    )


def parse_job(body: Mapping[str, Any], policy: Policy, server: str = "") -> JobRequest:
    """Returns the job in a submission, or raises Refused naming what is wrong."""
    for key in body.keys() - set(_KEYS):
        raise Refused(f"A job has no {quoted(key)}.{suggestion(key, _KEYS)} It takes {listed(_KEYS)}.")
    given = {key: value for key, value in body.items() if value is not None and value != ""}
    private = parse_private(given)
    if not isinstance(options := given.get("options", {}), dict):
        raise Refused('options must be an object, such as {"size": "heavy"}.')
    if not _is_text(cwd := given.get("cwd", "")):
        raise Refused(f"cwd cannot be {quoted(cwd)}. It must be a folder's path, in UTF-8.")
    if not isinstance(name := given.get("name", ""), str) or len(name) > MAX_NAME:
        raise Refused(f"A job's name must be text of at most {MAX_NAME} characters.")
    command, name = _shown(private, name)
    limit, most_s = given.get("time_limit"), policy.max_job_time
    time_limit_s = most_s if limit is None else parse_time_limit(limit, most_s)
    options = parse_request(options).at_once.to_options()  # A job needs its GPU for as long as it runs.
    return JobRequest(
        command,
        options,
        time_limit_s,
        name,
        cwd or None,
        server=server,
        private=private,
        after=_ids("after", given.get("after", [])),
        after_any=_ids("after_any", given.get("after_any", [])),
        array=clean_array(given["array"]) if "array" in given else None,
        requeue=_requeue(given.get("requeue", 0)),
        snapshot=parse_snapshot(given.get("snapshot")),
        preemptible=_preemptible(given.get("preemptible", False)),
    )


def _ids(key: str, given: object) -> tuple[str, ...]:
    """Reads a list of ids. One entry may have several, with commas, spaces or Slurm's colons between them."""
    entries = given if isinstance(given, list | tuple) else [given]
    names = [
        name
        for each in entries[: MOST_CONDITIONS + 1]
        for name in re.split(r"[,: ]+", str(each).strip(", \n"))
    ]
    if len(names) > MOST_CONDITIONS:
        raise Refused(
            f"A job may wait for {MOST_CONDITIONS:,} others. A sweep's id stands for all of its tasks."
        )
    for name in (each for each in names if not as_job_id(each)):
        raise Refused(f"{key} takes the ids of jobs, such as 12 or 12_3, and {quoted(name)} is none.")
    return tuple(dict.fromkeys(filter(None, map(as_job_id, names))))


def _requeue(given: object) -> int:
    with suppress(ValueError):
        if (count := typed.whole_number(given, 0)) <= MOST_REQUEUES:
            return count
    raise Refused(
        f"requeue cannot be {quoted(given)}. It is how often a job may wait again: 0 to {MOST_REQUEUES}."
    )


def _preemptible(given: object) -> bool:
    try:
        return typed.flag(given)
    except ValueError as allowed:
        raise Refused(f"preemptible cannot be {quoted(given)}. It must be {allowed}.") from None


def _is_text(value: object) -> bool:
    """Tells whether the value can be a path and be stored. JSON can hold a NUL, and half of a character."""
    return isinstance(value, str) and not any(each == "\0" or "\ud800" <= each <= "\udfff" for each in value)


def _shown(private: JobPrivate, own_name: str) -> tuple[tuple[str, ...], str]:
    """Returns the command and the name, as anyone may see them. A secret of the command's is masked in both."""
    *arguments, _, name = masked([*private.command, "", typed.text(own_name)], private.environment)
    command = tuple(each.encode(errors="surrogateescape").decode(errors="replace") for each in arguments)
    return command, name[:MAX_NAME] or _name_for(command)


def _name_for(command: Sequence[str]) -> str:
    line = " ".join([posixpath.basename(command[0]), *command[1:]])
    return typed.text(line if len(line) <= MAX_NAME else line[: MAX_NAME - 3] + "...")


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
