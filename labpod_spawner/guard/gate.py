"""Tells the guard of one workspace that a GPU comes or goes, and reads what its processes do about that.

A GPU comes in this order: `set_share` or `set_whole`, the device nodes, `open`. It goes in this: `close`, the nodes,
`let_go`, `clear`. Each step can be repeated, and `open` undoes `close` and `let_go`.

A process says what it does by a *mark*: a lock on one byte of the host's file, which ends with the process. It marks
first and then reads the state, and the host writes the state first and then reads the marks. So neither misses the
other. A workspace can make any mark, so a mark decides nothing for other workspaces.
"""

import time
from pathlib import Path

from .files import NEWS_AT, REFUSAL_AT, GuardFiles, State

# Each kind of mark has a range of this many bytes, as in `library/files.h`.
RANGE = 1 << 24
WAITS, COMPUTES, GAVE_UP, MONITORS = range(0, 4 * RANGE, RANGE)
MOST_PIDS = 1024
# A process takes some 50 ms. This is for a busy machine.
LET_GO_WITHIN_S = 3


class Gate:
    """One workspace's gate to its GPU. Raises FileNotFoundError if the workspace has no guard.

    It is also that workspace's `Demand`. Pids are as the workspace sees them, and one may be stale or made up.
    """

    def __init__(self, folder: Path) -> None:
        self._files = GuardFiles(folder)
        self._passed_ns = self._files.read().passed_ns

    def set_share(self, cap_mb: int, card: str, context_mb: int | None) -> None:
        """Holds processes to a share of this card. Call it before the card is in reach."""
        self._files.write_share(cap_mb, card, context_mb)

    def set_whole(self) -> None:
        """Leaves processes with no cap and no pacing, for whole cards or a slice."""
        self._files.write_cap(0)

    def open(self) -> None:
        """Lets programs start CUDA, and ends their wait. Call it once the devices are in reach."""
        self._files.write_state(State.OPEN)

    def close(self) -> None:
        """Lets no more programs start CUDA. All that have started it are in `computing_pids` when this returns."""
        if self._files.state == State.OPEN:
            self._files.write_state(State.CLOSED)

    def let_go(self, most_s: float = LET_GO_WITHIN_S) -> bool:
        """Closes the gate, and has every process shut NVML down until `open` or `clear`. Returns whether all did."""
        self._files.write_state(State.LETTING_GO)
        until_s = time.monotonic() + most_s
        while self._has_mark(MONITORS, MONITORS + RANGE):
            if time.monotonic() > until_s:
                return False
            time.sleep(0.002)
        return True

    def clear(self) -> None:
        """Notes that the GPU is out of reach, and that the share is over."""
        self._files.write_state(State.ABSENT)
        self._files.write_cap(0)

    def computing_pids(self) -> set[int]:
        """Returns the processes that have started CUDA, and the children that they forked."""
        return self._pids(COMPUTES)

    def monitoring_pids(self) -> set[int]:
        """Returns the processes that have NVML open, and shut it down at `let_go`. Some may compute as well."""
        return self._pids(MONITORS)

    def gave_up_pids(self) -> set[int]:
        """Returns the processes that were told at `cuInit` that there is no GPU."""
        return self._pids(GAVE_UP)

    def is_wanted(self) -> bool:
        """Tells whether a process waits or has started CUDA, or one has come and gone since the last call."""
        before, self._passed_ns = self._passed_ns, self._files.read().passed_ns
        # One look at both kinds, since a process goes from one to the other.
        return self._has_mark(WAITS, COMPUTES + RANGE) or self._passed_ns != before

    def is_waited_for(self) -> bool:
        """Tells whether a process waits for the GPU, and has not been refused."""
        byte = WAITS + self._files.read_number(REFUSAL_AT) // 2 % RANGE
        return self._has_mark(byte, byte + 1)

    def tell(self, text: str) -> None:
        """Has each process that waits now print this, unless it is what it printed last."""
        self._files.write_text(NEWS_AT, text)

    def refuse(self, text: str) -> None:
        """Has each process that waits now print this, and go on without a GPU."""
        self._files.write_text(REFUSAL_AT, text)

    def _has_mark(self, start: int, end: int) -> bool:
        return self._files.find_mark(start, end) is not None

    def _pids(self, kind: int) -> set[int]:
        pids: set[int] = set()
        ranges = [(kind, kind + RANGE)]
        while ranges and len(pids) < MOST_PIDS:
            start, end = ranges.pop()
            if start < end and (byte := self._files.find_mark(start, end)) is not None:
                pids.add(byte - kind)
                ranges += (start, byte), (byte + 1, end)
        return pids
