"""Hears the programs that ask for a GPU in this machine's workspaces on demand."""

from functools import cached_property

from ...core.errors import Refused
from ...core.wording.reasons import because
from ...guard.bell import Bell
from ...guard.gate import Gate
from ...scheduling.engine import Demand
from ...store.records import Run
from .host import PodmanHost


class Demands:
    """What the engine's `demand_of` and `wait_for_a_demand` do. Making one touches nothing."""

    def __init__(self, host: PodmanHost) -> None:
        self._host = host

    def of(self, run: Run) -> Demand:
        """Returns the programs' side of a run, or raises Refused if it has no guard."""
        try:
            return Gate(self._host.guard_dir / run.id)
        except FileNotFoundError as error:
            raise Refused(because("gpus_stay", why="This workspace has no guard.")) from error

    def wait(self, most_s: float) -> None:
        """Waits for this long, or less if a process of any workspace begins to wait."""
        self._bell.wait(most_s)

    @cached_property
    def _bell(self) -> Bell:
        return Bell(self._host.cards_dir)
