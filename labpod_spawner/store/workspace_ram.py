"""Tells every process how much RAM the workspaces count for, so that the Hub and the service plan alike."""

import os
from pathlib import Path

WIDTH = 16


class WorkspaceRam:
    """A file with one figure in MB, which the service keeps current. Losing it loses nothing."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "workspace-ram"

    def read(self) -> int:
        """Returns the figure, or 0 if there is none."""
        try:
            return int(self._path.read_bytes())
        except (OSError, ValueError):
            return 0

    def write(self, counted_mb: int) -> None:
        """Overwrites the figure in place, which takes no room on a full disk."""
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(f"{counted_mb:{WIDTH}}".encode())
