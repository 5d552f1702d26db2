"""Moves a grant's device nodes into and out of a live container. docs/security.md says why that is safe."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from http.client import HTTPException

from ...core.errors import Refused, Unavailable
from ...core.placement.grant import Grant, Limits
from ...core.status.workload import Program
from ...core.wording.reasons import because
from ...gpu.nodes import Node, has_a_removed_node, has_mapped, open_nodes
from ...gpu.processes import kill_in_container
from ...gpu.reader import GpuReader
from ...guard.files import GUARD_PATH
from ...guard.gate import Gate
from ...scheduling.server import JupyterServer
from ...store.records import NO_GRANT, Run
from . import holders
from .cgroups import Cgroup
from .container_dev import ContainerDev, Record, Tampered
from .driver import Driver
from .failures import gpu_not_attached
from .guard_setup import set_limits
from .holders import Processes
from .host import PodmanHost
from .spec import KIT_PATH

NEEDS_RESTART = (
    "This workspace started without the GPU driver that the machine has now, so it cannot take or give back a GPU "
    "until it is stopped and started again."
)
CANNOT_CHANGE = "This workspace's devices cannot be changed until it is stopped and started again."
NO_GUARD = (
    "This workspace has no guard to hold a share to its limits: its image cannot load one, or the hub offered no "
    "shares when it started. Take a whole GPU or a MIG slice."
)
LOOK_EVERY_S = 0.01
# For such as nvidia-smi. A monitor that still has the nodes after this gets SIGTERM, and then its grace.
ENDS_BY_ITSELF_S = 0.2
MONITORS_GRACE_S = 1
MOST_ROUNDS = 5
# For references that no process shows. One that is ending has them until the driver has cleared its memory.
SETTLES_WITHIN_S = 15
NVML_AGE_S = 0.5

log = logging.getLogger(__name__)


def recorded_grant(run: Run) -> Grant | None:
    """Returns the grant that a run's container has, or None if its devices are fixed or it has ended."""
    if not (run.takes_gpus and (location := run.location)):
        return None
    try:
        with ContainerDev.of(location.container_id, location.pid) as dev:
            return dev.read().grant
    except Tampered as error:
        log.error("Ending container %.12s, whose devices cannot be known. %s", location.container_id, error)
        kill_in_container(location.pid, location.container_id, location.pid)
    except (OSError, ValueError):
        pass
    return None


class PodmanDeviceControl:
    """The `DeviceControl` of one run. It keeps nothing, so any process can take the next step."""

    def __init__(
        self,
        host: PodmanHost,
        gpus: GpuReader,
        server_of: Callable[[Run], JupyterServer],
        run: Run,
        context_mb: int | None,
    ) -> None:
        assert run.location
        self._host = host
        self._gpus = gpus
        self._server_of = server_of
        self._run = run
        self._location = run.location
        self._context_mb = context_mb
        self._guard_folder = host.guard_dir / run.id

    @cached_property
    def _gate(self) -> Gate | None:
        with suppress(FileNotFoundError):
            return Gate(self._guard_folder)
        return None

    @contextmanager
    def _opened(self) -> Iterator[tuple[ContainerDev, Record]]:
        try:
            with ContainerDev.of(self._location.container_id, self._location.pid) as dev:
                yield dev, dev.read()
        except (OSError, ValueError, Tampered) as error:
            raise Refused(CANNOT_CHANGE, f"Run {self._run.id}: {error}") from error

    def add(self) -> None:
        grant = self._run.grant
        with self._opened() as (dev, record):
            if record.grant.devices not in ((), grant.devices):
                raise OSError(f"It still has {', '.join(record.grant.devices)}")
            nodes = record.nodes or self._nodes_for(grant, record)
            if grant.mode == "shared":
                self._require_guard(grant)
            if self._gate:
                set_limits(self._gate, grant, self._context_mb)
            dev.grant(grant, nodes)
            if self._gate:
                self._gate.open()
            self._tell_server("PUT")

    def _require_guard(self, grant: Grant) -> None:
        # A loader that cannot use /etc/ld.so.preload, such as musl's, goes on without it.
        if not any(has_mapped(pid, GUARD_PATH) for pid in Processes(self._location.pid).ours):
            raise Refused(because("no_guard", image=self._run.limits.image) if self._gate else NO_GUARD)
        if not (self._guard_folder / f"card-{grant.cards[0]}").exists():
            raise Refused(NEEDS_RESTART)

    def _nodes_for(self, grant: Grant, record: Record) -> list[Node]:
        """Returns the grant's nodes, or raises Refused if this container could not use them."""
        try:
            driver = Driver.of(record.cdi_kind, self._host.info.version)
            nodes, control_nodes = driver.nodes_of(grant.devices), driver.control_nodes()
        except (Refused, OSError) as error:
            raise gpu_not_attached(f"A running workspace could not be given its GPU: {error}") from error
        is_same = driver.libraries == record.libraries and set(record.control_nodes) <= set(control_nodes)
        if not (is_same and {node.major for node in nodes} <= set(record.majors)):
            raise Refused(NEEDS_RESTART)
        return nodes

    def raise_ram(self, limits: Limits) -> Limits:
        has = self._run.limits
        # After a lost table, the row can have less than the container.
        memory_mb = Cgroup.of(self._location.pid).memory_limit_mb() or has.memory_mb
        shm_mb = has.shm_mb
        try:
            if limits.memory_mb > memory_mb:
                if "memory" not in self._location.unapplied_limits:
                    self._host.set_memory(self._location, limits.memory_mb)
                memory_mb = limits.memory_mb
            with self._opened() as (dev, _):
                if limits.shm_mb > (shm_mb := dev.shm_mb()):
                    dev.resize_shm(limits.shm_mb)
                    shm_mb = limits.shm_mb
        except (Unavailable, Refused) as error:
            self._host.warn_once(f"A workspace that took a GPU keeps its RAM or its /dev/shm. {error.detail}")
        return replace(
            has,
            memory_mb=memory_mb,
            kept_shm_mb=None if shm_mb == memory_mb // 2 else shm_mb,
            wanted_memory_mb=limits.memory_mb if limits.memory_mb > memory_mb else None,
        )

    def holders(self) -> list[Program]:
        with self._opened() as (dev, record):
            processes, working, _ = self._look(dev, record)
            return processes.programs(working)

    def _look(self, dev: ContainerDev, record: Record) -> tuple[Processes, set[int], set[int]]:
        """Returns all processes, those that have the nodes and work to lose, and the others that have the nodes."""
        processes = Processes(self._location.pid)
        if _is_clear(dev, record):
            return processes, set(), set()
        is_removed = _is_removed(dev, record)
        paths, cards = ({node.path for node in each} for each in (record.all_nodes, record.nodes))
        computing = self._listed_by_nvml(record.grant).intersection(processes)
        can_let_go = set(processes.ours)
        if self._gate:
            computing |= processes.known_inside_as(self._gate.computing_pids())
            can_let_go = processes.known_inside_as(self._gate.monitoring_pids())
        working, others = set(computing), set[int]()
        for pid in set(processes) - computing:
            has = open_nodes(pid, dev.device) & paths
            if has or (is_removed and has_a_removed_node(pid, dev.device)):
                uses_cuda = has & cards and "nvidia-uvm" in has and holders.has_loaded_cuda(pid)
                lets_go = not is_removed and pid in can_let_go
                would_lose = not lets_go and (pid in processes.ours or holders.has_work(pid))
                (working if uses_cuda or would_lose else others).add(pid)
        return processes, working, others

    def _listed_by_nvml(self, grant: Grant) -> set[int]:
        devices = (
            each for _, each in self._gpus.inventory(NVML_AGE_S).devices() if each.uuid in grant.devices
        )
        return {process.pid for each in devices for process in each.processes or ()}

    def end_holders(self, grace_s: int) -> None:
        with self._opened() as (dev, record):
            if self._gate and record.grant.devices:
                self._gate.let_go()
            if not _is_removed(
                dev, record
            ):  # A monitor would only open the nodes again, so its turn comes later.
                processes, working, _ = self._look(dev, record)
                holders.end(self._location, working - processes.ours, grace_s, self._stop_from_inside)
                return
            _wait_until(lambda: _is_clear(dev, record), ENDS_BY_ITSELF_S)
            # One may fork before its signal comes.
            for _ in range(MOST_ROUNDS):
                processes, working, others = self._look(dev, record)
                if not (working | others) - processes.ours:
                    return
                holders.end(self._location, working - processes.ours, grace_s, self._stop_from_inside)
                holders.end(self._location, others - processes.ours, MONITORS_GRACE_S)

    def _stop_from_inside(self, pids: Collection[int], grace_s: float) -> bool:
        """Has `workspace/release.py` stop them as at any stop, so that each can save. Returns whether it began."""
        inner = [str(it) for it in map(holders.inner_pid, pids) if it]
        try:
            command = ["python3", "-I", "-S", f"{KIT_PATH}/release.py", str(grace_s), *inner]
            self._host.podman.run_detached(self._location.container_id, command)
        except Unavailable:
            return False
        return True

    def close(self) -> None:
        with self._opened():
            if self._gate:
                self._gate.close()

    def remove(self) -> None:
        self.close()
        with self._opened() as (dev, record):
            if not record.grant.devices:
                return
            # With a control node that is not counted, a program that has the card open could attach to it anew.
            dev.remove(reversed(record.all_nodes))
            if self._gate:
                self._gate.let_go()
            self._tell_server("DELETE")

    def _tell_server(self, method: str) -> None:
        """With no guard, has a server that has loaded NVML close it (DELETE) or open it anew (PUT)."""
        pid = None if self._gate else Processes(self._location.pid).server
        if pid and has_mapped(pid, "/libnvidia-ml.so"):
            with suppress(Unavailable, OSError, HTTPException):
                server = self._server_of(self._run)
                with server.request("labpod/nvml", token=server.token, method=method):
                    pass

    def is_in_reach(self) -> bool:
        with self._opened() as (dev, record):
            _, working, others = self._look(dev, record)
            if _is_removed(dev, record) and not (working or others):
                _wait_until(lambda: _is_clear(dev, record), SETTLES_WITHIN_S)
            return not _is_clear(dev, record)

    def forget(self) -> None:
        with self._opened() as (dev, record):
            if record.grant.devices and not _is_removed(dev, record):
                raise OSError("It still has its GPU's nodes")
            dev.add(record.control_nodes)
            if self._gate:
                self._gate.clear()
            dev.write(record.model_copy(update={"grant": NO_GRANT, "nodes": []}))
            self._tell_server("PUT")

    def gave_up(self) -> list[Program]:
        with self._opened() as (dev, record):
            if self._gate and not self._gate.gave_up_pids():  # It is asked often, and there are mostly none.
                return []
            processes, cards = Processes(self._location.pid), {node.path for node in record.nodes}
            if self._gate:
                return processes.programs(processes.known_inside_as(self._gate.gave_up_pids()))
            looked = filter(holders.has_loaded_cuda, processes)
            return processes.programs([it for it in looked if not open_nodes(it, dev.device) & cards])


def _is_removed(dev: ContainerDev, record: Record) -> bool:
    return not any(map(dev.has, record.nodes))


def _is_clear(dev: ContainerDev, record: Record) -> bool:
    return not record.grant.devices or dev.free_files() >= record.free_files


def _wait_until(condition: Callable[[], bool], most_s: float) -> None:
    deadline = time.monotonic() + most_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_S)
