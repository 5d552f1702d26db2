"""Notices what a job runs short of, where its own error would not name the limit."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from . import processes

SHM = "/dev/shm"
FULL_PERCENT = 98
LOOK_EVERY_S = 0.1
# A program gives its shared memory back as it fails, so the folder is often not seen full. These are what PyTorch,
# NCCL and Python print then.
_SHM_ERROR = re.compile(
    rb"insufficient shared memory|out of shared memory"
    rb"|(?:/dev/shm|shared memory|</torch_).{0,200}No space left|No space left.{0,200}/dev/shm"
)
# For an error that arrives in two pieces.
_OVERLAP_BYTES = 256


class Shortages:
    """Watches the container's limit on processes, and its /dev/shm."""

    def __init__(self) -> None:
        self._printed = b""
        self._shm_failed = False
        self._looked_at = 0.0

    def read(self, output: bytes) -> None:
        """Looks for errors in what the job has printed."""
        self._printed = text = self._printed[-_OVERLAP_BYTES:] + output
        # The pattern alone would slow a job that prints a lot.
        if b"No space left" in text or b"shared memory" in text:
            self._shm_failed |= bool(_SHM_ERROR.search(text))

    def look(self, *, at_once: bool = False) -> Iterator[str]:
        """Yields a sentence for each shortage, if it is time to look."""
        if not at_once and time.monotonic() - self._looked_at < LOOK_EVERY_S:
            return
        self._looked_at = time.monotonic()
        if processes.refused_starts():
            count = f"{limit:,} " if (limit := processes.limit()) else ""
            yield f"It reached its limit of {count}processes and threads, so one could not start. Use fewer workers."
        with suppress(OSError):
            shm = os.statvfs(SHM)
            if self._shm_failed or 100 * (shm.f_blocks - shm.f_bfree) > FULL_PERCENT * shm.f_blocks:
                yield (
                    f"It filled {SHM}, which holds {shm.f_blocks * shm.f_frsize // 2**20:,} MB: half of its RAM. "
                    "Ask for more RAM, or use fewer workers or smaller batches."
                )
