"""The part of a job that only its own container may see, and the limits on it."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..errors import Refused
from ..wording.figures import quoted

# Together they fit in a Kubernetes Secret, which holds 1 MB.
MAX_COMMAND_BYTES = 16 * 1024
MAX_VARIABLES_BYTES = 256 * 1024
MAX_INPUT_BYTES = 512 * 1024
MAX_CODE_BYTES = 64 * 1024
KEYS = ("command", "environment", "umask", "stdin_base64", "code")

_THE_HUBS_OWN = re.compile(r"JUPYTERHUB_\w+|JPY_API_TOKEN|LABPOD_\w+|NVIDIA_VISIBLE_DEVICES")
# Of the halves of characters that JSON can hold, U+DC80 to U+DCFF stand for bytes that are not UTF-8, as in Python.
_NOT_FOR_A_PROGRAM = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")

# None unsets a variable. A list has the entries of a search path, where None stands for the container's own.
Variables = dict[str, str | list[str | None] | None]


@dataclass(frozen=True, repr=False)
class JobPrivate:
    """A job's command with its secrets, its variables, its umask, its input, and the checksums of its code."""

    command: tuple[str, ...]
    environment: Variables = field(default_factory=dict)
    umask: int | None = None
    stdin: bytes = b""
    code: dict[str, Any] | None = None

    def to_body(self) -> dict[str, Any]:
        """Returns what `parse_private` reads as this, but for `code`, which is true of one sending alone."""
        return {
            "command": list(self.command),
            "environment": self.environment,
            "umask": None if self.umask is None else f"{self.umask:03o}",
            "stdin_base64": base64.b64encode(self.stdin).decode(),
        }


def as_stored(value: object) -> bytes:
    """Returns JSON in which each byte of a text is itself."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogateescape")


def parse_private(given: Mapping[str, Any]) -> JobPrivate:
    """Returns that part of a submission, or raises Refused. No refusal repeats a value, which may be a secret."""
    return JobPrivate(
        _command(given.get("command")),
        _environment(given.get("environment", {})),
        _umask(given.get("umask")),
        _stdin(given.get("stdin_base64", "")),
        _code(given.get("code")),
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not _NOT_FOR_A_PROGRAM.search(value)


def _require_at_most(what: str, size_bytes: int, most_bytes: int, instead: str) -> None:
    if size_bytes > most_bytes:
        size_kb = -(-size_bytes // 1024)
        raise Refused(f"A job's {what} may have {most_bytes // 1024} KB, not {size_kb:,} KB. {instead}")


def _command(given: object) -> tuple[str, ...]:
    if not (isinstance(given, list) and given and given[0] and all(map(_is_text, given))):
        raise Refused('A job needs a command, as a list of text arguments, such as ["python", "train.py"].')
    _require_at_most("command", len(as_stored(given)), MAX_COMMAND_BYTES, "Put a long command in a script.")
    return tuple(given)


def _environment(given: object) -> Variables:
    if not isinstance(given, dict):
        raise Refused('environment must be an object, such as {"SEED": "7"}.')
    for name, value in given.items():
        if not (name and _is_text(name)) or "=" in name:
            raise Refused(
                f"A variable's name cannot be empty, or have = or NUL: {quoted(name.partition('=')[0])}."
            )
        if _THE_HUBS_OWN.fullmatch(name):
            raise Refused(
                f"environment may hold only your own variables, and {quoted(name)} is the hub's to set."
            )
        if not all(
            each is None or _is_text(each) for each in (value if isinstance(value, list) else [value])
        ):
            raise Refused(f"The variable {quoted(name)} must be text with no NUL, or null to unset it.")
    if (size_bytes := len(as_stored(given))) > MAX_VARIABLES_BYTES:
        largest = max(given, key=lambda name: len(str(given[name])))
        hint = f"The largest is {quoted(largest)}: unset it, or put it in a file."
        _require_at_most("variables", size_bytes, MAX_VARIABLES_BYTES, hint)
    return given


def _umask(given: object) -> int | None:
    if given is None:
        return None
    if isinstance(given, str) and re.fullmatch(r"0?[0-7]{1,3}", given.strip()):
        return int(given, 8)
    raise Refused(f'umask cannot be {quoted(given)}. It must be text, as a shell prints it, such as "027".')


def _stdin(given: object) -> bytes:
    content = None
    with suppress(ValueError):
        content = base64.b64decode("".join(given.split()), validate=True) if isinstance(given, str) else None
    if content is None:
        raise Refused("stdin_base64 must be the job's input, in Base64.")
    _require_at_most("input", len(content), MAX_INPUT_BYTES, "Have the job read it from a file in your home.")
    return content


def _code(given: object) -> dict[str, Any] | None:
    if given is None:
        return None
    kinds = {"root": str, "checksums": dict, "is_whole": bool}
    if not (
        isinstance(given, dict)
        and {key: type(value) for key, value in given.items()} == kinds
        and all(map(_is_text, [given["root"], *given["checksums"]]))
        and all(isinstance(each, int | None) for each in given["checksums"].values())
    ):
        raise Refused("code has the checksums that `labpod run` takes of a project. Leave it out.")
    _require_at_most("checksums", len(as_stored(given)), MAX_CODE_BYTES, "Leave them out.")
    return given
