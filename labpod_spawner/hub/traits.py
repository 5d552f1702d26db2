"""Settings that are read like user options, and whose errors name the setting and what it allows."""

import math
import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, TypeVar

from traitlets import TraitError, TraitType
from traitlets.config import Config

from ..core import typed
from ..core.paths import USERNAME, fixed_part
from ..core.wording.figures import MB, listed, quoted, suggestion

T = TypeVar("T")


class Setting(TraitType[T, Any]):
    """`read` returns the clean value, or raises ValueError with what it allows."""

    def __init__(self, read: Callable[[Any], T], default: Any, *, help: str) -> None:
        super().__init__(default, help=help, allow_none=default is None)
        self.tag(config=True)
        self.read = read

    def validate(self, obj: Any, value: Any) -> T:
        try:
            return self.read(value)
        except ValueError as allowed:
            setting = f"c.{type(obj).__name__}.{self.name}"
            raise TraitError(f"{setting} cannot be {quoted(value)}. It must be {allowed}.") from None


def optional(read: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else read(value)


def list_of(read: Callable[[Any], T], *, may_be_empty: bool = True) -> Callable[[Any], list[T]]:
    """One value, or text with commas, counts as a list too."""

    def read_list(value: Any) -> list[T]:
        if isinstance(value, str):
            value = [part for part in value.split(",") if part.strip()]
        elif not isinstance(value, list | tuple | set | frozenset):
            value = [value]
        try:
            values = list(dict.fromkeys(map(read, value)))
        except ValueError as allowed:
            raise ValueError(f"a list in which each is {allowed}") from None
        if not values and not may_be_empty:
            raise ValueError("a list of at least one")
        return values

    return read_list


def matching(pattern: str, allowed: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if isinstance(value, str) and len(value) <= typed.MAX_LENGTH and re.fullmatch(pattern, value.strip()):
            return value.strip()
        raise ValueError(allowed)

    return read


image_name = matching(r"[A-Za-z0-9][\w.:/@-]*", "an image's name, such as localhost/lab-pytorch:latest")


def host_path(value: Any) -> str:
    """Absolute, so that it means the same to the Hub, the service and Podman."""
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("a path")
    return os.path.realpath(os.path.expanduser(str(value).strip()))


def path_for_users(value: Any) -> str:
    """A host's path, which may have {username} in it."""
    path = host_path(value)
    if not os.path.exists(path):
        _check_placeholders(path)
    return path


def _check_placeholders(path: str) -> None:
    if other := re.search(r"\{\w+\}", path.replace(USERNAME, "")):
        raise ValueError(f"a path in which only {USERNAME} is filled in, and not {other[0]}")


def container_path(value: Any) -> str:
    path = PurePosixPath(str(value).strip())
    _check_placeholders(str(path))
    if not path.is_absolute() or len(path.parts) < 2 or ".." in path.parts:
        raise ValueError("an absolute path below /, such as /data")
    return str(path)


def mounts(value: Any) -> dict[str, str]:
    allowed = "a dict from a host folder to an absolute path in the container, such as {'/srv/data': '/data'}"
    if not isinstance(value, Mapping):
        raise ValueError(allowed)
    try:
        found = {path_for_users(source): container_path(target) for source, target in value.items()}
    except ValueError as error:
        raise ValueError(f"{allowed}, with {error}" if USERNAME in str(error) else allowed) from None
    for source in map(fixed_part, found):
        if not os.path.exists(source):
            raise ValueError(f"a dict of folders that exist, and {source} does not")
    return found


def team_mounts(value: Any) -> dict[str, dict[str, str]]:
    if not isinstance(value, Mapping) or not all(isinstance(each, Mapping) for each in value.values()):
        raise ValueError(
            "a dict from a Hub group to its folders, such as {'vision': {'/srv/vision': '/team'}}"
        )
    teams = {str(group): mounts(folders) for group, folders in value.items()}
    for source in (source for folders in teams.values() for source in folders if USERNAME not in source):
        if os.stat(source).st_mode & stat.S_IRWXG != stat.S_IRWXG:
            raise ValueError(f"a dict of folders that their group can write: run `chmod 2775 {source}`")
    return teams


def or_function(read: Callable[[Any], T]) -> Callable[[Any], Any]:
    """The setting may also be a function of the spawner."""
    return lambda value: value if callable(value) else read(value)


def grace_seconds(value: Any) -> int:
    with suppress(ValueError):
        seconds = 0 if str(value).strip() == "0" else math.ceil(typed.seconds(value))
        if seconds <= 3600:
            return seconds
    raise ValueError("a time from 0 s to 1 hour, such as 30 or '2 min'")


def size_in_bytes(least_mb: int, example: str) -> Callable[[Any], int]:
    """As in JupyterHub, a bare number is bytes."""

    def read(value: Any) -> int:
        with suppress(ValueError):
            bare = not isinstance(value, str) or typed.text(value).isdecimal()
            amount = (
                int(typed.number(value, 0)) if bare else typed.megabytes(_without_kilobytes(value), 1) * MB
            )
            if amount >= least_mb * MB:
                return amount
        raise ValueError(f"a size of at least {least_mb}M, such as '{example}' (a bare number is bytes)")

    return read


memory_bytes = size_in_bytes(least_mb=64, example="32G")
quota_bytes = size_in_bytes(least_mb=16, example="200G")


def _without_kilobytes(value: str) -> str:
    kilobytes = re.fullmatch(r"(\d+) ?ki?b?", typed.text(value).lower())
    return f"{int(kilobytes[1]) // 1024}M" if kilobytes else value


def check_names(config: Config, owners: Mapping[str, Any], advice: Mapping[str, str]) -> None:
    """Refuses a misspelt setting, of which traitlets only warns. A cap that is ignored is worse than a Hub that stops.

    `owners` has each section's class, and `advice` says what to do instead of some others.
    """
    known = {section: owner.class_trait_names(config=True) for section, owner in owners.items()}
    for section in config:
        meant = next((name for name in known if name.lower() == section.lower()), None)
        if meant not in (None, section):
            raise TraitError(f"There is no c.{section}. Did you mean c.{meant}?")
    problems = []
    for section, names in known.items():
        for name in config.get(section, {}):
            if name in names or isinstance(config[section][name], Config):
                continue
            home = next((f" It belongs to c.{other}." for other in known if name in known[other]), None)
            choices = f" The settings are {listed(sorted(names))}." if len(names) < 30 else ""
            instead = f" {advice[name]}" if section != "LabPod" and name in advice else None
            hint = home or instead or suggestion(name, names) or choices
            problems.append(f"c.{section} has no setting {name}.{hint}")
    if problems:
        raise TraitError(" ".join(problems))
