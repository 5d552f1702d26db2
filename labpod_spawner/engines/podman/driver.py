"""The GPU driver as a container needs it: its libraries and control nodes apart from its cards.

A CDI spec gives the first only together with a card. So we write a spec of our own, whose one device is all that
the admin's devices have in common.
"""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ...core.errors import Refused
from ...gpu import cdi
from ...gpu.nodes import Node
from ...store.files import locked_folder, write_durably

OWN_KIND = "labpod.local/driver"
# What a device may change in a container, and still enter a live one. Its hooks make links, and its groups open
# nodes that ours leave open to all.
_MOVABLE_EDITS = {"deviceNodes", "hooks", "additionalGids"}


def _own_name(kind: str) -> str:
    return hashlib.sha256(kind.encode()).hexdigest()[:12]


def own_spec_path(kind: str) -> Path:
    """Returns where our spec for the admin's of this kind is. Hubs share it, and a reboot removes it."""
    return cdi.SPEC_DIRS[-1] / f"labpod-driver-{_own_name(kind)}.json"


@dataclass(frozen=True)
class Driver:
    """What the admin's CDI specs say now. `edits` are each device's own."""

    spec: cdi.Spec
    edits: Mapping[str, Any]

    @classmethod
    def of(cls, kind: str, podman_version: tuple[int, ...]) -> "Driver":
        """Reads it, or raises Refused with why its devices cannot enter a live container."""
        specs = [each for each in cdi.read_specs(cdi.SPEC_DIRS) if each.kind == kind]
        if not (specs := [each for each in specs if not cdi.surely_too_new(each, podman_version)]):
            folders = " or ".join(map(str, cdi.SPEC_DIRS))
            raise Refused(f"No CDI spec in {folders} describes {kind} in a version that its Podman reads.")
        if any("/dev/dxg" in files for files in specs[-1].files.values()):
            raise Refused("WSL has one device node for all its cards.")
        if not specs[-1].common_edits.get("deviceNodes"):
            raise Refused(f"{specs[-1].path} has no control nodes, such as /dev/nvidiactl.")
        edits = {name: each for spec in specs for name, each in spec.edits.items()}
        if any(value for each in edits.values() for key, value in each.items() if key not in _MOVABLE_EDITS):
            raise Refused(f"In {specs[-1].path} a card is more than its device nodes.")
        return cls(specs[-1], edits)

    @property
    def libraries(self) -> list[str]:
        """The host's copies of libcuda. Their names change at each upgrade of the driver."""
        mounted = (each["hostPath"] for each in self.spec.common_edits.get("mounts") or ())
        return sorted({path for path in mounted if "/libcuda.so" in path})

    def control_nodes(self) -> list[Node]:
        """Returns the nodes that every CUDA program opens. Raises OSError if the spec is stale."""
        return _nodes(self.spec.common_edits)

    def nodes_of(self, uuids: Sequence[str]) -> list[Node]:
        """Returns these devices' nodes. Raises OSError if the spec is stale."""
        if missing := [uuid for uuid in uuids if not self.edits.get(uuid, {}).get("deviceNodes")]:
            raise OSError(f"No CDI spec has {self.spec.kind}={missing[0]}")
        return sorted({node for uuid in uuids for node in _nodes(self.edits[uuid])})

    def all_nodes(self) -> list[Node]:
        """Returns the nodes that a container may come to have."""
        found = self.control_nodes()
        for name in self.edits:
            with suppress(OSError):  # One card's loss must not cost the others.
                found += self.nodes_of([name])
        return found

    @property
    def cards(self) -> list[str]:
        """The UUIDs of the cards that are not split into slices."""
        return [name for name in self.edits if name.startswith("GPU-")]

    def host_paths(self) -> set[Path]:
        """Returns where the host has the nodes."""
        edits = (self.spec.common_edits, *self.edits.values())
        return {Path(_host_path(node)) for each in edits for node in each.get("deviceNodes") or ()}

    def links(self) -> Iterator[tuple[str, str]]:
        """Yields each link below /dev that a device's hook makes, such as those in dri/by-path, after its target."""
        for hook in (hook for each in self.edits.values() for hook in each.get("hooks") or ()):
            for flag, value in pairwise(hook.get("args") or ()):
                if flag == "--link" and (found := re.fullmatch(r"(.+)::/dev/(.+)", value)):
                    yield found[1], found[2]

    def write_own_spec(self) -> str:
        """Returns the CDI device that gives a container the driver and no card. Raises OSError if it cannot."""
        name, path = _own_name(self.spec.kind), own_spec_path(self.spec.kind)
        version = ".".join(map(str, self.spec.version))
        # Before version 0.5.0, a device's name had to begin with a letter.
        devices = [{"name": f"of-{name}", "containerEdits": self.spec.common_edits}]
        content = json.dumps({"cdiVersion": version, "kind": OWN_KIND, "devices": devices}).encode()
        if not (path.exists() and path.read_bytes() == content):
            with suppress(FileExistsError):
                path.parent.mkdir()
                path.parent.chmod(0o755)  # Every user's Podman reads it.
            with locked_folder(path.parent, fcntl.LOCK_EX):
                write_durably(path, content, 0o644)
        return f"{OWN_KIND}=of-{name}"


def _host_path(node: Any) -> str:
    return str(node.get("hostPath") or node["path"])


def _nodes(edits: Any) -> list[Node]:
    found = []
    for node in edits.get("deviceNodes") or ():
        if not node["path"].startswith("/dev/"):
            raise OSError(f"{node['path']} is not in /dev")
        # The host's numbers come first, since some change at a reboot.
        numbers = node.get("major"), node.get("minor", 0)
        if os.path.exists(_host_path(node)) or not numbers[0]:
            device = os.stat(_host_path(node)).st_rdev
            numbers = os.major(device), os.minor(device)
        found.append(Node(node["path"].removeprefix("/dev/"), *numbers))
    return found
