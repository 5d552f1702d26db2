"""Measures a context's size on each model that can be shared, once for each version of the driver."""

import logging

from ...core.placement.inventory import Card
from ...core.placement.pool import Pool
from ...gpu.contexts import NotMeasured, measure_context_mb
from ...gpu.nvml import driver_version
from ...scheduling.allocator import Allocator
from .engine import PodmanEngine

MEASURE_CONTEXTS_EVERY_S = 60
# The measurement uses only memory that is promised to nobody.
NEEDS_MB = 1024

log = logging.getLogger(__name__)


class ContextMonitor:
    """Keeps the engine's context sizes current."""

    def __init__(self, engine: PodmanEngine, allocator: Allocator) -> None:
        self._engine = engine
        self._allocator = allocator
        self._failed: set[str] = set()

    def look(self) -> None:
        """Measures each model that has no figure, and has a card with room now."""
        if not self._engine.host.offers("shared"):
            return
        pool = self._allocator.current().as_it_is()
        if pool.inventory.fault or not pool.shareable_cards():
            return
        driver = driver_version()
        for model in set(pool.models()) - self._engine.contexts.measured_with(driver) - self._failed:
            if card := _roomiest(pool, model):
                self._measure(card, driver)

    def _measure(self, card: Card, driver: str | None) -> None:
        try:
            size_mb = measure_context_mb(card, self._engine.gpus)
        except NotMeasured as error:
            self._failed.add(card.name)
            log.warning(
                "A context's size on %s could not be measured, so it is estimated: %s", card.name, error
            )
        else:
            self._engine.contexts.record(card.name, size_mb, driver)


def _roomiest(pool: Pool, model: str) -> Card | None:
    cards = [card for card in pool.shareable_cards(model) if pool.share_room(card)[0] >= NEEDS_MB]
    return max(cards, key=pool.share_room, default=None)
