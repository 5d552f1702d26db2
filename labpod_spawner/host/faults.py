"""Cards that reported a fault of their own. Each has a file, which counts until its deletion or a reboot."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..core.inventory import Inventory

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Faults:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def record(self, card: str, what: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / card).write_text(f"{what}, in the boot {_BOOT_ID.read_text()}")
        return self._folder / card

    def applied_to(self, inventory: Inventory) -> Inventory:
        if not self._folder.exists():
            return inventory
        cards = (replace(card, healthy=False) if self._has(card.uuid) else card for card in inventory.cards)
        return replace(inventory, cards=tuple(cards))

    def _has(self, card: str) -> bool:
        with suppress(FileNotFoundError):
            return (self._folder / card).read_text().endswith(_BOOT_ID.read_text())
        return False
