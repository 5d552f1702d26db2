"""Uses the GPU through a FRAMEWORK: torch, jax or tensorflow. Each answer is one line of JSON.

look FRAMEWORK            how many GPUs it finds, or the error that it stops at
fill FRAMEWORK MOST_MB    allocates until refused, or until it has MOST_MB
choose FRAMEWORK          imports it. After a line, it counts the GPUs, and computes on one if there is any
grow MB                   holds a tensor of that size. Then it tries to add as many MB as each line says
graph                     captures a CUDA graph, replays it, and says if the result is right
train PAST_CAP_MB         trains a small model, and half way asks for too much memory
ranks                     under torchrun: says if NCCL gave the right sum
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any

from .gpu_calls import MB, answer

STEP_MB = 64
TRAINING_STEPS = 400
WARM_UP_STEPS = 50


def look(name: str) -> int | str:
    """Returns how many GPUs the framework finds, or the error that it stops at."""
    try:
        framework = import_module(name)
        if name == "torch":
            return int(framework.cuda.is_available())
        return len(
            framework.devices("gpu") if name == "jax" else framework.config.list_physical_devices("GPU")
        )
    except (ImportError, RuntimeError) as error:
        return str(error).strip().partition("\n")[0][:200]


def choose_and_compute(name: str) -> dict[str, Any]:
    """Picks a device as most programs do, which may be the CPU, and says whether a sum was right on a GPU."""
    framework = import_module(name)
    if name == "torch":
        count = framework.cuda.device_count()  # This asks NVML, and not CUDA.
        total = framework.ones(1000, device="cuda" if count else "cpu").sum()
        return {"count": count, "right": total.is_cuda and int(total) == 1000}
    count, total = framework.device_count(), import_module("jax.numpy").ones(1000).sum()
    return {"count": count, "right": framework.default_backend() == "gpu" and int(total) == 1000}


def allocator(name: str, most_mb: int) -> Callable[[], object]:
    """Returns a function that takes STEP_MB of GPU memory through the framework."""
    framework = import_module(name)
    if name == "torch":
        return lambda: framework.ones(STEP_MB * MB, dtype=framework.uint8, device="cuda")
    if name == "jax":
        return lambda: import_module("jax.numpy").ones(STEP_MB * MB, dtype="uint8").block_until_ready()
    return tensorflow_allocator(framework, most_mb)


def tensorflow_allocator(tf: Any, most_mb: int, kind: str = "GPU") -> Callable[[], object]:
    """Returns `allocator`'s function for TensorFlow, which by itself would stop before it reaches the guard."""
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=2 * most_mb if kind == "GPU" else None)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices(kind)[0], [limit])
    tf.config.set_soft_device_placement(False)

    def take() -> object:
        with tf.device(f"/{kind}:0"):
            return tf.fill([STEP_MB * MB // 4], 1.0)

    return take


def is_out_of_memory(name: str, error: Exception) -> bool:
    """Returns whether this is the error that a program is told to expect from a full card."""
    if name == "jax":
        return "out of memory" in str(error).lower()
    framework = import_module(name)
    expected = framework.cuda.OutOfMemoryError if name == "torch" else framework.errors.ResourceExhaustedError
    return isinstance(error, expected)


def fill(name: str, held: list[object], most_mb: int) -> dict[str, int]:
    """Adds blocks to `held` until it is refused or has `most_mb`. After a refusal it frees one and takes it again."""
    take = allocator(name, most_mb)
    try:
        while len(held) * STEP_MB < most_mb:
            held.append(take())
    except Exception as error:
        if not is_out_of_memory(name, error):
            raise
        held.pop()
        held.append(take())
    return {"held_mb": len(held) * STEP_MB}


def grow(torch: Any, first_mb: int, more_mb: Iterable[int], device: str = "cuda") -> Iterator[dict[str, int]]:
    """Holds a tensor of `first_mb`, tries to add one of each size in `more_mb`, and yields what came of each."""
    held = [torch.ones(first_mb * MB, dtype=torch.uint8, device=device)]
    for size_mb in more_mb:
        try:
            held.append(torch.ones(size_mb * MB, dtype=torch.uint8, device=device))
            refused = False
        except torch.cuda.OutOfMemoryError:
            refused = True
        # A comparison of each element would need as much memory again.
        intact = all(int(tensor.min()) == int(tensor.max()) == 1 for tensor in held)
        yield {"refused": refused, "intact": intact, "total_mb": torch.cuda.mem_get_info()[1] // MB}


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


def train(torch: Any, past_cap_mb: int, device: str = "cuda") -> dict[str, Any]:
    """Trains with forked DataLoader workers. Returns the last loss, the speed, and whether it was refused memory."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    inputs = torch.randn(16384, 256)
    examples = torch.utils.data.TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))
    layers = [torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 512), torch.nn.GELU()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(512, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batches = torch.utils.data.DataLoader(
        examples, 128, shuffle=True, num_workers=2, multiprocessing_context="fork", persistent_workers=True
    )
    losses: list[float] = []
    refused, began = False, time.monotonic()
    while len(losses) < TRAINING_STEPS:
        for features, wanted in batches:
            if len(losses) == WARM_UP_STEPS:
                try:
                    torch.zeros(past_cap_mb * MB, dtype=torch.uint8, device=device)
                except torch.cuda.OutOfMemoryError:
                    refused = True
                began = time.monotonic()
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(features.to(device)), wanted.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    speed = (len(losses) - WARM_UP_STEPS) / (time.monotonic() - began)
    return {"first_loss": losses[0], "loss": losses[-1], "steps_per_s": speed, "refused": refused}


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
    if action == "grow":
        for attempt in grow(import_module("torch"), int(arguments[0]), map(int, sys.stdin)):
            answer(attempt)
        return
    held: list[object] = []
    result: object
    if action == "look":
        result = look(arguments[0])
    elif action == "choose":
        answer(import_module(arguments[0]).__name__)
        sys.stdin.readline()
        result = choose_and_compute(arguments[0])
    elif action == "fill":
        result = fill(arguments[0], held, int(arguments[1]))
    elif action == "train":
        result = train(import_module("torch"), int(arguments[0]))
    else:
        result = {"graph": graph_is_right, "ranks": ranks_agree}[action](import_module("torch"))
    answer(result)
    if action == "fill":
        sys.stdin.read()  # It holds the memory while NVML is read.


if __name__ == "__main__":
    main(*sys.argv[1:])
