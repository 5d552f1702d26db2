"""Gives probes a /dev of their own, like a container's, in which the card's node comes and goes. It needs root."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

import pynvml

from ...gpu.nodes import DevFolder, Node

T = TypeVar("T")

BASIC_NODES = ("null", "zero", "full", "random", "urandom")
CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
_CLONE_NEWNS, _MS_REC_PRIVATE = 0x20000, 0x44000
_PR_CAPBSET_DROP, _CAP_MKNOD = 24, 27


class OwnDev:
    """A new tmpfs at /dev, for the processes that `inside` starts. Raises OSError if this machine allows none.

    A mount namespace can belong to one thread. So the rest of the machine sees no change, and it ends with `cleanup`.
    """

    def __init__(self, card: str, cleanup: ExitStack) -> None:
        minor = pynvml.nvmlDeviceGetMinorNumber(pynvml.nvmlDeviceGetHandleByUUID(card))
        self._card, self._control = _node(f"nvidia{minor}"), [*map(_node, CONTROL_NODES)]
        basic = [*map(_node, BASIC_NODES)]
        self._thread = cleanup.enter_context(ThreadPoolExecutor(1))
        cleanup.callback(os.close, folder := self.inside(_mount_dev))
        self.folder = DevFolder(folder)
        self.folder.add(basic)
        self._free_files = self.folder.free_files()
        self.restore_control_nodes()

    def inside(self, start: Callable[[], T]) -> T:
        """Calls this where it, and any process that it starts, has the new /dev."""
        return self._thread.submit(start).result()

    def add_card(self) -> None:
        """Makes the card's node."""
        self.folder.add([self._card])

    def remove_all(self) -> None:
        """Removes the card's node and the control nodes, as a release does."""
        self.folder.remove([self._card, *self._control])

    def is_clear(self) -> bool:
        """Tells whether every removed node has lost its last reference. A release rests on this count."""
        return self.folder.free_files() >= self._free_files

    def restore_control_nodes(self) -> None:
        """Leaves it as a workspace with no GPU has it."""
        self.folder.add(self._control)


def _node(name: str) -> Node:
    number = os.stat(f"/dev/{name}").st_rdev
    return Node(name, os.major(number), os.minor(number))


def _mount_dev() -> int:
    """Moves this thread to a mount namespace with an empty /dev, and returns a descriptor of that."""
    libc = ctypes.CDLL(None, use_errno=True)

    def call(name: str, *arguments: object) -> None:
        if libc[name](*arguments) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)

    call("unshare", _CLONE_NEWNS)
    call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC_PRIVATE), None)
    call("mount", b"tmpfs", b"/dev", b"tmpfs", ctypes.c_ulong(0), b"mode=755")
    os.mkdir("/dev/shm")
    call("mount", b"tmpfs", b"/dev/shm", b"tmpfs", ctypes.c_ulong(0), None)
    # NVIDIA's libraries make any node that they miss, if they may. In a workspace they may not.
    call("prctl", _PR_CAPBSET_DROP, ctypes.c_ulong(_CAP_MKNOD))
    return os.open("/dev", os.O_RDONLY | os.O_DIRECTORY)
