"""A Windows console that behaves as a raw terminal: https://learn.microsoft.com/windows/console/setconsolemode"""

from __future__ import annotations

import ctypes
import sys
from contextlib import ExitStack, contextmanager
from typing import Iterator

# ENABLE_VIRTUAL_TERMINAL_INPUT alone: no echo, no editing of lines, and Ctrl-C is a key.
_RAW_INPUT = 0x200
# ENABLE_PROCESSED_OUTPUT, ENABLE_WRAP_AT_EOL_OUTPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING, DISABLE_NEWLINE_AUTO_RETURN
_RAW_OUTPUT = 0x1 | 0x2 | 0x4 | 0x8


@contextmanager
def raw_console() -> Iterator[None]:
    """Has the console pass on each key, and act on escape codes."""
    with ExitStack() as restoring:
        if sys.platform == "win32":
            import msvcrt

            kernel = ctypes.windll.kernel32
            for descriptor, mode in ((0, _RAW_INPUT), (1, _RAW_OUTPUT)):
                handle, before = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_ulong()
                if kernel.GetConsoleMode(handle, ctypes.byref(before)):
                    kernel.SetConsoleMode(handle, mode)
                    restoring.callback(kernel.SetConsoleMode, handle, before)
        yield
