"""The three kinds of failure: refused, busy and unavailable. Callers branch on the type, and never on the text."""

from collections.abc import Sequence
from typing import Any

from .wording.reasons import Reason, because, in_words


class LabPodError(Exception):
    """An error whose `reason` is safe to show to the user. A plain text stands for the reason `told`.

    `why` is the part of it that explains a wait in the queue.
    """

    def __init__(self, reason: Reason | str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = self.why = reason if isinstance(reason, Reason) else because("told", text=reason)
        self._detail = detail

    def __str__(self) -> str:
        return in_words(self.reason)

    @property
    def detail(self) -> str:
        """What the admin's log is told."""
        return self._detail or str(self)


class Refused(LabPodError):
    """It can never work as it is: the request is malformed, outside policy, or too large for an idle machine."""


class WrongValue(Refused):
    """One option's value is why. The message names its `key`, and `problem` is for the form, which does not."""

    def __init__(self, message: str, key: str, problem: str) -> None:
        super().__init__(message)
        self.key = key
        self.problem = problem


class Busy(LabPodError):
    """There is no room now, and there may be later. With `own_limit`, the user's other workspaces are why.

    `held_back` says why cards that look free cannot be had, and `instead` what could be had now.
    """

    def __init__(
        self,
        lack: Reason | str,
        *,
        own_limit: bool = False,
        held_back: Reason | None = None,
        instead: Reason | None = None,
    ) -> None:
        super().__init__(lack)
        self.lack, self.own_limit, self.held_back = self.reason, own_limit, held_back
        self.why = because("several", reasons=(self.lack, held_back)) if held_back else self.lack
        self.reason = because("saved", why=self.why, own_limit=own_limit, instead=instead)


class Clash(Busy):
    """A change cannot be made now, and nothing is saved for later. `figures` are by their JSON key."""

    def __init__(self, reason: Reason | str, **figures: Any) -> None:
        super().__init__(reason)
        self.reason, self.figures = self.why, figures


class InUse(Clash):
    """A GPU cannot be given back, because these programs hold it."""

    def __init__(self, reason: Reason, holders: Sequence[Any]) -> None:
        super().__init__(
            reason, holders=[{"pid": it.pid, "name": it.name, "notebook": it.notebook} for it in holders]
        )


class Unavailable(LabPodError):
    """A part is down, such as the engine or the table. Change nothing, and try again."""


class StartFailed(Refused):
    """The request is valid, and its container does not work, as with a broken image."""


class Outage(StartFailed):
    """The machine is at fault, such as its CDI spec or its disk, so this start does not count against a ticket."""


class BrokenHome(StartFailed):
    """The cause may be a file in the home, so a start in safe mode may work."""


class TryAgain(StartFailed):
    """The fault was this container's, such as its port or its mount, so a new one may well work."""


class Cancelled(StartFailed):
    """The start was given up, or its grant was lost meanwhile."""

    def __init__(self) -> None:
        super().__init__("Its start was cancelled.")


class NoRoom(Busy):
    """It got a grant, and then lacked something that comes free again, such as a node's RAM."""

    def __init__(self, reason: Reason | str) -> None:
        super().__init__(reason)
        self.reason = self.why
