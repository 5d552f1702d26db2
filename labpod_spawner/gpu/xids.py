"""Collects the faults, or Xids, that the driver reports. A call can hang on a faulty card, so use its own thread."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal

import pynvml

from .nvml import error_code

# The immediate actions in NVIDIA's catalogue: https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html
IGNORED = frozenset(
    {14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161}
)
RESTART_PROGRAM = frozenset(
    {8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 88, 89, 94, 139}
    | {*range(82, 87), *range(96, 106), *range(126, 136)}
    # 45 only follows another Xid or a killed program. For 109 the catalogue says to reset the card, but a program
    # can cause it, and NVIDIA's device plugin keeps the card in service:
    # https://github.com/NVIDIA/k8s-device-plugin/blob/010646cebd03/internal/rm/health.go
    | {45, 109}
)
# Those of them that are most often the program's own doing, such as an illegal address.
PROGRAM_ERRORS = frozenset({13, 31, 45, 68, 109})
MAX_AT_ONCE = 100


@dataclass(frozen=True)
class Xid:
    """One fault that the driver reported on a card."""

    card: str
    code: int

    @property
    def action(self) -> Literal["ignore", "restart the program", "take out of service"]:
        """What it calls for. An unknown code is taken as the worst."""
        if self.code in IGNORED:
            return "ignore"
        return "restart the program" if self.code in RESTART_PROGRAM else "take out of service"


class Xids:
    """A subscription to the Xids of every card. It begins at the first `collect`."""

    def __init__(self) -> None:
        self._events: Any = None
        self._cards: dict[bytes, str] = {}
        self._unwatched: list[int] = []
        self._cleanup = ExitStack()

    def collect(self) -> list[Xid]:
        """Returns the Xids since the last call. A driver that fails gives none, and is asked afresh next time."""
        found = []
        try:
            if self._events is None:
                self._subscribe()
            self._unwatched = [index for index in self._unwatched if not self._watch(index)]
            for _ in range(MAX_AT_ONCE):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                # A card that has just been lost can no longer tell its UUID.
                if card := self._cards.get(bytes(event.device)):
                    found.append(Xid(card, event.eventData))
        except pynvml.NVMLError as error:
            if error_code(error) != pynvml.NVML_ERROR_TIMEOUT:
                self._unsubscribe()
        return list(dict.fromkeys(found))

    def _subscribe(self) -> None:
        pynvml.nvmlInit()
        self._cleanup.callback(pynvml.nvmlShutdown)
        self._events = pynvml.nvmlEventSetCreate()
        self._cleanup.callback(pynvml.nvmlEventSetFree, self._events)
        self._unwatched = list(range(pynvml.nvmlDeviceGetCount()))

    def _watch(self, index: int) -> bool:
        """Adds a card to the subscription. Returns False if it must be tried again, as while it is lost."""
        try:
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            self._cards[bytes(card)] = pynvml.nvmlDeviceGetUUID(card)
            pynvml.nvmlDeviceRegisterEvents(card, pynvml.nvmlEventTypeXidCriticalError, self._events)
        except pynvml.NVMLError as error:
            return bool(error_code(error) == pynvml.NVML_ERROR_NOT_SUPPORTED)
        return True

    def _unsubscribe(self) -> None:
        with suppress(pynvml.NVMLError):
            self._cleanup.close()
        self._events, self._cards = None, {}
