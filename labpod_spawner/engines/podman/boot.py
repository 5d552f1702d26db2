"""Waits for a new container's server to answer, and says why if it does not."""

import threading
import time
from collections.abc import Sized
from dataclasses import dataclass

from ...core.errors import Cancelled, StartFailed, TryAgain
from ...core.wording.reasons import because
from ...gpu.processes import exists
from ...scheduling.engine import Container
from ...store.records import ContainerLocation, Run
from . import failures, probe
from .endings import has_begun
from .host import PodmanHost
from .spec import LaunchSettings, needs_guard

PROBE_EVERY_S = 0.025
INSPECT_EVERY_S = 0.5
MOST_SLOWDOWN = 40
MOST_RARER = 3
USUAL_BOOT_S = 2
LONG_BOOT_S = 10
UNREACHABLE_AFTER_S = 3
LAST_OUTPUT_WITHIN_S = 2


@dataclass(frozen=True)
class Boot:
    """One container, from its start until its server answers."""

    host: PodmanHost
    run: Run
    launch: LaunchSettings
    container_id: str

    def wait(self, location: ContainerLocation, abort: threading.Event, booting: Sized) -> None:
        """Returns once the server answers. The Hub's own probe backs off, and would add about a second."""
        inner_port = self.launch.port
        began_at = inspected_at = heard_at = closed_at = time.monotonic()
        while not probe.server_answers(location, self.launch.environment):
            slower = _slowdown(len(booting), time.monotonic() - began_at)
            if abort.wait(PROBE_EVERY_S * slower):
                raise Cancelled
            now = time.monotonic()
            if now - began_at > self.launch.boot_timeout_s:
                raise self._failed(f"did not answer within {self.launch.boot_timeout_s:g} s")
            if now - began_at < USUAL_BOOT_S and exists(location.pid):  # Nothing is amiss yet.
                inspected_at = heard_at = closed_at = now
            # A look at the sockets takes the kernel milliseconds, so a crowd gets fewer still.
            rarer = slower * min(len(booting), MOST_RARER) if exists(location.pid) else 1
            if now - inspected_at > INSPECT_EVERY_S * rarer:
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
                container = self.host.podman.inspect(self.container_id)
                if not (container and container.is_alive):
                    raise self.ended(container)

    def wait_for_job(self, container: Container | None, abort: threading.Event) -> ContainerLocation:
        """Returns once the launcher has begun a job's command. It may have ended by then."""
        location = (container and container.location) or ContainerLocation(self.container_id, 0, 0)
        deadline = time.monotonic() + self.launch.boot_timeout_s
        while not has_begun(self.host, self.run):
            if not exists(location.pid):
                container = self.host.podman.inspect(self.container_id)
                if not ((container and container.is_alive) or has_begun(self.host, self.run)):
                    raise self.ended(container)
            if time.monotonic() > deadline:
                raise self._failed(f"did not begin within {self.launch.boot_timeout_s:g} s")
            if abort.wait(PROBE_EVERY_S):
                raise Cancelled
        return location

    def ended(self, container: Container | None) -> StartFailed:
        """Explains why the container has ended already."""
        exit_code = container.exit_code if container else None
        # On a busy machine, Podman can know of the exit before the last output is in the log.
        deadline = time.monotonic() + LAST_OUTPUT_WITHIN_S
        while not self.host.podman.last_output(self.container_id) and time.monotonic() < deadline:
            time.sleep(INSPECT_EVERY_S)
        return self._failed(exit_code=exit_code)

    def _check_how_it_listens(self, location: ContainerLocation) -> None:
        if probe.listens_only_on_loopback(location.pid, self.launch.port):
            raise self._failed("listens only on its own loopback, where the Hub cannot reach it")
        if probe.speaks_tls(location.port):
            raise self._failed("speaks HTTPS, and the Hub needs plain HTTP from it")

    def _failed(self, what: str = "", exit_code: int | None = None) -> StartFailed:
        ending = failures.Ending(
            what,
            exit_code,
            self.host.podman.last_output(self.container_id),
            self.host.report_of(self.run),
            self.host.ownership_fix(self.run),
        )
        image = self.run.limits.image
        has_guard = (self.host.guard_dir / self.run.id).exists()
        if has_guard and not needs_guard(self.run) and failures.guard_stopped_it(ending.output):
            self.host.unguarded_images.add(image)
            return TryAgain(
                because("no_guard", image=image), f"{image} cannot load the guard: {ending.output}"
            )
        return failures.server_failed(self.run, self.launch, ending)


def _slowdown(booting: int, waited_s: float) -> float:
    """Returns how much less often to probe.

    Servers that boot together want every core, and probes take turns with the Hub's event loop.
    """
    return min(MOST_SLOWDOWN, 1 + (booting - 1) / 2 * max(1, waited_s / LONG_BOOT_S))
