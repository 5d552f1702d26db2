"""Uses the GPU through PyTorch or JAX. Each answer is one line of JSON.

framework_probe.py has torch|jax             whether it is installed and finds a GPU
framework_probe.py fill torch|jax MOST_MB    allocates until refused, or until it has MOST_MB
framework_probe.py graph                     captures a CUDA graph, replays it, and says if the result is right
framework_probe.py ranks                     under torchrun: says if NCCL gave the right sum
"""

import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

MB = 2**20
STEP_MB = 64


def has(name: str) -> bool:
    """Returns whether the framework is installed and finds a GPU."""
    try:
        framework = import_module(name)
        return bool(framework.cuda.is_available() if name == "torch" else framework.devices("gpu"))
    except (ImportError, RuntimeError):
        return False


def allocator(name: str) -> Callable[[], object]:
    """Returns a function that takes STEP_MB of GPU memory through the framework."""
    framework = import_module(name)
    if name == "torch":
        return lambda: framework.ones(STEP_MB * MB, dtype=framework.uint8, device="cuda")
    return lambda: import_module("jax.numpy").ones(STEP_MB * MB, dtype="uint8").block_until_ready()


def fill(take: Callable[[], object], held: list[object], most_mb: int) -> dict[str, int]:
    """Adds blocks to `held` until it is refused or has `most_mb`. After a refusal it frees one and takes it again."""
    try:
        while len(held) * STEP_MB < most_mb:
            held.append(take())
    except (RuntimeError, ValueError) as error:
        if "out of memory" not in str(error).lower():
            raise
        held.pop()
        held.append(take())
    return {"held_mb": len(held) * STEP_MB}


def graph_is_right(torch: Any) -> bool:
    """Captures and replays a CUDA graph, and returns whether the result is right."""
    total, graph = torch.zeros(MB, device="cuda"), torch.cuda.CUDAGraph()
    # These launches leave the guard with events to ask about while the capture runs.
    for _ in range(100):
        total += 1
    with torch.cuda.graph(graph):
        for _ in range(100):
            total += 1
    for _ in range(10):
        graph.replay()
    return bool((total == 1100).all())


def ranks_agree(torch: Any) -> bool:
    """Adds up a number across two ranks with NCCL, and returns whether the sum is right."""
    rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl")
    total = torch.tensor([rank + 1], device="cuda")
    torch.distributed.all_reduce(total)
    agree = int(total) == 3
    torch.distributed.destroy_process_group()
    return agree


def main(action: str, *arguments: str) -> None:
    """Does one action, and prints its result as JSON."""
    held: list[object] = []
    result: object
    if action == "has":
        result = has(arguments[0])
    elif action == "fill":
        result = fill(allocator(arguments[0]), held, int(arguments[1]))
    else:
        result = {"graph": graph_is_right, "ranks": ranks_agree}[action](import_module("torch"))
    print(json.dumps(result), flush=True)
    if action == "fill":
        sys.stdin.read()  # It holds the memory while NVML is read.


if __name__ == "__main__":
    main(*sys.argv[1:])
