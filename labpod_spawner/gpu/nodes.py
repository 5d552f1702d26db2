"""Device nodes in a /dev that is a tmpfs, and the processes that have them. It needs only the standard library.

tmpfs counts a file until its last reference of any kind has gone: a descriptor, a mapping, a bind mount, or a
descriptor in flight. So the count of its files proves that a node which we removed is out of reach.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

# Nothing runs as this user, so not even an image's root can change its files.
OWNER = 2**31 - 2
NEW = ".labpod-new"
_DELETED = " (deleted)"


class Node(NamedTuple):
    """A character device, by its path below /dev."""

    path: str
    major: int
    minor: int


class DevFolder:
    """An open /dev. Methods raise OSError."""

    def __init__(self, folder: int) -> None:
        self._folder = folder
        self.device = os.fstat(folder).st_dev

    def has(self, node: Node) -> bool:
        """Tells whether the node is there to be opened."""
        with suppress(FileNotFoundError):
            return bool(stat.S_IMODE(os.lstat(node.path, dir_fd=self._folder).st_mode))
        return False

    def add(self, nodes: Iterable[Node]) -> None:
        """Makes those of these nodes that are not there, each in one step."""
        for node in nodes:
            if not self.has(node):
                with self._putting(node.path, 0o666):
                    os.mknod(NEW, stat.S_IFCHR, os.makedev(node.major, node.minor), dir_fd=self._folder)

    @contextmanager
    def _putting(self, path: str, mode: int) -> Iterator[None]:
        """Moves the file that the block makes to its place."""
        self._discard(NEW)
        yield
        os.chown(NEW, OWNER, -1, dir_fd=self._folder)
        os.chmod(NEW, mode, dir_fd=self._folder)
        os.rename(NEW, path, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def remove(self, nodes: Iterable[Node]) -> None:
        """Removes these nodes, so that not even a bind mount or an O_PATH descriptor of one can be opened."""
        for path in (NEW, *(node.path for node in nodes)):
            self._discard(path)

    def _discard(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.chown(path, OWNER, -1, dir_fd=self._folder)
            os.chmod(path, 0, dir_fd=self._folder)
            os.unlink(path, dir_fd=self._folder)

    def free_files(self) -> int:
        """Returns how many more files it has room for."""
        return os.fstatvfs(self._folder).f_ffree


def has_mapped(pid: int, name: str) -> bool:
    """Tells whether the process has loaded a file with this in its path."""
    return name in _read(f"/proc/{pid}/maps")


def open_nodes(pid: int, device: int) -> set[str]:
    """Returns what the process has open or mapped in the /dev of this device number, by the paths below that."""
    paths = [*_described(f"/proc/{pid}", device, only_in="/dev/"), *_mapped(f"/proc/{pid}", device)]
    return {path.removeprefix("/dev/").removesuffix(_DELETED) for path in paths}


def has_a_removed_node(pid: int, device: int) -> bool:
    """Tells whether it has a node that was removed: under any name, in any thread's own descriptors, or mounted."""
    mounted = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} \S+//deleted "
    with suppress(OSError, IndexError):
        threads = [f"/proc/{pid}/task/{each}" for each in os.listdir(f"/proc/{pid}/task")]
        paths = [path for thread in threads for path in _described(thread, device, only_in="/")]
        # Once the first thread has ended, only the others show the memory.
        return any(path.endswith(_DELETED) for path in (*paths, *_mapped(threads[-1], device))) or bool(
            re.search(mounted, _read(f"{threads[-1]}/mountinfo"), re.M)
        )
    return False


def _described(process: str, device: int, only_in: str) -> Iterator[str]:
    with suppress(OSError):
        for link in list(os.scandir(f"{process}/fd")):
            # The name comes first, since a look at a file on a network disk can hang.
            with suppress(OSError):
                if (path := os.readlink(link)).startswith(only_in) and link.stat().st_dev == device:
                    yield path


def _mapped(process: str, device: int) -> list[str]:
    return re.findall(rf" {os.major(device):02x}:{os.minor(device):02x} \d+ +(/.*)", _read(f"{process}/maps"))


def _read(path: str) -> str:
    """Returns all of a file in /proc, or nothing if its process has ended."""
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
