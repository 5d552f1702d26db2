"""Starting a workspace. The row comes before the container, and a start that fails holds nothing."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import LabPodError, StartFailed
from ..core.grant import Defaults
from ..core.request import Request
from ..core.wording import gb
from ..guard.files import create_files
from ..host.container import Launch, Site, container_spec, own_network
from ..host.homes import prepare_home
from ..host.labels import GRANT, HUB
from ..host.podman import PodmanRefused
from ..host.probe import answers, listens_unheard
from ..host.processes import exists, uptime_s
from ..store.records import Account, GrantState, Holding, Placed, Workspace
from . import failures
from .booking import Booking
from .machine import Machine
from .stop import release

PROBE_EVERY_S = 0.025
INSPECT_EVERY_S = 0.5
MOST_SLOWDOWN = 40
LONG_BOOT_S = 10
PULL_REPORT_EVERY_S = 2
UNREACHABLE_AFTER_S = 3

log = logging.getLogger(__name__)


class Cancelled(LabPodError):
    def __init__(self) -> None:
        super().__init__("Its start was cancelled.")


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
            self._have_image(self.request.image or self.defaults.image)
            with self.machine.claims.claim(workspace):
                try:
                    return self._start_claimed(booking, workspace)
                except failures.BadPort as error:
                    log.warning("Trying once more. %s", error.detail)
                    return self._start_claimed(booking, workspace)
        except LabPodError as error:
            booking.record(workspace, error)
            raise

    def _have_image(self, image: str) -> None:
        if self.machine.podman.has_image(image):
            return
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

    def _start_claimed(self, booking: Booking, workspace: Workspace) -> Placed:
        self._check_abort()
        table = self.machine.table
        # The Hub starts only what it believes is stopped, so this one's server has no route or token left.
        if leftover := table.held_by(workspace):
            release(self.machine, leftover)
        holding = booking.reserve(workspace)
        try:
            self.report(30, f"Granted: {holding.grant.describe()}")
            holding = self._advance(holding, "starting")
            placed = self._run_container(holding)
            holding = self._advance(holding, "starting", placed)
            self.report(70, "Waiting for the server to answer")
            self.machine.booting.add(holding.id)
            self._wait_for_server(holding, placed)
            self.when_up(holding, placed)
            self._advance(holding, "running", replace(placed, ready_uptime_s=uptime_s()))
            return placed
        except BaseException:
            try:
                release(self.machine, holding)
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

    def _run_container(self, holding: Holding) -> Placed:
        podman, limits = self.machine.podman, holding.limits
        unapplied = self.machine.unapplied_limits(limits)
        launch, rootless_network = self.launch, self.machine.engine.rootless_network
        home = prepare_home(
            holding.workspace,
            launch.home_root,
            launch.team_mounts,
            launch.as_host_user,
            bool(rootless_network),
        )
        guard_dir = self._make_guard_files(holding)
        site = Site(self.machine.hub, self.machine.kit_dir, unapplied, home, guard_dir, rootless_network)
        try:
            self.report(
                40, f"Creating the container: {gb(limits.memory_mb)} RAM, {gb(limits.shm_mb)} /dev/shm"
            )
            if not (launch.network or rootless_network):
                podman.create_network(own_network(holding), {HUB: site.hub, GRANT: holding.id})
            container_id = podman.create(container_spec(holding, launch, site))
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
            raise self._ended(holding, container_id, container.exit_code if container else None)
        return Placed(container_id, container.pid, container.port, unapplied)

    def _make_guard_files(self, holding: Holding) -> Path | None:
        if holding.grant.mode != "shared":
            return None
        folder = self.machine.guard_dir / holding.id
        try:
            create_files(folder, holding.grant.vram_limit_mb or 0)
        except OSError as error:
            raise StartFailed(
                "The guard for your shared GPU could not be set up. Please tell your admin.",
                f"{error}. Check that c.LabPod.state_dir has room, and reinstall labpod-spawner if its "
                "library is missing. It runs on x86-64 and aarch64.",
            ) from error
        return folder

    def _wait_for_server(self, holding: Holding, placed: Placed) -> None:
        """The Hub's own probe backs off, and would add about a second."""
        path = urlsplit(self.launch.environment.get("JUPYTERHUB_SERVICE_URL", "/")).path + "api"
        began_at = inspected_at = heard_at = time.monotonic()
        while not answers(placed.port, path):
            slower = _slowdown(len(self.machine.booting), time.monotonic() - began_at)
            if self.abort.wait(PROBE_EVERY_S * slower):
                raise Cancelled
            now = time.monotonic()
            if now - began_at > self.launch.boot_timeout_s:
                what = f"did not answer within {self.launch.boot_timeout_s:g} s"
                output = self.machine.podman.last_output(placed.container_id)
                raise failures.server_failed(holding, self.launch, what, None, output)
            if now - inspected_at > INSPECT_EVERY_S * (slower if exists(placed.pid) else 1):
                inspected_at = now
                if not listens_unheard(placed.pid, self.launch.port):
                    heard_at = now
                elif now - heard_at > UNREACHABLE_AFTER_S * slower:
                    raise failures.unreachable(placed.port)
                container = self.machine.podman.inspect(placed.container_id)
                if not (container and container.running):
                    raise self._ended(
                        holding, placed.container_id, container.exit_code if container else None
                    )

    def _ended(self, holding: Holding, container_id: str, exit_code: int | None) -> StartFailed:
        what = failures.stopped_while_starting(exit_code)
        output = self.machine.podman.last_output(container_id)
        return failures.server_failed(holding, self.launch, what, exit_code, output)


def _slowdown(booting: int, waited_s: float) -> float:
    """Servers that boot together want every core, and probes take turns with the Hub's event loop."""
    return min(MOST_SLOWDOWN, 1 + (booting - 1) / 2 * max(1, waited_s / LONG_BOOT_S))
