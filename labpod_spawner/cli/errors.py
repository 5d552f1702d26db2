"""A command's failure."""

from ..core.errors import LabPodError


class CommandError(LabPodError):
    """Raised when a command cannot go on. Its text is printed in place of a traceback, and says what to do."""
