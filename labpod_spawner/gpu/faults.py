"""Cards that are out of service, with a file for each. A fault lasts until a reboot, and a drain beyond it."""

from contextlib import suppress
from pathlib import Path

from ..store.spare_room import SpareRoom

DRAINED = "Drained"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Faults:
    """Records which cards are out of service, and why."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def record(self, card: str, what: str) -> Path:
        """Takes a card out of service, and returns its file. A drain outlasts any fault, so it is left as it is."""
        path = self._folder / card
        with SpareRoom(self._folder.parent).lent():
            self._folder.mkdir(parents=True, exist_ok=True)
            if self.reasons().get(card) != DRAINED:
                path.write_text(f"{what}\n{'' if what == DRAINED else _BOOT_ID.read_text()}")
        return path

    def clear(self, card: str) -> None:
        """Puts a card back in service."""
        (self._folder / card).unlink(missing_ok=True)

    def reasons(self) -> dict[str, str]:
        """Says why each card that is out of service is."""
        found = {}
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                what, _, boot = path.read_text().partition("\n")
                if not boot or boot == _BOOT_ID.read_text():
                    found[path.name] = what
        return found
