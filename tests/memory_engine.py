"""An engine that keeps its containers in a dict. Like the real ones, it passes `engines/contract.py`."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from labpod_spawner.core.errors import Cancelled, Refused, StartFailed, Unavailable
from labpod_spawner.core.placement.inventory import Inventory, Process
from labpod_spawner.core.status.workload import Program
from labpod_spawner.core.wording.endings import ended_with
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.scheduling.engine import Container, Engine
from labpod_spawner.scheduling.labels import HUB, RUN, labels_for
from labpod_spawner.scheduling.server import Inside, Kernel
from labpod_spawner.store.records import NO_GRANT, ContainerLocation

CUT_SHORT = "Its start was cut short."


@dataclass
class Machine:
    """What outlives our processes. Everything is by the run's id, but `mounted` and `drained`."""

    inventory: Inventory
    containers: dict = field(default_factory=dict)
    parts: set = field(default_factory=set)
    servers: dict = field(default_factory=dict)
    computing: set = field(default_factory=set)
    vram_mb: dict = field(default_factory=dict)
    graces_s: dict = field(default_factory=dict)
    # The home and the account's key, of every container that has ever run.
    mounted: set = field(default_factory=set)
    drained: dict = field(default_factory=dict)
    is_down: bool = False
    # The runs whose command has begun, and how often each job's has, by the job's id.
    begun: set = field(default_factory=set)
    runs: Counter = field(default_factory=Counter)
    shares: dict = field(default_factory=dict)
    # Whether new workspaces take GPUs while they run, as on Podman and not in a cluster, and whether one now would.
    gpus_move: bool = False
    takes_devices: bool = True
    # The grant that each container has a record of, and the containers in which its nodes cannot be opened.
    reach: dict = field(default_factory=dict)
    closed: set = field(default_factory=set)
    unreadable: set = field(default_factory=set)
    # The containers that keep a card open whatever is ended, and the GPU programs in each.
    clinging: set = field(default_factory=set)
    programs: dict = field(default_factory=lambda: defaultdict(list))
    pids: count = field(default_factory=lambda: count(100))

    def end(self, run_id, exit_code):
        container = self.containers[run_id]
        self.containers[run_id] = replace(container, is_alive=False, exit_code=exit_code, location=None)

    def alive(self):
        return [each for each in self.containers.values() if each.is_alive]

    def is_open(self, run_id):
        return self.reach[run_id] != NO_GRANT and run_id not in self.closed

    def call_cuda(self, run, notebook=None):
        """Starts a program that needs the GPU."""
        state = "computes" if self.is_open(run.id) else "waits" if run.is_on_demand else "gave up"
        self.programs[run.id].append(program := GpuProgram(next(self.pids), state, notebook))
        return program

    def programs_in(self, run_id, *states):
        return [each for each in self.programs[run_id] if each.state in states]


@dataclass
class GpuProgram:
    """Its `state` is "waits", "computes", "gave up" or "ended"."""

    pid: int
    state: str
    notebook: str | None = None
    output: list = field(default_factory=list)

    def end(self):
        self.state = "ended"


@dataclass
class Server:
    """`behaviour` is "works", "crash" or "mute". With a `used_at` of None it does not say when it was used."""

    machine: Machine
    run_id: str
    behaviour: str
    used_at: float | None = 0

    def answers(self):
        return self.behaviour == "works"

    def last_used(self, now):
        return self.used_at

    def inside(self):
        programs = self.machine.programs[self.run_id]
        kernels = [Kernel(id="k", notebook=it.notebook, pids={it.pid}) for it in programs if it.notebook]
        return Inside(kernels=kernels, ports=(), has_proxy=False, ssh_user="", ssh_lacks=())

    @contextmanager
    def request(self, path):
        if path == "quit":
            self.machine.end(self.run_id, 0)
        yield


@dataclass
class Share:
    """What a share's guard and container have."""

    cap_mb: int
    ram_mb: int
    used_mb: int = 0
    ram_can_change: bool = True


@dataclass
class ShareControl:
    share: Share
    step: object

    def set_cap(self, cap_mb):
        self.step("before cap")
        self.share.cap_mb = cap_mb
        self.step("capped")

    def used_mb(self):
        return self.share.used_mb

    def set_ram(self, memory_mb):
        self.share.ram_mb = memory_mb if self.share.ram_can_change else self.share.ram_mb
        return self.share.ram_can_change


@dataclass
class DeviceControl:
    machine: Machine
    run: object
    at_step: object

    def step(self, name):
        self.at_step(name)
        self._open()

    def _open(self):
        if self.run.id in self.machine.unreadable or not self.machine.containers[self.run.id].is_alive:
            raise Refused("Its devices cannot be changed.")

    def add(self):
        self.step("before add")
        if not self.machine.takes_devices:
            raise Refused("Its container takes no device.")
        self.machine.reach[self.run.id] = self.run.grant
        self.machine.shares[self.run.id].cap_mb = self.run.grant.vram_limit_mb
        self.machine.closed.discard(self.run.id)
        for program in self.machine.programs_in(self.run.id, "waits"):
            program.state = "computes"
        self.step("added")

    def raise_ram(self, limits):
        share = self.machine.shares[self.run.id]
        share.ram_mb = max(share.ram_mb, limits.memory_mb) if share.ram_can_change else share.ram_mb
        return replace(limits, memory_mb=share.ram_mb)

    def holders(self):
        self._open()
        return [Program(it.pid, "python") for it in self.machine.programs_in(self.run.id, "computes")]

    def gave_up(self):
        return [Program(it.pid, "python") for it in self.machine.programs_in(self.run.id, "gave up")]

    def close(self):
        self.step("before closing")
        if self.run.is_on_demand:
            self.machine.closed.add(self.run.id)

    def end_holders(self, grace_s):
        self.close()
        self.step("before ending holders")
        self.machine.computing.discard(self.run.id)
        for program in self.machine.programs_in(self.run.id, "computes"):
            self.machine.graces_s[program.pid] = grace_s
            program.end()

    def remove(self):
        self.step("before taking devices")
        self.machine.closed.add(self.run.id)
        self.step("devices taken")

    def is_in_reach(self):
        machine = self.machine
        return machine.is_open(self.run.id) or self.run.id in machine.clinging or bool(self.holders())

    def forget(self):
        self.step("before forgetting")
        self.machine.reach[self.run.id] = NO_GRANT
        self.machine.shares[self.run.id].cap_mb = None
        self.step("forgotten")


@dataclass
class Demand:
    machine: Machine
    run_id: str

    def is_wanted(self):
        return bool(self.machine.programs_in(self.run_id, "waits", "computes"))

    def is_waited_for(self):
        return bool(self.machine.programs_in(self.run_id, "waits"))

    def tell(self, text):
        for program in self.machine.programs_in(self.run_id, "waits"):
            program.output += [text] * (program.output[-1:] != [text])

    def refuse(self, text):
        self.tell(text)
        for program in self.machine.programs_in(self.run_id, "waits"):
            program.state = "gave up"


class MemoryEngine(Engine):
    """A start's spec is its server's behaviour. `at_step` is called before and after each change, with its name."""

    def __init__(self, machine, hub="ours", at_step=lambda name: None):
        self.machine, self.hub, self.at_step = machine, hub, at_step

    def _step(self, name):
        self.at_step(name)
        if self.machine.is_down:
            raise Unavailable("The engine is not answering.")

    def read_devices(self, live, max_age_s):
        def with_processes(card):
            there = [each.id for each in live if card.uuid in each.grant.devices]
            busy = self.machine.computing
            processes = tuple(
                Process(1, self.machine.vram_mb.get(it, 100), run_id=it, busy_percent=50 * (it in busy))
                for it in there
            )
            drained = card.uuid in self.machine.drained
            return replace(card, processes=processes, healthy=not drained, drained=drained)

        return Inventory(tuple(map(with_processes, self.machine.inventory.cards)))

    def out_of_service(self):
        return dict(self.machine.drained)

    def drain(self, card, drained):
        self.machine.drained.update({card: "Drained"}) if drained else self.machine.drained.pop(card, None)

    def create(self, run, pool, start, confirm):
        machine, name = self.machine, run.id
        self._step("before parts")
        machine.parts.add(name)
        machine.shares[name] = Share(run.grant.vram_limit_mb, run.limits.memory_mb)
        machine.reach[name] = run.grant
        self._step("before create")
        machine.containers[name] = made = Container(name, labels_for(run, self.hub), is_alive=False)
        self._step("created")
        confirm()
        self._step("confirmed")
        if name not in machine.containers:
            raise StartFailed("Its container was removed before it ran.")
        if run.workload.job_id and start.spec == "crash":
            raise StartFailed("Its image is broken.")
        machine.begun.add(name)
        machine.runs[run.workload.job_id] += 1
        location = ContainerLocation(name, 1, 1, takes_gpus=machine.gpus_move and not run.workload.is_job)
        machine.containers[name] = running = replace(made, is_alive=True, location=location)
        machine.servers[name] = Server(machine, name, start.spec)
        machine.mounted.add((run.workload.home, start.account.key))
        self._step("started")
        return running.location

    def wait_for_server(self, run, start):
        self._step("booting")
        if start.abort.is_set():
            raise Cancelled
        if start.spec == "crash" and run.id in self.machine.containers:
            self.machine.end(run.id, 1)
        container = self.machine.containers.get(run.id)
        if not (container and container.is_alive):
            raise StartFailed(because("server_failed", exit_code=1, output="No module named 'broken'"))
        if start.spec == "mute":
            raise StartFailed("Your server did not answer.")
        return container.location

    def resume(self, run, container, abort):
        self._step("resume")
        if not self.machine.servers[run.id].answers():
            raise StartFailed(CUT_SHORT)
        return container.location

    def containers(self):
        self._step("list")
        return {name: each for name, each in self.machine.containers.items() if each.labels[HUB] == self.hub}

    def find(self, run):
        self._step("find")
        return self.machine.containers.get(run.id)

    def server_of(self, run):
        return self.machine.servers[run.id]

    def explain_end(self, run, container):
        if run.state != "running" and not run.workload.is_job:
            return because("told", text=CUT_SHORT)
        if container is None or container.exit_code is None:
            return because("container_removed")
        return ended_with(container.exit_code, run.limits.memory_mb)

    def seems_alive(self, location):
        return None if location.container_id in {each.id for each in self.machine.alive()} else False

    def has_succeeded(self, run):
        """Like Podman's, it does not know of every success."""
        container = self.machine.containers.get(run.id)
        return bool(container and container.exit_code == 0 and run.workload.job_id[-1] in "13579")

    def never_ran(self, run, container):
        return run.id in self.machine.parts - self.machine.begun

    def grant_in(self, run):
        grant = self.machine.reach.get(run.id, run.grant)
        if grant.mode == run.grant.mode == "shared" and grant.devices == run.grant.devices:
            grant = run.grant
        return grant.with_cap(self.machine.shares[run.id].cap_mb) if grant.mode == "shared" else grant

    def why_gpus_stay(self):
        return None if self.machine.gpus_move else super().why_gpus_stay()

    def device_control(self, run):
        return DeviceControl(self.machine, run, self._step) if run.takes_gpus else super().device_control(run)

    def demand_of(self, run):
        return Demand(self.machine, run.id)

    def share_control(self, run):
        return ShareControl(self.machine.shares[run.id], self.at_step)

    def terminate(self, container, grace_s):
        self._step("before terminate")
        self.machine.graces_s[container.id] = grace_s
        if container.labels[RUN] in self.machine.containers:
            self.machine.end(container.id, 143)
        self._step("terminated")

    def remove(self, run, container):
        self._step("before remove")
        self.machine.containers.pop(run.id, None)
        self.remove_parts(run.id)

    def runs_with_parts(self):
        self._step("list parts")
        return set(self.machine.parts)

    def remove_parts(self, run_id):
        self._step("before removing parts")
        self.machine.parts.discard(run_id)
        self._step("removed")
