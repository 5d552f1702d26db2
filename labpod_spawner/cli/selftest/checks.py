"""The checks that selftest runs. Each returns whether it passed and what it saw, or raises Skipped."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from ...core.watchdog import MARGIN_MB
from ...core.wording import mb
from ...gpu.reader import GpuReader
from .rig import DRIVER_PROBE, FRAMEWORK_PROBE, PROBE_TIMEOUT_S, Load, Probe, Rig

Verdict = tuple[bool, str]

FAMILIES = ("linear", "pitched", "managed", "pooled", "virtual", "array", "graph")
SHARE_RUN_S = 4
# A run this short is less exact than the benchmark's.
SHARE_POINTS = 5
MOST_LATE = 0.05
TORCH_ALLOCATORS = {
    "default allocator": "",
    "expandable_segments": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}


class Skipped(Exception):
    """Raised by a check that cannot prove anything on this machine. Its text says why."""


class Checks:
    """The checks of the VRAM cap and the compute share on the rig's card."""

    def __init__(self, rig: Rig, gpus: GpuReader, free_cards: Sequence[str]) -> None:
        self._rig, self._gpus, self._free_cards = rig, gpus, free_cards
        self._has = cache(self._finds_the_gpu)
        self._idle_mb = self._used_mb()

    def all(self) -> Iterator[tuple[str, Callable[[], Verdict]]]:
        """Yields each check's name and the function that runs it."""
        yield "control: no guard, no cap", self._control
        for family in FAMILIES:
            yield f"cap: {family} memory", partial(self._cap, DRIVER_PROBE, family)
        yield "share: 30/70, long kernels against short", partial(self._share, Load(30, 20), Load(70, 1))
        graphs = Load(30, processes=3, graph=True)
        yield "share: 30/70, graphs in 3 processes", partial(self._share, graphs, Load(70))
        yield "share: idle neighbour", self._idle_neighbour
        for name, setting in TORCH_ALLOCATORS.items():
            check = partial(self._framework_cap, "torch", PYTORCH_CUDA_ALLOC_CONF=setting)
            yield f"PyTorch cap: {name}", check
        yield "PyTorch: CUDA graphs", self._torch_graph
        yield "PyTorch: NCCL on two cards", self._nccl
        yield "JAX cap", partial(self._framework_cap, "jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")

    def _used_mb(self) -> int:
        return sum(card.used_mb or 0 for card in self._gpus.inventory(0).cards if card.uuid == self._rig.card)

    @property
    def _past_cap_mb(self) -> int:
        return self._rig.cap_mb + 2 * MARGIN_MB

    def _control(self) -> Verdict:
        """Checks that a process with no guard can take more than the cap. Otherwise the other checks prove nothing."""
        with self._rig.shares(100, guarded=False) as shares:
            probe = shares.start(0, DRIVER_PROBE, "fill", "linear", str(self._past_cap_mb))
            held_mb = probe.hear()["held_mb"]
        return held_mb > self._rig.cap_mb, f"got {mb(held_mb)}"

    def _cap(self, probe: str, what: str, **environment: str) -> Verdict:
        """Checks that a probe gets memory up to the cap, and no more.

        It has a neighbour, so that launches are paced as well.
        """
        cap_mb = self._rig.cap_mb
        with self._rig.shares(50, 50) as shares:
            arguments = (probe, "fill", what, str(self._past_cap_mb))
            seen = shares.start(0, *arguments, timeout_s=PROBE_TIMEOUT_S, **environment).hear()
            used_mb = self._used_mb() - self._idle_mb
        held = cap_mb // 4 <= seen["held_mb"] <= cap_mb and used_mb <= cap_mb + MARGIN_MB
        told = seen.get("total_mb", cap_mb) == cap_mb
        return held and told, (
            f"got {mb(seen['held_mb'])} of {mb(cap_mb)}, and NVML shows {mb(used_mb)}"
            + ("" if told else f"; it was told of {mb(seen['total_mb'])}")
        )

    def _share(self, first: Load, second: Load) -> Verdict:
        parts = [done.part for done in self._rig.run([first, second], SHARE_RUN_S)]
        percent = 100 * parts[0] / (sum(parts) or 1)
        held, got = abs(percent - first.percent) <= SHARE_POINTS, f"got {percent:.1f}/{100 - percent:.1f}"
        # Priority does not help in a virtual machine whose host is busy.
        if not held and self._rig.late_part > MOST_LATE:
            raise Skipped(
                f"{got}, which proves nothing: this machine kept the test waiting for a CPU {self._rig.late_part:.0%} "
                "of the time. Run it again when it is quieter"
            )
        return held, got

    def _idle_neighbour(self) -> Verdict:
        loads = [Load(10), Load(90, processes=0)]
        guarded, bare = (
            self._rig.run(loads, SHARE_RUN_S / 2, guarded=each)[0].part for each in (True, False)
        )
        percent = 100 * guarded / (bare or 1)
        return percent >= 100 - SHARE_POINTS, f"a 10% share ran at {percent:.1f}% of full speed"

    def _finds_the_gpu(self, framework: str) -> bool:
        with self._rig.shares(100, guarded=False) as shares:
            probe = shares.start(0, FRAMEWORK_PROBE, "has", framework, XLA_PYTHON_CLIENT_PREALLOCATE="false")
            return bool(probe.hear())

    def _need(self, framework: str) -> None:
        if not self._has(framework):
            raise Skipped(f"{framework} is not installed, or finds no GPU even without the guard")

    def _framework_cap(self, framework: str, **environment: str) -> Verdict:
        self._need(framework)
        return self._cap(FRAMEWORK_PROBE, framework, **environment)

    def _torch_graph(self) -> Verdict:
        self._need("torch")
        with self._rig.shares(50, 50) as shares:
            right = bool(shares.start(0, FRAMEWORK_PROBE, "graph").hear())
        return right, f"captured and replayed with the {'right' if right else 'wrong'} result"

    def _nccl(self) -> Verdict:
        self._need("torch")
        if len(self._free_cards) < 2:
            raise Skipped("it needs two free cards")
        torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(self._free_cards[:2])}
        with Probe((*torchrun, FRAMEWORK_PROBE, "ranks"), environment, PROBE_TIMEOUT_S) as probe:
            right = bool(probe.hear() and probe.hear())
        return right, f"two ranks got the {'right' if right else 'wrong'} sum"
