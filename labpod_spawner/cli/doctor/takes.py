"""The check that a card leaves a running container and comes back, on the admin's own driver."""

from collections.abc import Callable
from typing import Any

from ...core.errors import Refused
from ...scheduling.engine import Engine
from ...store.records import Run
from .finding import Finding

REPORT_IT = "Please report it, with the output of `labpod-spawner selftest`."


def try_takes(engine: Engine[Any], run: Run, compute: Callable[[], dict[str, Any]]) -> Finding:
    """Gives the run's devices back and takes them, twice. Its row keeps them all along, so nobody else gets them.

    `compute` starts a program that uses what CUDA finds and stays, and returns what `checkup.gpus` does.
    """
    name = f"take {run.grant.mode}"
    if not run.takes_gpus:
        if why := engine.why_gpus_stay():
            return Finding(name, "skipped", f"A running workspace cannot take or give back a GPU here. {why}")
        fix = "The warning above says why. Until it is fixed, another GPU needs a restart of the workspace."
        return Finding(name, "warning", "The container could only be made with fixed devices.", fix)
    try:
        problem = _problem(engine, run, compute) or _problem(engine, run, compute)
    except Refused as error:
        problem = error.detail
    if problem:
        return Finding(name, "failed", problem, REPORT_IT)
    return Finding(name, "passed", "A running container gives its GPU back, takes it again, and computes.")


def _problem(engine: Engine[Any], run: Run, compute: Callable[[], dict[str, Any]]) -> str | None:
    control = engine.device_control(run)
    if not control.holders():
        return "A program that computes is not seen to hold its GPU."
    control.end_holders(0)
    control.remove()
    control.end_holders(0)
    if control.is_in_reach():
        return "The container still refers to its GPU once the programs that used it have ended."
    control.forget()
    if compute()["memory_mb"]:
        return "CUDA still finds a GPU in a container that has given it back."
    control.add()
    if len((found := compute())["memory_mb"]) != len(run.grant.devices):
        return f"CUDA cannot use a GPU that a running container has taken: {found.get('error', 'its count is wrong')}."
    return None
