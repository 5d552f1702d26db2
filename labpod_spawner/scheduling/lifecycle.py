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
from ..engines.podman import failures
from ..engines.podman.boot import Boot, Cancelled
from ..engines.podman.client import PodmanRefused
from ..engines.podman.engine import PodmanEngine
from ..engines.podman.host_setup import limit_home, prepare_host
from ..engines.podman.images import Image
from ..engines.podman.spec import LaunchSettings, container_spec, own_network
from ..gpu.processes import uptime_s
from ..store.records import Account, ContainerLocation, GrantRecord, GrantState, Workspace
from .booking import Booking
from .labels import GRANT, HUB
from .stop import release

PULL_REPORT_EVERY_S = 2

log = logging.getLogger(__name__)


@dataclass
class Start:
    """One attempt. `run` blocks, and gives up soon after `abort` is set."""

    machine: PodmanEngine
    account: Account
    server: str
    request: Request
    defaults: Defaults
    launch: LaunchSettings
    report: Callable[[int, str], None] = lambda percent, message: None
    abort: threading.Event = field(default_factory=threading.Event)
    when_up: Callable[[GrantRecord, ContainerLocation], None] = lambda record, location: None

    def run(self) -> ContainerLocation:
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

    def _start_claimed(self, booking: Booking, workspace: Workspace, image: Image) -> ContainerLocation:
        self._check_abort()
        table = self.machine.table
        # The Hub starts only what it believes is stopped, so this one's server has no route or token left.
        if leftover := table.record_for(workspace):
            release(self.machine, leftover)
        record = booking.reserve(workspace)
        try:
            self.report(30, f"Granted: {record.grant.describe()}")
            record = self._advance(record, "starting")
            location = self._run_container(record, image)
            record = self._advance(record, "starting", location)
            self.report(70, "Waiting for the server to answer")
            self.machine.booting.add(record.id)
            Boot(self.machine, record, self.launch, image, location.container_id).wait(location, self.abort)
            self.when_up(record, location)
            self._advance(record, "running", replace(location, ready_uptime_s=uptime_s()))
            return location
        except BaseException:
            try:
                release(self.machine, record, grace_s=self.launch.owners_grace_s)
            except StartFailed as error:
                log.warning("A failed start's grant will be released later. %s", error.detail)
            raise
        finally:
            self.machine.booting.discard(record.id)

    def _advance(
        self, record: GrantRecord, state: GrantState, location: ContainerLocation | None = None
    ) -> GrantRecord:
        self._check_abort()
        if not self.machine.table.advance(record, [record.state], state, location=location):
            raise Cancelled
        return replace(record, state=state)

    def _check_abort(self) -> None:
        if self.abort.is_set():
            raise Cancelled

    def _run_container(self, record: GrantRecord, image: Image) -> ContainerLocation:
        podman, limits, launch = self.machine.podman, record.limits, self.launch
        site = prepare_host(self.machine, record, launch, image)
        try:
            self.report(
                40, f"Creating the container: {gb(limits.memory_mb)} RAM, {gb(limits.shm_mb)} /dev/shm"
            )
            if not (launch.network or site.rootless_network):
                podman.create_network(own_network(record), {HUB: site.hub, GRANT: record.id})
            container_id = podman.create(container_spec(record, launch, image, site))
            # Only now does a new home's volume exist.
            limit_home(self.machine, record, launch)
            self._check_abort()
            # If the table was lost before the container existed, the devices may be someone else's by now.
            current = self.machine.table.record(record.id)
            if current is None or current.state != "starting":
                raise Cancelled
            self.report(55, "Starting the container")
            podman.start(container_id)
        except PodmanRefused as error:
            raise failures.container_failed(record, error) from error
        container = podman.inspect(container_id)
        if not (container and container.running and container.port):
            boot = Boot(self.machine, record, launch, image, container_id)
            raise boot.ended(container.exit_code if container else None)
        return ContainerLocation(container_id, container.pid, container.port, site.unapplied_limits)
