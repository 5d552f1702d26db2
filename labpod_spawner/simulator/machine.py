"""One simulated machine: a folder with the driver's libraries and their state, and a CDI spec for it."""

import ctypes
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from ..store.files import write_durably
from .build import CONTROL, CUDA, NVML, built_driver
from .hostfile import COMPUTE_MODES, Device
from .nodes import CONTROL_NODES, make_node

Fault = Literal["none", "fails", "hangs"]

# The newest that Podman 4.3 reads.
CDI_VERSION = "0.5.0"
# Every glibc loader searches one of these without a cache.
LIBRARY_DIRS = ("/usr/lib", "/usr/lib64")


class SimulatedMachine:
    """Controls the simulated driver in one folder. Making one on a folder that is in use joins that machine."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.resolve()
        folder.mkdir(parents=True, exist_ok=True)
        built = built_driver()
        if not all(_same(built / name, folder / name) for name in (NVML, CUDA, CONTROL)):
            # The state's layout belongs to the libraries' version.
            for name in ("state", NVML, CUDA, CONTROL):
                (folder / name).unlink(missing_ok=True)
            shutil.copytree(built, folder, dirs_exist_ok=True)
        self._control = ctypes.CDLL(str(folder / CONTROL), use_errno=True)
        self._call("sim_open", bytes(folder / "state"))
        for node in CONTROL_NODES:
            make_node(folder, node)

    @property
    def cdi_kind(self) -> str:
        """The CDI kind of its devices.

        Each machine has its own, so that it hides neither real cards nor another simulated machine's.
        """
        return f"labpod.test/sim-{hashlib.sha256(bytes(self.folder)).hexdigest()[:10]}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a process on the host finds the simulated driver and sees every device."""
        path = [str(self.folder), os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(filter(None, path))}

    def set_devices(self, devices: Sequence[Device]) -> None:
        """Replaces the machine's cards and slices. Processes keep their memory on a device that stays."""
        for device in devices:
            for node in device.nodes:
                make_node(self.folder, node)
            self._call(
                "sim_put_device",
                device.uuid.encode(),
                device.name.encode(),
                " ".join(device.nodes[-2:]).encode(),
                ctypes.c_uint64(device.memory_mb or 0),
                ctypes.c_uint64(device.reserved_mb),
                device.card and device.card.encode(),
                device.memory_of and device.memory_of.encode(),
                device.position,
                -1 if device.nvlink_group is None else device.nvlink_group,
                device.mig,
            )
            self._call(
                "sim_set_behaviour",
                device.uuid.encode(),
                ctypes.c_uint64(device.context_mb),
                COMPUTE_MODES[device.compute_mode],
                ctypes.c_uint64(device.wake_s),
                *device.compute_capability,
            )
        self._control.sim_keep_only(" ".join(device.uuid for device in devices).encode())

    def write_cdi_spec(self, devices: Sequence[Device], spec_dir: Path, *, rootless: bool = False) -> Path:
        """Writes the CDI spec for these devices, and returns its path. With no devices it writes no file.

        It has the shape of `nvidia-ctk cdi generate`'s. A spec that root writes has real device nodes, unless it is
        for a `rootless` Podman.
        """
        common = self._edits(CONTROL_NODES, rootless)
        common["env"] = ["NVIDIA_VISIBLE_DEVICES=void"]
        common["mounts"] = [
            *common.get("mounts", ()),
            *(_mount(self.folder / name, f"{to}/{name}") for name in (NVML, CUDA) for to in LIBRARY_DIRS),
            _mount(self.folder / "state", "/run/nvidia-sim/state", "rw"),
        ]
        named = _nodes_by_name(devices)
        spec = {
            "cdiVersion": CDI_VERSION,
            "kind": self.cdi_kind,
            "containerEdits": common,
            "devices": [
                {"name": name, "containerEdits": self._edits(named[name], rootless)} for name in named
            ],
        }
        path = spec_dir / f"{self.cdi_kind.replace('/', '-')}.json"
        spec_dir.mkdir(parents=True, exist_ok=True)
        if named:  # A spec with no device is invalid.
            write_durably(path, json.dumps(spec, indent=2).encode())
        return path

    def _edits(self, paths: Iterable[str], rootless: bool) -> dict[str, Any]:
        nodes = {path: make_node(self.folder, path) for path in paths}
        # Rootless Podman can make no node, and has no device rules that a mount would get past.
        if rootless or not all(node.is_char_device() for node in nodes.values()):
            return {"mounts": [_mount(node, path, "rw") for path, node in nodes.items()]}
        return {"deviceNodes": [{"path": path, "hostPath": str(node)} for path, node in nodes.items()]}

    def set_fault(self, fault: Fault) -> None:
        """Makes the driver fail, hang, or work again."""
        self._control.sim_set_fault(get_args(Fault).index(fault))

    def lose(self, uuid: str) -> None:
        """Makes the card fall off the bus, until `set_devices` brings it back."""
        self._call("sim_lose", uuid.encode())

    def raise_xid(self, uuid: str, code: int) -> None:
        """Makes the driver report a fault with this Xid code on the card."""
        self._call("sim_raise_xid", uuid.encode(), code)

    def _call(self, name: str, *arguments: Any) -> None:
        function = self._control[name]
        function.restype = ctypes.c_bool
        if not function(*arguments):
            raise OSError(ctypes.get_errno(), f"{name} failed on the simulated machine in {self.folder}")


def _nodes_by_name(devices: Sequence[Device]) -> dict[str, tuple[str, ...]]:
    """Names each device by its index and its UUID, and all as `all`. A card in MIG mode has only its slices' names."""
    prefixes = {card.uuid: f"{card.position}:" for card in devices}
    named = {
        name: device.nodes
        for device in devices
        if not device.mig
        for name in (f"{prefixes.get(device.card or '', '')}{device.position}", device.uuid)
    }
    every_node = tuple(dict.fromkeys(node for nodes in named.values() for node in nodes))
    return {**named, "all": every_node} if named else {}


def _same(first: Path, second: Path) -> bool:
    return second.exists() and first.read_bytes() == second.read_bytes()


def _mount(source: Path, target: str, access: str = "ro") -> dict[str, Any]:
    return {"hostPath": str(source), "containerPath": target, "options": [access, "nosuid", "bind"]}
