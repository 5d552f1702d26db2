"""Why a workspace did not start. Each error's text is written for the user."""

# A page that shows a failure with this sentence in it adds the button.
SAFE_MODE_OFFER = "Safe mode (the option safe_mode) starts once without these, so that you can mend them."


class LabPodError(Exception):
    """An error whose text is safe to show to the user."""


class Refused(LabPodError):
    """The request is malformed, outside policy, or could not fit even on an idle machine."""


class Busy(LabPodError):
    """The request is valid, and may fit later. With `own_limit`, the user's other workspaces are why."""

    def __init__(self, reason: str, instead: str = "choose again", *, own_limit: bool = False) -> None:
        instead = "stop another of yours first" if own_limit else instead
        super().__init__(f"{reason} Your workspace is saved: start it later, or {instead}.")
        self.reason = reason
        self.own_limit = own_limit


class StartFailed(LabPodError):
    """The machine could not run a valid request. `detail` is for the admin's log."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail or message


class NoRoom(StartFailed):
    """It got a grant, and then lacked something that comes free again, such as a node's RAM."""
