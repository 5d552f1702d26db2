"""Changes a running share on this machine: the cap in its guard's files, and its container's RAM."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...core.errors import Unavailable
from ...core.wording.reasons import because
from ...guard.files import GuardFiles
from ...store.records import Run
from .cgroups import Cgroup
from .host import PodmanHost

# A limit that is lowered to just what is in use would have the next allocation killed.
RAM_HEADROOM = 1.25


class PodmanShareControl:
    """The `ShareControl` of one run. `measured_mb` gives the VRAM that the driver shows for it."""

    def __init__(self, host: PodmanHost, run: Run, measured_mb: Callable[[], int]) -> None:
        self._host = host
        self._run = run
        self._measured_mb = measured_mb
        self._folder = host.guard_dir / run.id
        # A fault shows now, since a share grows in its row first, and that is never undone.
        with self._files():
            pass

    @contextmanager
    def _files(self) -> Iterator[GuardFiles]:
        try:
            yield GuardFiles(self._folder)
        except OSError as error:
            raise Unavailable(
                because("fault", text="The files of this share's guard cannot be used."), str(error)
            ) from error

    def set_cap(self, cap_mb: int) -> None:
        with self._files() as files:
            files.write_cap(cap_mb)

    def used_mb(self) -> int:
        with self._files() as files:
            return max(self._measured_mb(), files.used_mb())

    def set_ram(self, memory_mb: int) -> bool:
        location = self._run.location
        assert location
        if "memory" in location.unapplied_limits:
            return True
        shrinks = memory_mb < self._run.limits.memory_mb
        if shrinks and (Cgroup.of(location.pid).memory_used_mb() or memory_mb) * RAM_HEADROOM > memory_mb:
            return False
        try:
            self._host.set_memory(location, memory_mb)
        except Unavailable as error:
            self._host.warn_once(f"A resized share keeps its RAM. {error.detail}")
            return False
        return True
