"""What a workspace holds while it runs."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ..errors import WrongValue
from ..limits.policy import Policy
from ..requests.request import Mode, Request
from ..wording.figures import counted, gb, listed, quoted

MIN_DEFAULT_MEMORY_MB = 8 * 1024
HOST_MEMORY_PART = 0.8
# MKL, OpenBLAS, NumExpr and PyTorch follow the first. Their own variables would overrule a user who changes it.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "JULIA_CPU_THREADS",
    "PYTHON_CPU_COUNT",
)
# Both reserve nearly all the VRAM they can see at start-up, which would fill the usage bar.
SHARE_ENVIRONMENT = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class Grant:
    """The devices that a workspace holds, and its part of them.

    `devices` go into the container. `cards` are the cards they are on, which differ only for a slice.
    `seat` names the period of a reservation, if it was granted as one of its seats. One that is `borrowed` lasts only
    until someone else needs it. A share or a slice keeps `card_part` of its card from others.
    """

    mode: Mode
    devices: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()
    model: str | None = None
    mig_profile: str | None = None
    vram_limit_mb: int | None = None
    compute_percent: int | None = None
    machine_part: float = 0.0
    seat: str | None = None
    borrowed: bool = False
    card_part: float = field(default=0, compare=False)

    @property
    def counts_as_cards(self) -> float:
        """How many whole cards it counts as in its owner's GPU time. A seat counts nothing."""
        if self.seat:
            return 0
        return len(self.cards) if self.mode == "whole" else max(self.card_part, self.machine_part)

    def is_within(self, other: "Grant") -> bool:
        """Tells whether it has nothing that the other lacks."""
        amounts = (self.vram_limit_mb, other.vram_limit_mb), (self.compute_percent, other.compute_percent)
        return set(self.devices) <= set(other.devices) and all((a or 0) <= (b or 0) for a, b in amounts)

    def is_like(self, other: "Grant") -> bool:
        """Tells whether the two differ by a resize at most."""
        return (self.mode, self.devices) == (other.mode, other.devices)

    def with_cap(self, cap_mb: int) -> "Grant":
        """Returns a share with another VRAM cap."""
        if cap_mb == self.vram_limit_mb:
            return self
        part = self.machine_part * cap_mb / (self.vram_limit_mb or cap_mb)
        return replace(self, vram_limit_mb=cap_mb, machine_part=part)

    def describe(self) -> str:
        """Returns a short text for pages and messages, such as "1 whole GPU, 80 GB"."""
        vram = f", {gb(self.vram_limit_mb)}" if self.vram_limit_mb else ""
        if self.mode == "whole":
            return f"{counted(len(self.devices), 'whole GPU')}{vram}"
        if self.mode == "shared":
            return f"Shared GPU{vram}, {self.compute_percent}% compute"
        if self.mode == "mig":
            return f"{self.mig_profile} slice{vram}"
        return "CPU only"


@dataclass(frozen=True)
class Limits:
    """A workspace's RAM, CPUs and image.

    After a resize, `kept_shm_mb` is the /dev/shm that it still has, and `wanted_memory_mb` any RAM that it did not get.
    """

    memory_mb: int
    cpus: float | None
    image: str
    kept_shm_mb: int | None = None
    wanted_memory_mb: int | None = None

    @property
    def shm_mb(self) -> int:
        """The size of /dev/shm, which is half of the RAM limit that it started with."""
        return self.kept_shm_mb or self.memory_mb // 2

    def thread_defaults(self, given: Collection[str]) -> dict[str, str]:
        """Returns the variables that size thread pools to the CPU limit, but for those that are `given` already."""
        names = [name for name in THREAD_VARIABLES if name not in given]
        return dict.fromkeys(names, str(math.ceil(self.cpus))) if self.cpus else {}


NO_LIMITS = Limits(0, None, "")


@dataclass(frozen=True)
class Defaults:
    """What a workspace gets unless its request says otherwise."""

    image: str
    host_memory_mb: int
    memory_mb: int | None = None
    cpus: float | None = None

    def limits(self, request: Request, grant: Grant) -> Limits:
        """Returns the limits for a request. The default RAM grows with the grant's part of the machine."""
        by_part = math.floor(grant.machine_part * HOST_MEMORY_PART * self.host_memory_mb)
        asked_mb = math.floor((request.memory_gb or 0) * 1024)
        memory_mb = asked_mb or self.memory_mb or max(by_part, MIN_DEFAULT_MEMORY_MB)
        # An even figure makes /dev/shm exactly half.
        return Limits(memory_mb - memory_mb % 2, request.cpus or self.cpus, request.image or self.image)


def check_choices(request: Request, policy: Policy, defaults: Defaults) -> None:
    """Raises Refused for memory, CPUs or an image that the admin does not offer."""
    for key, asked, most in (
        ("memory_gb", request.memory_gb, policy.max_memory_gb),
        ("cpus", request.cpus, policy.max_cpus),
    ):
        if asked is None:
            continue
        if most is None:
            raise WrongValue(
                f"This hub offers no choice of {key}. Leave it out.", key, "It can no longer be chosen."
            )
        if asked > most:
            problem = f"The most allowed is {most:g}."
            raise WrongValue(f"{key} cannot be {asked:g}. {problem}", key, problem)
    images = offered_images(policy, defaults)
    if request.image is not None and request.image not in images:
        problem = f"It must be one of {listed(images)}."
        raise WrongValue(f"image cannot be {quoted(request.image)}. {problem}", "image", problem)


def offered_images(policy: Policy, defaults: Defaults) -> list[str]:
    """Returns the images that a user may choose, the default first."""
    return list(dict.fromkeys([defaults.image, *policy.images]))
