"""The checks through PyTorch, JAX and TensorFlow. They need a real card: the CUDA runtime refuses the simulator."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from ...core.placement.grant import SHARE_ENVIRONMENT
from .cap_checks import CapChecks
from .probe import FRAMEWORK_PROBE
from .results import Check, Result, Skipped, verdict
from .rig import Rig
from .take_checks import TakeChecks

TORCH_ALLOCATORS = {
    "default allocator": "",
    "expandable_segments": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
# JAX stops at a fraction of the total that it is told, which is the cap. Only over 1 does it reach the guard. It
# refuses to start if the fraction's older name is set too.
JAX_SETTINGS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_CLIENT_MEM_FRACTION": "4",
    "XLA_PYTHON_CLIENT_MEM_FRACTION": "",
}


class FrameworkChecks:
    """Checks that real frameworks give right results in a share, and meet its cap as they would a full card."""

    def __init__(
        self, rig: Rig, caps: CapChecks, takes: TakeChecks, free_cards: Callable[[], Sequence[str]]
    ) -> None:
        self._rig = rig
        self._caps = caps
        self._takes = takes
        self._free_cards = free_cards
        self._seen_unguarded = cache(partial(self._look, guarded=False))

    def all(self) -> dict[str, Check]:
        """Returns the checks by name, in the order in which they run."""
        allocators = {name: {"PYTORCH_CUDA_ALLOC_CONF": it} for name, it in TORCH_ALLOCATORS.items()}
        return {
            "PyTorch: training": self._training,
            **{f"PyTorch cap: {name}": partial(self._cap, "torch", **it) for name, it in allocators.items()},
            **{f"PyTorch grow: {name}": partial(self._torch_grow, **it) for name, it in allocators.items()},
            "PyTorch: waits on demand": partial(self._on_demand, "torch"),
            "PyTorch: CUDA graphs": self._torch_graph,
            "PyTorch: NCCL on two cards": self._nccl,
            "JAX cap": partial(self._cap, "jax", **JAX_SETTINGS),
            "JAX: waits on demand": partial(self._on_demand, "jax"),
            "TensorFlow: finds the GPU": partial(self._finds_the_gpu, "tensorflow"),
            "TensorFlow cap": partial(self._cap, "tensorflow", **SHARE_ENVIRONMENT),
        }

    def _look(self, framework: str, *, guarded: bool) -> Any:
        with self._rig.shares(100, guarded=guarded) as shares:
            return shares.start(0, FRAMEWORK_PROBE, "look", framework, **SHARE_ENVIRONMENT).hear()

    def _need(self, framework: str) -> None:
        seen = self._seen_unguarded(framework)
        if not seen or isinstance(seen, str):
            raise Skipped(f"{framework} {_found(seen)} even without the guard")

    def _finds_the_gpu(self, framework: str) -> Result:
        """Checks that the guard changes nothing. A framework that finds no GPU would use the CPU in silence."""
        bare, guarded = self._seen_unguarded(framework), self._look(framework, guarded=True)
        if guarded == bare:
            self._need(framework)
        return verdict(guarded == bare, f"it {_found(guarded)} in a share, and {_found(bare)} with no guard")

    def _cap(self, framework: str, **environment: str) -> Result:
        self._need(framework)
        return self._caps.stops_at_the_cap(FRAMEWORK_PROBE, framework, **environment)

    def _on_demand(self, framework: str) -> Result:
        self._need(framework)
        return self._takes.waits(FRAMEWORK_PROBE, "choose", framework, **SHARE_ENVIRONMENT)

    def _torch_grow(self, **environment: str) -> Result:
        self._need("torch")
        return self._caps.follows_a_raised_cap(FRAMEWORK_PROBE, **environment)

    def _train(self, *, guarded: bool) -> Any:
        with self._rig.shares(50, 50, guarded=guarded) as shares:
            # cuBLAS gives the same result twice only with this.
            arguments = FRAMEWORK_PROBE, "train", self._caps.past_cap_mb
            return shares.start(0, *arguments, CUBLAS_WORKSPACE_CONFIG=":4096:8").hear()

    def _training(self) -> Result:
        self._need("torch")
        return judge_training(self._train(guarded=True), self._train(guarded=False))

    def _torch_graph(self) -> Result:
        self._need("torch")
        with self._rig.shares(50, 50) as shares:
            right = bool(shares.start(0, FRAMEWORK_PROBE, "graph").hear())
        return verdict(right, f"captured and replayed with the {'right' if right else 'wrong'} result")

    def _nccl(self) -> Result:
        self._need("torch")
        if len(cards := self._free_cards()) < 2:
            raise Skipped("it needs two free cards")
        torchrun = (
            "torch.distributed.run",
            "--standalone",
            "--nproc-per-node=2",
            "--module",
            FRAMEWORK_PROBE,
        )
        with self._rig.shares(100, guarded=False) as shares:
            probe = shares.start(0, *torchrun, "ranks", CUDA_VISIBLE_DEVICES=",".join(cards[:2]))
            right = bool(probe.hear() and probe.hear())
        return verdict(right, f"two ranks got the {'right' if right else 'wrong'} sum")


def _found(seen: int | str) -> str:
    return f'stops at "{seen}"' if isinstance(seen, str) else f"finds {'the' if seen else 'no'} GPU"


def judge_training(guarded: dict[str, Any], bare: dict[str, Any]) -> Result:
    """Compares a training run beside an idle neighbour with one that has no guard."""
    same = math.isclose(guarded["loss"], bare["loss"], rel_tol=1e-5) and bare["loss"] < bare["first_loss"]
    past_cap = "it got OutOfMemoryError and carried on" if guarded["refused"] else "it was not refused"
    return verdict(
        same and guarded["refused"],
        f"loss {guarded['loss']:.6g} at {guarded['steps_per_s']:.0f} steps a second, and with no guard "
        f"{bare['loss']:.6g} at {bare['steps_per_s']:.0f}. Past the cap {past_cap}",
        guarded_loss=guarded["loss"],
        unguarded_loss=bare["loss"],
        guarded_steps_per_s=guarded["steps_per_s"],
        unguarded_steps_per_s=bare["steps_per_s"],
    )
