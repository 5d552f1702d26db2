"""The CDI specs through which Podman finds the cards."""

import json
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from ..core.typed import version_numbers

# A device in a later folder takes the place of its namesake in an earlier one.
SPEC_DIRS = (Path("/etc/cdi"), Path("/var/run/cdi"))
USUAL_SPEC = SPEC_DIRS[0] / "nvidia.yaml"
# The toolkit's nvidia-cdi-refresh writes this at a boot and at a driver's upgrade, and at no other time.
REMOVE_TOOLKITS_SPEC = f"rm -f {SPEC_DIRS[1] / USUAL_SPEC.name}"
# The newest CDI version that Podman reads, up to each of its releases: `CurrentVersion` in its vendored specs-go.
_NEWEST_READ = {(4, 6): (0, 5, 0), (5, 0): (0, 6, 0), (5, 1): (0, 7, 0), (5, 4): (0, 8, 0), (5, 8): (1, 0, 0)}
# Toolkit 1.19 may write version 0.7.0 without this. As a variable it does not trouble older ones.
_OLDER_FORMAT = "NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS=no-additional-gids-for-device-nodes"
MAX_SPEC_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Spec:
    """One CDI spec file.

    `files` has, for each device, the host's files that it needs. `edits` are what each device changes in a container,
    and `common_edits` come with any of them. A spec with a `problem` has nothing else.
    """

    path: Path
    kind: str = ""
    version: tuple[int, ...] = ()
    files: dict[str, frozenset[str]] = field(default_factory=dict)
    problem: str | None = None
    written_at: float = 0
    edits: dict[str, Any] = field(default_factory=dict)
    common_edits: Any = None


def write_command(path: Path) -> str:
    """Returns the command, for root, that writes a spec which every Podman from 4.3 reads."""
    return f"env {_OLDER_FORMAT} nvidia-ctk cdi generate --output={shlex.quote(str(path))}"


def generate_command(path: Path = USUAL_SPEC) -> str:
    """Returns the commands that write a spec again, and leave no older one to outrank it."""
    outranked = path.parent == USUAL_SPEC.parent
    return f"sudo {write_command(path)}" + f" && sudo {REMOVE_TOOLKITS_SPEC}" * outranked


def surely_too_new(spec: Spec, podman_version: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns the newest CDI version that this Podman reads if the spec is past it, and otherwise None.

    For a Podman whose limit we do not know, a real start is the test.
    """
    for up_to, newest in _NEWEST_READ.items():
        if podman_version[:2] <= up_to:
            return newest if spec.version > newest else None
    return None


def read_specs(folders: Iterable[Path]) -> list[Spec]:
    """Returns the specs in these folders in Podman's order, the lowest priority first."""
    return [
        _read(path)
        for folder in dict.fromkeys(folder.resolve() for folder in folders)
        for path in sorted(folder.glob("*"))
        if path.suffix in (".json", ".yaml")
    ]


def _read(path: Path) -> Spec:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            return Spec(path, problem=f"it is over {MAX_SPEC_BYTES // 2**20} MB")
        return _parsed(path, path.read_text(), path.stat().st_mtime)
    except (OSError, ValueError) as error:
        return Spec(path, problem=str(error))


@lru_cache(32)
def _parsed(path: Path, text: str, written_at: float) -> Spec:
    """Every start reads the specs, and YAML is slow."""
    try:
        content = json.loads(text) if text.lstrip().startswith("{") else yaml.safe_load(text)
        common = set(_host_files(content))
        files = {str(each["name"]): frozenset({*common, *_host_files(each)}) for each in content["devices"]}
        version = version_numbers(str(content["cdiVersion"]))
        edits = {str(each["name"]): each.get("containerEdits") or {} for each in content["devices"]}
        common_edits = content.get("containerEdits") or {}
        return Spec(path, content["kind"], version, files, None, written_at, edits, common_edits)
    except (ValueError, yaml.YAMLError) as error:
        return Spec(path, problem=str(error).splitlines()[0])
    except (KeyError, TypeError, AttributeError):
        return Spec(path, problem="it lacks a cdiVersion, a kind or devices")


def _host_files(owner: Any) -> Iterator[str]:
    edits = owner.get("containerEdits") or {}
    yield from (node.get("hostPath") or node["path"] for node in edits.get("deviceNodes") or ())
    yield from (hook["path"] for hook in edits.get("hooks") or ())
    yield from (mount["hostPath"] for mount in edits.get("mounts") or () if mount["hostPath"].startswith("/"))
