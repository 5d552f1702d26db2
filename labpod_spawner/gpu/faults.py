"""Cards that are out of service, with a file for each. A fault lasts until a reboot, and a drain beyond it."""

from contextlib import suppress
from pathlib import Path

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Faults:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def record(self, card: str, what: str, *, until_reboot: bool = True) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / card).write_text(f"{what}\n{_BOOT_ID.read_text() if until_reboot else ''}")
        return self._folder / card

    def clear(self, card: str) -> None:
        (self._folder / card).unlink(missing_ok=True)

    def reasons(self) -> dict[str, str]:
        found = {}
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                what, _, boot = path.read_text().partition("\n")
                if not boot or boot == _BOOT_ID.read_text():
                    found[path.name] = what
        return found
