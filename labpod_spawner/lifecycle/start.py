"""Starting a workspace. The row comes before the container, and a start that fails holds nothing."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..core.errors import LabPodError, StartFailed
from ..core.grant import Defaults
from ..core.request import Request
from ..core.wording import gb
from ..host.container import Launch, container_spec, own_network
from ..host.images import Image
from ..host.labels import GRANT, HUB
from ..host.podman import PodmanRefused
from ..host.processes import uptime_s
from ..store.records import Account, GrantState, Holding, Placed, Workspace
from . import failures
from .booking import Booking
from .boot import Boot, Cancelled
from .machine import Machine
from .site import limit_home, prepare_site
from .stop import release

PULL_REPORT_EVERY_S = 2

log = logging.getLogger(__name__)


@dataclass
class Start:
    """One attempt. `run` blocks, and gives up soon after `abort` is set."""

    machine: Machine
    account: Account
    server: str
    request: Request
    defaults: Defaults
    launch: Launch
    report: Callable[[int, str], None] = lambda percent, message: None
    abort: threading.Event = field(default_factory=threading.Event)
    when_up: Callable[[Holding, Placed], None] = lambda holding, placed: None

    def run(self) -> Placed:
        """Raises Refused before anything is written, and Busy once the request is saved."""
        self.report(5, f"Checking your request: {self.request.describe()}")
        booking = Booking(self.machine, self.account, self.server, self.request, self.defaults)
        workspace = booking.save()
        try:
            image = self._have_image(self.request.image or self.defaults.image)
            with self.machine.claims.claim(workspace):
                try:
                    return self._start_claimed(booking, workspace, image)
                except failures.WorthAnotherTry as error:
                    log.warning("Trying once more. %s", error.detail)
                    return self._start_claimed(booking, workspace, image)
        except LabPodError as error:
            booking.record(workspace, error)
            raise

    def _have_image(self, image: str) -> Image:
        if found := self.machine.podman.image(image):
            return found
        self.report(10, f"Downloading {image}. No GPU is held meanwhile.")
        reported_at = time.monotonic()
        try:
            for fetched in self.machine.podman.pull(image):
                self._check_abort()
                if fetched and time.monotonic() - reported_at > PULL_REPORT_EVERY_S:
                    reported_at = time.monotonic()
                    self.report(15, f"Downloading {image}: {gb(fetched // 2**20)} so far")
        except PodmanRefused as error:
            raise failures.pull_failed(image, error) from error
        return self.machine.podman.image(image) or Image(image)

    def _start_claimed(self, booking: Booking, workspace: Workspace, image: Image) -> Placed:
        self._check_abort()
        table = self.machine.table
        # The Hub starts only what it believes is stopped, so this one's server has no route or token left.
        if leftover := table.held_by(workspace):
            release(self.machine, leftover)
        holding = booking.reserve(workspace)
        try:
            self.report(30, f"Granted: {holding.grant.describe()}")
            holding = self._advance(holding, "starting")
            placed = self._run_container(holding, image)
            holding = self._advance(holding, "starting", placed)
            self.report(70, "Waiting for the server to answer")
            self.machine.booting.add(holding.id)
            Boot(self.machine, holding, self.launch, image, placed.container_id).wait(placed, self.abort)
            self.when_up(holding, placed)
            self._advance(holding, "running", replace(placed, ready_uptime_s=uptime_s()))
            return placed
        except BaseException:
            try:
                release(self.machine, holding, grace_s=self.launch.owners_grace_s)
            except StartFailed as error:
                log.warning("A failed start's grant will be released later. %s", error.detail)
            raise
        finally:
            self.machine.booting.discard(holding.id)

    def _advance(self, holding: Holding, state: GrantState, placed: Placed | None = None) -> Holding:
        self._check_abort()
        if not self.machine.table.advance(holding, [holding.state], state, placed=placed):
            raise Cancelled
        return replace(holding, state=state)

    def _check_abort(self) -> None:
        if self.abort.is_set():
            raise Cancelled

    def _run_container(self, holding: Holding, image: Image) -> Placed:
        podman, limits, launch = self.machine.podman, holding.limits, self.launch
        site = prepare_site(self.machine, holding, launch, image)
        try:
            self.report(
                40, f"Creating the container: {gb(limits.memory_mb)} RAM, {gb(limits.shm_mb)} /dev/shm"
            )
            if not (launch.network or site.rootless_network):
                podman.create_network(own_network(holding), {HUB: site.hub, GRANT: holding.id})
            container_id = podman.create(container_spec(holding, launch, image, site))
            # Only now does a new home's volume exist.
            limit_home(self.machine, holding, launch)
            self._check_abort()
            # If the table was lost before the container existed, the devices may be someone else's by now.
            current = self.machine.table.holding(holding.id)
            if current is None or current.state != "starting":
                raise Cancelled
            self.report(55, "Starting the container")
            podman.start(container_id)
        except PodmanRefused as error:
            raise failures.container_failed(holding, error) from error
        container = podman.inspect(container_id)
        if not (container and container.running and container.port):
            boot = Boot(self.machine, holding, launch, image, container_id)
            raise boot.ended(container.exit_code if container else None)
        return Placed(container_id, container.pid, container.port, site.unapplied_limits)
