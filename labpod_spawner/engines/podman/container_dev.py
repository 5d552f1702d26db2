"""A live container's /dev, from the host: its GPU nodes, and the record of its grant beside them.

/dev is a tmpfs of the container's own. We give it to a user that nothing runs as, so even an image's root cannot
change it.
"""

import ctypes
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal

from pydantic import BaseModel

from ...core.errors import Refused
from ...core.placement.grant import Grant
from ...core.wording.figures import MB
from ...gpu.nodes import NEW, OWNER, DevFolder, Node
from ...store.files import opened
from ...store.records import NO_GRANT
from .driver import Driver

RECORD = ".labpod-gpu"
# The same on every processor: include/uapi/asm-generic/unistd.h and include/uapi/linux/mount.h.
_FSCONFIG, _FSPICK = 431, 433
_FSPICK_CLOEXEC_NOFOLLOW, _SET_STRING, _RECONFIGURE = 3, 1, 7


class Tampered(Refused):
    """The container's first process has left its user namespace, so the /dev that it shows may be its own work."""


class Record(BaseModel, frozen=True):
    """What a container has. It lasts exactly as long as the nodes do.

    `majors` are those that its device rules allow, and `free_files` is the count of its /dev with no GPU node in it.
    """

    format: Literal[1] = 1
    cdi_kind: str
    libraries: list[str]
    majors: list[int]
    control_nodes: list[Node]
    free_files: int = 0
    grant: Grant = NO_GRANT
    nodes: list[Node] = []

    @property
    def all_nodes(self) -> list[Node]:
        """The control nodes, and then the grant's."""
        return [*self.control_nodes, *self.nodes]


class ContainerDev(DevFolder):
    """One container's open /dev. Methods raise OSError."""

    @classmethod
    @contextmanager
    def of(cls, container_id: str, first_pid: int) -> Iterator["ContainerDev"]:
        """Opens it. Raises OSError if the container has ended."""
        with ExitStack() as stack:
            # All that is read through this is of one process, even if its pid is used again meanwhile.
            process = stack.enter_context(opened(f"/proc/{first_pid}"))
            with opened("cgroup", inside=process) as cgroup:
                if f"libpod-{container_id}".encode() not in os.read(cgroup, 2**16):
                    raise ProcessLookupError(f"Process {first_pid} is not of container {container_id[:12]}")
            try:
                folder = stack.enter_context(opened("root/dev", os.O_DIRECTORY | os.O_NOFOLLOW, process))
            finally:
                # Only in a user namespace of its own could it change its mounts, and there is no way back from one.
                if os.readlink("ns/user", dir_fd=process) != os.readlink("/proc/self/ns/user"):
                    raise Tampered("Its first process is in a user namespace of its own.")
            yield cls(folder)

    def take_over(self, driver: Driver) -> None:
        """Makes it ours, with the control nodes and no grant. Nothing may have run in the container yet."""
        control_nodes, nodes, links = driver.control_nodes(), driver.all_nodes(), list(driver.links())
        if not all(map(self.has, control_nodes)):
            raise OSError("Podman left out the driver")  # Some versions do, for a spec that they cannot use.
        if self.device == os.stat("/dev").st_dev or not os.fstatvfs(self._folder).f_files:
            raise OSError("Its /dev is no tmpfs of its own")
        for path in [*(node.path for node in nodes), *(path for _, path in links)]:
            self._make_folder(os.path.dirname(path))
        for target, path in links:
            with suppress(FileExistsError):
                os.symlink(target, path, dir_fd=self._folder)
        for _, folders, _, folder in os.fwalk(dir_fd=self._folder):
            os.fchown(folder, OWNER, -1)
            os.fchmod(folder, 0o755)
            folders[:] = [each for each in folders if os.lstat(each, dir_fd=folder).st_dev == self.device]
        self.remove(control_nodes)
        majors = sorted({node.major for node in nodes})
        record = Record(
            cdi_kind=driver.spec.kind, libraries=driver.libraries, majors=majors, control_nodes=control_nodes
        )
        self.write(record)
        self.write(record.model_copy(update={"free_files": self.free_files()}))
        self.add(control_nodes)

    def grant(self, grant: Grant, nodes: list[Node]) -> None:
        """Records a grant, and then makes its nodes."""
        self.write(record := self.read().model_copy(update={"grant": grant, "nodes": nodes}))
        self.add(record.all_nodes)

    def _make_folder(self, path: str) -> None:
        if path:
            self._make_folder(os.path.dirname(path))
            with suppress(FileExistsError):
                os.mkdir(path, dir_fd=self._folder)
            found = os.lstat(path, dir_fd=self._folder)
            if found.st_dev != self.device or not stat.S_ISDIR(found.st_mode):
                raise OSError(f"Something is mounted on /dev/{path}")

    def read(self) -> Record:
        """Returns the record."""
        with open(os.open(RECORD, os.O_RDONLY, dir_fd=self._folder), "rb") as file:
            return Record.model_validate_json(file.read())

    def write(self, record: Record) -> None:
        """Replaces the record in one step."""
        # It has no name until it has its owner, since an image's root could open it for writing meanwhile.
        with self._putting(RECORD, 0o400), opened(".", os.O_TMPFILE | os.O_WRONLY, self._folder) as file:
            os.fchown(file, OWNER, -1)
            os.fchmod(file, 0o400)
            if os.write(file, content := record.model_dump_json().encode()) < len(content):
                raise OSError("Its /dev is full")
            os.link(f"/proc/self/fd/{file}", NEW, dst_dir_fd=self._folder)

    def shm_mb(self) -> int:
        """Returns the size of /dev/shm."""
        with opened("shm", inside=self._folder) as shm:
            found = os.fstatvfs(shm)
        return found.f_blocks * found.f_frsize // MB

    def resize_shm(self, size_mb: int) -> None:
        """Remounts /dev/shm with this size. Unlike mount(2), these calls work from outside its mount namespace."""
        settings = _syscall(_FSPICK, self._folder, b"shm", _FSPICK_CLOEXEC_NOFOLLOW)
        try:
            _syscall(_FSCONFIG, settings, _SET_STRING, b"size", b"%dm" % size_mb, 0)
            _syscall(_FSCONFIG, settings, _RECONFIGURE, None, None, 0)
        finally:
            os.close(settings)


def _syscall(*arguments: int | bytes | None) -> int:
    if (result := int(ctypes.CDLL(None, use_errno=True).syscall(*arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
