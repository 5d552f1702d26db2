"""Has the server let go of NVML for a release, where no guard does that. An extension may keep it open for ever.

jupyterlab-nvdashboard does, and a card cannot go to someone else while any process has its node open.
"""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress

_UNINITIALIZED = 1
_MOST_INITS = 100_000


class OwnNvml:
    """The NVML that this process has loaded, if any. It stays open until each `nvmlInit` has had its `nvmlShutdown`."""

    def __init__(self) -> None:
        self._inits = 0

    def close(self) -> None:
        """Shuts it down, however often it was started."""
        with suppress(OSError):
            nvml, count = _loaded(), ctypes.c_uint()
            # A shutdown too many is no error, so only another call can tell.
            while (
                self._inits < _MOST_INITS
                and nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) != _UNINITIALIZED
            ):
                nvml.nvmlShutdown()
                self._inits += 1

    def reopen(self) -> None:
        """Starts it as often as `close` has shut it down. It then finds the cards that the workspace has now."""
        while self._inits and _loaded().nvmlInit_v2() == 0:
            self._inits -= 1


def _loaded() -> ctypes.CDLL:
    return ctypes.CDLL("libnvidia-ml.so.1", os.RTLD_NOLOAD)
