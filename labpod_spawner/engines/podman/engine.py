"""The engine for one machine: Podman runs the containers, and NVML reports the cards."""

import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ...core.errors import Cancelled, StartFailed, Unavailable
from ...core.inventory import Inventory
from ...core.pool import Pool
from ...core.status import GpuUse, device_use
from ...core.wording import MB, gb
from ...gpu.contexts import ContextSizes
from ...gpu.faults import DRAINED, Faults
from ...gpu.processes import Attribution, exists, restarted_since, uptime_s
from ...gpu.reader import GpuReader
from ...hub.service_settings import ServiceSettings
from ...scheduling.engine import Container, Engine, Start
from ...scheduling.labels import GRANT, HUB
from ...scheduling.server import JupyterServer
from ...store.records import ContainerLocation, GrantRecord
from . import devices, failures, jobs
from .boot import Boot
from .boot_slots import BootSlots
from .client import PodmanRefused
from .host import PodmanHost
from .host_setup import limit_home, prepare_host, settled_home
from .images import Image
from .memory_groups import memory_arguments
from .probe import server_answers
from .share_control import PodmanShareControl
from .spec import LaunchSettings, container_spec, name_for, own_network

PULL_REPORT_EVERY_S = 2
DOWNLOAD_PERCENTS = range(10, 30)
RESUME_WITHIN_S = 4
CUT_SHORT = "The Hub or Podman stopped while it was starting. Please start it again."


class PodmanEngine(Engine[LaunchSettings]):
    """Gives each grant a container, a network of its own, and the guard's files if it is a share."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.host = PodmanHost(settings)
        self.podman = self.host.podman
        self.gpus = GpuReader()
        self.faults = Faults(settings.state_dir / "faults")
        self.contexts = ContextSizes(settings.state_dir / "contexts.json")
        self._attribution = Attribution()
        self._attributed: tuple[object, Inventory] = None, Inventory()
        self._booting = BootSlots(max(1, len(os.sched_getaffinity(0)) - 1))

    def read_devices(self, live: Sequence[GrantRecord], max_age_s: float) -> Inventory:
        if max_age_s == math.inf:
            return self.gpus.latest
        read, out, sizes = self.gpus.inventory(max_age_s), self.faults.reasons(), self.contexts.by_model()
        before, inventory = self._attributed
        if (read, out, sizes, live) != before:
            located = [(record.location, record.id) for record in live if record.location]
            attributed = self._attribution.apply(
                read,
                by_container={location.container_id: grant_id for location, grant_id in located},
                by_pid={location.pid: grant_id for location, grant_id in located},
            )
            inventory = devices.complete(attributed, live, out, sizes, self.host.guard_dir)
            self._attributed = (read, out, sizes, live), inventory
        return inventory

    def out_of_service(self) -> Mapping[str, str]:
        return self.faults.reasons()

    def drain(self, card: str, drained: bool) -> None:
        if drained:
            self.faults.record(card, DRAINED)
        else:
            self.faults.clear(card)

    def prepare(self, start: Start[LaunchSettings]) -> LaunchSettings:
        name = start.request.image or start.defaults.image
        return replace(start.spec, image=self.podman.image(name) or self._pull(name, start))

    def _pull(self, name: str, start: Start[LaunchSettings]) -> Image:
        start.report(10, f"Downloading {name}. No GPU is held meanwhile.")
        reported_at = time.monotonic()
        try:
            for fetched in self.podman.pull(name):
                if start.abort.is_set():
                    raise Cancelled
                if fetched and time.monotonic() - reported_at > PULL_REPORT_EVERY_S:
                    reported_at = time.monotonic()
                    start.report(15, f"Downloading {name}: {gb(fetched // MB)} so far")
        except PodmanRefused as error:
            raise failures.pull_failed(name, error) from error
        return self.podman.image(name) or Image(name)

    def create(
        self, record: GrantRecord, pool: Pool, start: Start[LaunchSettings], confirm: Callable[[], None]
    ) -> ContainerLocation:
        self._booting.take(record.id, start.abort)
        location = None
        try:
            return (location := self._create(record, start, confirm))
        finally:
            if not (location and start.has_server):
                self._booting.give_back(record.id)

    def _create(
        self, record: GrantRecord, start: Start[LaunchSettings], confirm: Callable[[], None]
    ) -> ContainerLocation:
        limits, launch = record.limits, start.spec
        context_mb = self.contexts.by_model().get(record.grant.model or "")
        try:
            with settled_home(self.host, record, launch) as as_volume:
                setup = prepare_host(self.host, record, start, context_mb, as_volume=as_volume)
                start.report(
                    40, f"Creating the container: {gb(limits.memory_mb)} RAM, {gb(limits.shm_mb)} /dev/shm"
                )
                if not (launch.network or setup.rootless_network):
                    self.podman.create_network(own_network(record.id), {HUB: setup.hub, GRANT: record.id})
                spec = {**container_spec(record, launch, setup), **memory_arguments(self.host, record)}
                container_id = self.podman.create(spec)
            limit_home(self.host, record, launch)
            confirm()
            start.report(55, "Starting the container")
            self.podman.start(container_id)
        except PodmanRefused as error:
            raise failures.container_failed(record, error) from error
        container = self.podman.inspect(container_id)
        boot = Boot(self.host, record, launch, container_id)
        location = (
            boot.wait_for_job(container, start.abort) if launch.job else container and container.location
        )
        if not location:
            raise boot.ended(container)
        return replace(location, unapplied_limits=setup.unapplied_limits, ready_uptime_s=None)

    def wait_for_server(self, record: GrantRecord, start: Start[LaunchSettings]) -> ContainerLocation:
        location = record.location
        assert location
        try:
            boot = Boot(self.host, record, start.spec, location.container_id)
            boot.wait(location, start.abort, self._booting)
            location = replace(location, ready_uptime_s=uptime_s())
            self._booting.breathe(start.abort)
        finally:
            self._booting.give_back(record.id)
        return location

    def resume(self, record: GrantRecord, container: Container, abort: threading.Event) -> ContainerLocation:
        deadline = time.monotonic() + RESUME_WITHIN_S
        environment = self.podman.environment(container.id)
        while (location := container.location) and time.monotonic() < deadline:
            if record.workspace.job_id or server_answers(location, environment):
                unapplied = self.host.unapplied_limits(record.limits)
                return replace(location, unapplied_limits=unapplied, ready_uptime_s=uptime_s())
            time.sleep(0.1)
        raise StartFailed(CUT_SHORT)

    def containers(self) -> dict[str, Container]:
        found = self.podman.containers(HUB, self.host.hub)
        return {container.labels.get(GRANT, container.id): container for container in found}

    def find(self, record: GrantRecord) -> Container | None:
        return next(iter(self.podman.containers(GRANT, record.id)), None)

    def seems_alive(self, location: ContainerLocation) -> bool:
        return exists(location.pid)

    def seems_ended(self, location: ContainerLocation) -> bool:
        return not exists(location.pid)

    def server_of(self, record: GrantRecord) -> JupyterServer:
        assert record.location
        return JupyterServer.of(record.location.port, self.podman.environment(record.location.container_id))

    def explain_end(self, record: GrantRecord, container: Container | None) -> str:
        if restarted_since(record.leased_at):
            return "It stopped because the machine restarted. Your files are as you last saved them."
        if record.state != "running":
            return CUT_SHORT
        if container is None:
            return "Its container was removed outside the Hub."
        if container.exit_code is None:
            return "Its container stopped, most likely because the machine restarted."
        return jobs.why_server_ended(self.host, record, container.exit_code)

    def job_outcome(self, record: GrantRecord, container: Container | None) -> tuple[int | None, str]:
        return jobs.outcome(self.host, record, container)

    def never_ran(self, record: GrantRecord, container: Container | None) -> bool:
        if not jobs.has_not_begun(self.host, record):
            return False
        # Podman may still be starting it for a Hub that has died.
        self.podman.discard(container.id if container else name_for(record))
        return jobs.has_not_begun(self.host, record)

    def share_control(self, record: GrantRecord) -> PodmanShareControl:
        def measured_mb() -> int:
            inventory = self.read_devices([record], 0)
            return GpuUse(devices=device_use(record.id, record.grant, inventory)).vram_used_mb or 0

        return PodmanShareControl(self.host, record, measured_mb)

    def terminate(self, container: Container, grace_s: int | None) -> None:
        self.podman.stop(container.id, grace_s)

    def remove(self, record: GrantRecord, container: Container | None) -> None:
        self._booting.give_back(record.id)
        self.podman.discard(container.id if container else name_for(record))
        if container and self.podman.inspect(container.id):
            raise PodmanRefused(f"Container {container.id[:12]} is still there after its removal.")
        self.remove_parts(record.id)
        # A volume that nothing has is what a prune deletes. If this fails, the service moves it.
        with suppress(Unavailable, OSError):
            self.host.volumes.move_if_free(record.workspace.home)

    def grants_with_parts(self) -> set[str]:
        files = [path for folder in (self.host.guard_dir, self.host.report_dir) for path in folder.glob("*")]
        networks = self.podman.networks(HUB, self.host.hub)
        return {path.name for path in files} | {labels[GRANT] for labels in networks if GRANT in labels}

    def remove_parts(self, grant_id: str) -> None:
        self.podman.remove_network(own_network(grant_id))
        shutil.rmtree(self.host.guard_dir / grant_id, ignore_errors=True)
        with suppress(OSError):
            (self.host.report_dir / grant_id).unlink()
