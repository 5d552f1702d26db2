"""What an engine must do. It runs containers and reports devices, and never reads or writes the table."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from ..core.errors import LabPodError, Refused, Unavailable
from ..core.placement.grant import Defaults, Grant, Limits
from ..core.placement.inventory import Inventory
from ..core.placement.pool import Pool
from ..core.requests.request import Request
from ..core.status.workload import Program
from ..core.wording.reasons import Reason, because
from ..store.records import Account, ContainerLocation, Run, Workload
from .server import JupyterServer

OWNERS_GRACE_S = 10
SYSTEMS_GRACE_S = 60
# What one engine needs besides the run to make a container: the command, the mounts and so on.
Spec = TypeVar("Spec")


@dataclass(frozen=True)
class Container:
    """A container or a pod, as its engine last saw it.

    It `is_alive` while it runs, or will run with no further step of ours. It has a `location` while it runs,
    and an `exit_code` once it has run and ended. `details` are for its own engine.
    """

    id: str
    labels: Mapping[str, str]
    is_alive: bool
    exit_code: int | None = None
    location: ContainerLocation | None = None
    details: Any = field(default=None, repr=False)


class Abort(threading.Event):
    """Makes a start give up, once it is set. Its owner is told `reason`, if there is one."""

    reason: Reason | None = None


@dataclass
class Start(Generic[Spec]):
    """One attempt to start a workspace or a job.

    A job has its workload as `job`, and no `server`. `grace_s` is for a stop by its owner, or after a failure.
    `report` is told the progress, in percent and in words.
    `failure` is set as soon as it is known, before the cleaning up.
    """

    account: Account
    server: str
    request: Request
    defaults: Defaults
    spec: Spec
    grace_s: int = 0
    title: str | None = None
    job: Workload | None = None
    report: Callable[[int, str], object] = lambda percent, message: None
    when_up: Callable[[Run], None] = lambda run: None
    abort: Abort = field(default_factory=Abort)
    failure: LabPodError | None = None

    @property
    def has_server(self) -> bool:
        """Whether its container is up only once a server answers."""
        return self.job is None


class ShareControl(Protocol):
    """Reads and changes one running share. Methods block."""

    def set_cap(self, cap_mb: int) -> None:
        """Changes the VRAM cap, from the next allocation on."""

    def used_mb(self) -> int:
        """Returns the VRAM that it holds, with every allocation that has passed the cap's check by now."""

    def set_ram(self, memory_mb: int) -> bool:
        """Changes its RAM limit. Returns False if it cannot."""


class DeviceControl(Protocol):
    """Moves the devices of a run's grant into or out of its live container. Methods block, and can be repeated."""

    def add(self) -> None:
        """Lets the container reach them, or raises Refused. From before it can, `Engine.grant_in` gives this grant."""

    def raise_ram(self, limits: Limits) -> Limits:
        """Raises the container's RAM and /dev/shm to these limits where it can. Returns what it then has."""

    def holders(self) -> list[Program]:
        """Returns the processes whose work a release would end. A monitor is none, since it has no work to lose."""

    def close(self) -> None:
        """Has each further program on demand wait. It touches no device, and `add` undoes it."""

    def end_holders(self, grace_s: int) -> None:
        """Has every process let go of them, and ends each that does not, but for the server.

        `grace_s` is from SIGTERM to SIGKILL. A program that asks for a GPU on demand from now on waits.
        """

    def remove(self) -> None:
        """Lets no process open them any more. What is open stays so, and `add` undoes this."""

    def is_in_reach(self) -> bool:
        """Tells whether anything in the container could still use one of them."""

    def forget(self) -> None:
        """Notes that they are out of reach, so that `Engine.grant_in` gives no grant."""

    def gave_up(self) -> list[Program]:
        """Returns the processes that looked for a GPU while there was none. CUDA never lets them look again."""


class Demand(Protocol):
    """The programs in one workspace on demand that need its GPU. Methods are quick."""

    def is_wanted(self) -> bool:
        """Tells whether a process lives that waits for the GPU or has used CUDA."""

    def is_waited_for(self) -> bool:
        """Tells whether a process waits for the GPU, and has not been refused."""

    def tell(self, text: str) -> None:
        """Has each waiting process print this, unless it is what they printed last."""

    def refuse(self, text: str) -> None:
        """Has each process that waits now print this, and go on without a GPU. A later one asks anew."""


class Pipe(ABC):
    """The input and output of a program in a container, for an event loop. `errors` is the end of its stderr."""

    errors = b""

    @abstractmethod
    async def read(self) -> bytes:
        """Returns the next piece of its output, or nothing at the end."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Adds to its input. Once it has ended, this does nothing."""

    def note_errors(self, data: bytes) -> None:
        """Adds to `errors`."""
        self.errors = (self.errors + data)[-1000:]


class Engine(ABC, Generic[Spec]):
    """Reports devices and runs containers. Methods block, and raise Unavailable while the engine is down.

    Each container has the labels of `labels_for`, by which any process can find it.
    """

    # How long after a program has failed at its card's fault the service knows of that fault.
    faults_known_within_s: float = 0

    @abstractmethod
    def read_devices(self, live: Sequence[Run], max_age_s: float) -> Any:
        """Reads the devices, for `place`. It may take long. While nothing changes, its answers are equal."""

    def place(self, devices: Any, live: Sequence[Run]) -> tuple[Inventory, Sequence[Run]]:
        """Returns the cards, and the runs with the devices that they really got. It must wait for nothing."""
        return devices, live

    @abstractmethod
    def out_of_service(self) -> Mapping[str, str]:
        """Says why each card that is out of service is."""

    def keeps_home(self, home: str) -> bool:
        """Tells whether this home's files were kept when its user was deleted."""
        return True

    @abstractmethod
    def drain(self, card: str, drained: bool) -> None:
        """Takes a card out of service or puts it back, or raises Refused with how to do that."""

    def prepare(self, start: Start[Spec]) -> Spec:
        """Does the slow work that needs no grant, such as a download. Returns the spec to go on with."""
        return start.spec

    @abstractmethod
    def create(
        self, run: Run, pool: Pool, start: Start[Spec], confirm: Callable[[], None]
    ) -> ContainerLocation:
        """Makes the run's container, and returns once it runs. `pool` is what the grant was chosen from.

        It calls `confirm` as late as it can before anything runs. That raises if the start must not go on.
        """

    @abstractmethod
    def wait_for_server(self, run: Run, start: Start[Spec]) -> ContainerLocation:
        """Returns once the container's own server answers, or raises StartFailed with why it does not."""

    @abstractmethod
    def resume(self, run: Run, container: Container, abort: threading.Event) -> ContainerLocation:
        """Waits for a container whose start was cut short. Raises StartFailed if it is not worth keeping."""

    @abstractmethod
    def containers(self) -> Mapping[str, Container]:
        """Lists this hub's containers by their run's id. It may be a moment behind, or omit those that ended."""

    @abstractmethod
    def find(self, run: Run) -> Container | None:
        """Returns the run's container. None means that there is certainly none."""

    def seems_alive(self, location: ContainerLocation) -> bool | None:
        """Tells cheaply whether a container still runs, so that no list is needed. None is that it cannot."""
        return None

    def wait_for_an_end(self, locations: Sequence[ContainerLocation], most_s: float) -> None:
        """Waits for this long, or less if it sees one of these containers end."""
        time.sleep(most_s)

    @abstractmethod
    def server_of(self, run: Run) -> JupyterServer:
        """Returns the address and the token of a running container's server."""

    @abstractmethod
    def explain_end(self, run: Run, container: Container | None) -> Reason:
        """Returns why a run's container is not alive, for a workspace and for a job alike."""

    def has_succeeded(self, run: Run) -> bool:
        """Tells cheaply whether it is certain that a job's command gave 0, and that none of its processes is left."""
        return False

    def never_ran(self, run: Run, container: Container | None) -> bool:
        """Tells whether it is certain that a job's command has not run, and now never will. `container` is as it was
        before any stop.
        """
        return False

    def job_output(self, run: Run) -> bytes | None:
        """Returns the end of a job's output, unless its container writes that to the job's file by itself."""
        return None

    def open_pipe(self, run: Run, command: Sequence[str]) -> AbstractAsyncContextManager[Pipe]:
        """Runs a program in a running container. This alone never blocks. Leaving it ends the program's input."""
        raise Unavailable("On this hub no command can be run inside a job.")

    def memory_used_mb(self, run: Run) -> int | None:
        """Returns the RAM that a running container uses now, if that is cheap to know."""
        return None

    def grant_in(self, run: Run) -> Grant:
        """Returns the grant as the run's container has it now. It may have changed since the labels were made."""
        return run.grant

    def why_gpus_stay(self) -> str | None:
        """Says why no workspace here can take or give back a GPU while it runs, or None if they can. It is cheap."""
        return "Its engine cannot change the devices of a running container."

    def device_control(self, run: Run) -> DeviceControl:
        """Returns the means to change a live container's devices, or raises Refused with why there are none."""
        raise Refused(because("gpus_stay", why=self.why_gpus_stay()))

    def demand_of(self, run: Run) -> Demand:
        """Returns the programs' side of a running workspace on demand, or raises Refused."""
        raise Refused(because("gpus_stay", why=self.why_gpus_stay()))

    def wait_for_a_demand(self, most_s: float) -> None:
        """Waits for this long, or less if a process in a workspace begins to wait for the GPU."""
        time.sleep(most_s)

    def share_control(self, run: Run) -> ShareControl:
        """Returns the means to resize a running share, or raises Refused with why there are none."""
        raise Refused("On this hub a share cannot be resized. For another size, stop it and choose again.")

    @abstractmethod
    def terminate(self, container: Container, grace_s: int | None) -> None:
        """Sends SIGTERM, and SIGKILL after `grace_s` or else the container's own time. Waits for its end."""

    @abstractmethod
    def remove(self, run: Run, container: Container | None) -> None:
        """Removes all that was made for a run, but for the home. Its devices can then be granted again."""

    def runs_with_parts(self) -> set[str]:
        """Returns the ids of the runs for which something besides a container exists, such as a network."""
        return set()

    def remove_parts(self, run_id: str) -> None:
        """Removes what exists for a run besides its container."""
