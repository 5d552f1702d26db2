"""Collects the faults, or Xids, that the driver reports. A call can hang on a faulty card, so use its own thread."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from .nvml import error_code

# These are a program's own errors, such as an illegal address. The card is sound. NVIDIA's device plugin
# ignores the same ones: https://github.com/NVIDIA/k8s-device-plugin/blob/010646cebd03/internal/rm/health.go
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
MAX_AT_ONCE = 100


@dataclass(frozen=True)
class Xid:
    """One fault that the driver reported on a card."""

    card: str
    code: int

    @property
    def by_a_program(self) -> bool:
        """Whether a program caused it, so that the card itself is sound."""
        return self.code in APPLICATION_XIDS


class Xids:
    """A subscription to the Xids of every card. It begins at the first `collect`."""

    def __init__(self) -> None:
        self._events: Any = None
        self._cards: dict[bytes, str] = {}
        self._cleanup = ExitStack()

    def collect(self) -> list[Xid]:
        """Returns the Xids since the last call. A driver that fails gives none, and is asked afresh next time."""
        found = []
        try:
            if self._events is None:
                self._subscribe()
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
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                self._cards[bytes(card)] = pynvml.nvmlDeviceGetUUID(card)
                pynvml.nvmlDeviceRegisterEvents(card, pynvml.nvmlEventTypeXidCriticalError, self._events)

    def _unsubscribe(self) -> None:
        with suppress(pynvml.NVMLError):
            self._cleanup.close()
        self._events, self._cards = None, {}
