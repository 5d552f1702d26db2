"""Waits for a new container's server to answer, and says why if it does not."""

import threading
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from ...core.errors import LabPodError, StartFailed
from ...gpu.processes import exists
from ...store.records import ContainerLocation, GrantRecord
from . import failures, probe
from .engine import PodmanEngine
from .images import Image
from .spec import LaunchSettings

PROBE_EVERY_S = 0.025
INSPECT_EVERY_S = 0.5
MOST_SLOWDOWN = 40
LONG_BOOT_S = 10
UNREACHABLE_AFTER_S = 3
LAST_OUTPUT_WITHIN_S = 2


class Cancelled(LabPodError):
    def __init__(self) -> None:
        super().__init__("Its start was cancelled.")


@dataclass(frozen=True)
class Boot:
    machine: PodmanEngine
    record: GrantRecord
    launch: LaunchSettings
    image: Image
    container_id: str

    def wait(self, location: ContainerLocation, abort: threading.Event) -> None:
        """The Hub's own probe backs off, and would add about a second."""
        prefix = urlsplit(self.launch.environment.get("JUPYTERHUB_SERVICE_URL", "/")).path
        inner_port = self.launch.port
        began_at = inspected_at = heard_at = closed_at = time.monotonic()
        while not probe.server_answers(location.port, prefix, location.pid, inner_port):
            slower = _slowdown(len(self.machine.booting), time.monotonic() - began_at)
            if abort.wait(PROBE_EVERY_S * slower):
                raise Cancelled
            now = time.monotonic()
            if now - began_at > self.launch.boot_timeout_s:
                raise self._failed(f"did not answer within {self.launch.boot_timeout_s:g} s")
            if now - inspected_at > INSPECT_EVERY_S * (slower if exists(location.pid) else 1):
                inspected_at = now
                listens, is_unheard = probe.listens_and_is_unheard(location.pid, inner_port)
                if not listens:
                    closed_at = now
                if not is_unheard:
                    heard_at = now
                if now - closed_at > UNREACHABLE_AFTER_S * slower:
                    self._check_how_it_listens(location)
                if now - heard_at > UNREACHABLE_AFTER_S * slower:
                    raise failures.unreachable(location.port)
                container = self.machine.podman.inspect(self.container_id)
                if not (container and container.running):
                    raise self.ended(container.exit_code if container else None)

    def ended(self, exit_code: int | None) -> StartFailed:
        # On a busy machine, Podman can know of the exit before the last output is in the log.
        deadline = time.monotonic() + LAST_OUTPUT_WITHIN_S
        while not self.machine.podman.last_output(self.container_id) and time.monotonic() < deadline:
            time.sleep(INSPECT_EVERY_S)
        return self._failed(failures.stopped_while_starting(exit_code), exit_code)

    def _check_how_it_listens(self, location: ContainerLocation) -> None:
        if probe.listens_only_on_loopback(location.pid, self.launch.port):
            raise self._failed("listens only on its own loopback, where the Hub cannot reach it")
        if probe.speaks_tls(location.port):
            raise self._failed("speaks HTTPS, and the Hub needs plain HTTP from it")

    def _failed(self, what: str, exit_code: int | None = None) -> StartFailed:
        machine = self.machine
        ending = failures.Ending(
            what,
            exit_code,
            machine.podman.last_output(self.container_id),
            machine.report_of(self.record),
            machine.ownership_fix(self.record),
        )
        return failures.server_failed(self.record, self.launch, self.image, ending)


def _slowdown(booting: int, waited_s: float) -> float:
    """Servers that boot together want every core, and probes take turns with the Hub's event loop."""
    return min(MOST_SLOWDOWN, 1 + (booting - 1) / 2 * max(1, waited_s / LONG_BOOT_S))
