"""The engine for one machine: Podman runs the containers, and NVML reports the cards."""

import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from ...core.derived import LastAnswer
from ...core.errors import Cancelled, Refused, StartFailed, Unavailable
from ...core.placement.grant import Grant
from ...core.placement.inventory import Inventory
from ...core.placement.pool import Pool
from ...core.status.workload import GpuUse, device_use
from ...core.wording.figures import MB, gb
from ...core.wording.reasons import Reason, because
from ...gpu.contexts import ContextSizes
from ...gpu.faults import DRAINED, Faults
from ...gpu.processes import Attribution, exists, has_exited, uptime_s, wait_for_an_exit
from ...gpu.reader import GpuReader
from ...guard.files import GuardFiles
from ...hub.service_settings import ServiceSettings
from ...scheduling.engine import Container, Demand, Engine, Pipe, Start
from ...scheduling.labels import HUB, RUN
from ...scheduling.server import JupyterServer
from ...store.records import ContainerLocation, Run
from . import devices, endings, failures, pipes, snapshots, takes
from .boot import Boot
from .boot_slots import BootSlots
from .cgroups import Cgroup
from .client import PodmanRefused
from .demands import Demands
from .device_control import CANNOT_CHANGE, PodmanDeviceControl, recorded_grant
from .fault_monitor import XID_ARRIVES_WITHIN_S
from .guard_setup import guard_mounts, plan_guard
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


class PodmanEngine(Engine[LaunchSettings]):
    """Gives each run a container, a network of its own, and the guard's files if it is a share."""

    faults_known_within_s = XID_ARRIVES_WITHIN_S + 1

    def __init__(self, settings: ServiceSettings) -> None:
        self.host = PodmanHost(settings)
        self.podman = self.host.podman
        self.gpus = GpuReader()
        self.faults = Faults(settings.state_dir / "faults")
        self.contexts = ContextSizes(settings.state_dir / "contexts.json")
        self._demands = Demands(self.host)
        self._attribution = Attribution()
        self._inventory = LastAnswer[Inventory]()
        self._booting = BootSlots(max(1, len(os.sched_getaffinity(0)) - 1))

    def read_devices(self, live: Sequence[Run], max_age_s: float) -> Inventory:
        if max_age_s == math.inf:
            return self.gpus.latest
        read, out, sizes = self.gpus.inventory(max_age_s), self.faults.reasons(), self.contexts.by_model()

        def completed() -> Inventory:
            located = [(run.location, run.id) for run in live if run.location]
            attributed = self._attribution.apply(
                read,
                by_container={location.container_id: run_id for location, run_id in located},
                by_pid={location.pid: run_id for location, run_id in located},
            )
            return devices.complete(attributed, live, out, sizes, self.host.guard_dir)

        return self._inventory.of((read, out, sizes, live), completed)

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
        self, run: Run, pool: Pool, start: Start[LaunchSettings], confirm: Callable[[], None]
    ) -> ContainerLocation:
        self._booting.take(run.id, start.abort)
        location = None
        try:
            return (location := self._create(run, pool, start, confirm))
        finally:
            if not (location and start.has_server):
                self._booting.give_back(run.id)

    def _create(
        self, run: Run, pool: Pool, start: Start[LaunchSettings], confirm: Callable[[], None]
    ) -> ContainerLocation:
        limits, launch = run.limits, start.spec
        driver = takes.driver_for(self.host, run, launch)
        plan = plan_guard(self.host, run, start.request, pool, driver)
        try:
            with settled_home(self.host, run, launch) as as_volume:
                guard = guard_mounts(self.host, run, plan, self._context_mb(run)) if plan else []
                setup = prepare_host(self.host, run, start, guard, as_volume=as_volume)
                start.report(
                    40, f"Creating the container: {gb(limits.memory_mb)} RAM, {gb(limits.shm_mb)} /dev/shm"
                )
                if not (launch.network or setup.rootless_network):
                    self.podman.create_network(own_network(run.id), {HUB: setup.hub, RUN: run.id})
                spec = {**container_spec(run, launch, setup), **memory_arguments(self.host, run)}
                if launch.snapshot:
                    spec["mounts"] = snapshots.with_snapshot(spec["mounts"], launch.snapshot)
                container_id = (driver and takes.create(self.host, run, spec, driver)) or self.podman.create(
                    spec
                )
            limit_home(self.host, run, launch)
            if launch.snapshot:
                snapshots.check_mounted(self.podman.initialize(container_id), launch.snapshot)
            confirm()
            start.report(55, "Starting the container")
            self.podman.start(container_id)
        except PodmanRefused as error:
            raise failures.container_failed(run, error) from error
        container = self.podman.inspect(container_id)
        boot = Boot(self.host, run, launch, container_id)
        location = (
            boot.wait_for_job(container, start.abort) if launch.job else container and container.location
        )
        if not location:
            raise boot.ended(container)
        return replace(location, unapplied_limits=setup.unapplied_limits, ready_uptime_s=None)

    def _context_mb(self, run: Run) -> int | None:
        return self.contexts.by_model().get(run.grant.model or "")

    def wait_for_server(self, run: Run, start: Start[LaunchSettings]) -> ContainerLocation:
        location = run.location
        assert location
        try:
            boot = Boot(self.host, run, start.spec, location.container_id)
            boot.wait(location, start.abort, self._booting)
            location = replace(location, ready_uptime_s=uptime_s())
            self._booting.breathe(start.abort)
        finally:
            self._booting.give_back(run.id)
        return location

    def resume(self, run: Run, container: Container, abort: threading.Event) -> ContainerLocation:
        deadline = time.monotonic() + RESUME_WITHIN_S
        environment = self.podman.environment(container.id)
        while (location := container.location) and time.monotonic() < deadline:
            if run.workload.is_job or server_answers(location, environment):
                unapplied = self.host.unapplied_limits(run.limits)
                return replace(location, unapplied_limits=unapplied, ready_uptime_s=uptime_s())
            time.sleep(0.1)
        raise StartFailed(endings.CUT_SHORT)

    def containers(self) -> dict[str, Container]:
        found = self.podman.containers(HUB, self.host.hub)
        return {container.labels.get(RUN, container.id): container for container in found}

    def find(self, run: Run) -> Container | None:
        return next(iter(self.podman.containers(RUN, run.id)), None)

    def seems_alive(self, location: ContainerLocation) -> bool:
        return exists(location.pid) and not has_exited(location.pid)

    def wait_for_an_end(self, locations: Sequence[ContainerLocation], most_s: float) -> None:
        wait_for_an_exit([each.pid for each in locations], most_s)

    def server_of(self, run: Run) -> JupyterServer:
        assert run.location
        return JupyterServer.of(run.location.port, self.podman.environment(run.location.container_id))

    def explain_end(self, run: Run, container: Container | None) -> Reason:
        return endings.explain(self.host, run, container)

    def has_succeeded(self, run: Run) -> bool:
        # The kernel ends all of a container's processes before its first one. With no pid, Podman saw it end.
        is_empty = run.location and (not run.location.pid or has_exited(run.location.pid))
        report = self.host.report_of(run) if is_empty else None
        return bool(report and report.job_succeeded)

    def never_ran(self, run: Run, container: Container | None) -> bool:
        if not endings.has_not_begun(self.host, run):
            return False
        # Podman may still be starting it for a Hub that has died.
        self.podman.discard(container.id if container else name_for(run))
        return endings.has_not_begun(self.host, run)

    def open_pipe(self, run: Run, command: Sequence[str]) -> AbstractAsyncContextManager[Pipe]:
        assert run.location
        return pipes.open_pipe(self.podman, run.location.container_id, command)

    def memory_used_mb(self, run: Run) -> int | None:
        return Cgroup.of(run.location.pid).memory_used_mb() if run.location else None

    def grant_in(self, run: Run) -> Grant:
        grant = recorded_grant(run) or run.grant
        if run.grant_began_at and grant.is_like(run.grant):
            grant = run.grant  # Unlike labels and the record, a row follows a resize.
        with suppress(OSError):
            if grant.mode == "shared" and (cap_mb := GuardFiles(self.host.guard_dir / run.id).cap_mb):
                return grant.with_cap(cap_mb)
        return grant

    def why_gpus_stay(self) -> str | None:
        try:
            takes.movable_driver(self.host, self.host.settings.cdi_kind, self.host.settings.capabilities)
        except Refused as why:
            return str(why)
        return None

    def device_control(self, run: Run) -> PodmanDeviceControl:
        if not (run.location and run.takes_gpus):
            why = self.why_gpus_stay()
            raise Refused(because("gpus_stay", why=why) if why else CANNOT_CHANGE)
        return PodmanDeviceControl(self.host, self.gpus, self.server_of, run, self._context_mb(run))

    def demand_of(self, run: Run) -> Demand:
        return self._demands.of(run)

    def wait_for_a_demand(self, most_s: float) -> None:
        self._demands.wait(most_s)

    def share_control(self, run: Run) -> PodmanShareControl:
        def measured_mb() -> int:
            inventory = self.read_devices([run], 0)
            return GpuUse(devices=device_use(run.id, run.grant, inventory)).vram_used_mb or 0

        return PodmanShareControl(self.host, run, measured_mb)

    def terminate(self, container: Container, grace_s: int | None) -> None:
        self.podman.stop(container.id, grace_s)

    def remove(self, run: Run, container: Container | None) -> None:
        self._booting.give_back(run.id)
        self.podman.discard(container.id if container else name_for(run))
        if container and self.podman.inspect(container.id):
            raise PodmanRefused(f"Container {container.id[:12]} is still there after its removal.")
        self.remove_parts(run.id)
        # A volume that nothing has is what a prune deletes. If this fails, the service moves it.
        with suppress(Unavailable, OSError):
            self.host.volumes.move_if_free(run.workload.home)

    def runs_with_parts(self) -> set[str]:
        files = [path for folder in (self.host.guard_dir, self.host.report_dir) for path in folder.glob("*")]
        networks = self.podman.networks(HUB, self.host.hub)
        return {path.name for path in files} | {labels[RUN] for labels in networks if RUN in labels}

    def remove_parts(self, run_id: str) -> None:
        self.podman.remove_network(own_network(run_id))
        shutil.rmtree(self.host.guard_dir / run_id, ignore_errors=True)
        with suppress(OSError):
            (self.host.report_dir / run_id).unlink()
