"""The guard against its targets, each beside an unguarded control: python -m benchmarks.sharing

It uses the simulator, unless --gpu names a real card that nobody is using.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from labpod_spawner.cli.selftest.rig import Load, Rig
from labpod_spawner.simulator.hostfile import read_host
from labpod_spawner.simulator.machine import SimulatedMachine

from .figures import report

CONTENDED = {
    "30/70": [Load(30), Load(70)],
    "10/30/60": [Load(10), Load(30), Load(60)],
    "30/70, 4 processes against 1": [Load(30, processes=4), Load(70)],
    "30/70, 1 process against 4": [Load(30), Load(70, processes=4)],
    "30/70, 20 ms kernels against 1 ms": [Load(30, 20), Load(70, 1)],
    "30/70, 1 ms kernels against 20 ms": [Load(30, 1), Load(70, 20)],
    "10/30/60, 20 ms in 4 processes against 1 ms": [Load(10, 20, processes=4), Load(30, 1), Load(60, 1)],
    "30/70, graphs queued 400 deep": [Load(30, graph=True, queue=400), Load(70)],
    "30/70, waiting for each 1 ms kernel": [Load(30, 1, queue=1), Load(70, 1, queue=1)],
}
UNCONTENDED = {
    "10% alone on the card": (98, [Load(10)]),
    "10% with an idle neighbour": (98, [Load(10), Load(90, processes=0)]),
    "10% beside a neighbour that uses 5% in 1 ms kernels": (
        90,
        [Load(10), Load(90, 1, queue=1, every_ms=20)],
    ),
    "10% beside a neighbour that uses 5% in 10 ms kernels": (
        90,
        [Load(10), Load(90, 10, queue=1, every_ms=200)],
    ),
}


def with_control(rig, loads, seconds):
    return [rig.run(loads, seconds, guarded=guarded) for guarded in (True, False)]


def shares(rig, seconds):
    for name, loads in CONTENDED.items():
        runs = with_control(rig, loads, seconds)
        totals = [sum(done.part for done in run) for run in runs]
        parts = [[100 * done.part / total for done in run] for run, total in zip(runs, totals, strict=True)]
        close = all(abs(part - load.percent) <= 3 for part, load in zip(parts[0], loads, strict=True))
        guarded, control = ("/".join(f"{part:.1f}" for part in run) for run in parts)
        total = 100 * totals[0] / totals[1]
        yield report(
            name, f"{guarded}, total {total:.1f}%", control, "3 points, 95%", met=close and total >= 95
        )
    for name, (least, loads) in UNCONTENDED.items():
        guarded, control = (run[0].part for run in with_control(rig, loads, seconds))
        percent = 100 * guarded / control
        yield report(
            name, f"{percent:.1f}% of the control", f"{control:.1%} busy", f"{least}%", met=percent >= least
        )
    loads = [Load(90, 20, queue=400), Load(10, 0.01, queue=1, every_ms=500)]
    guarded, control = (run[1].slowest_ms for run in with_control(rig, loads, seconds))
    yield report(
        "An idle workspace's next kernel, slowest",
        f"{guarded:.1f} ms",
        f"{control:.1f} ms",
        "100 ms",
        met=guarded < 100,
    )


def call_costs(rig, folder):
    program, source = folder / "call_cost", Path(__file__).with_name("call_cost.c")
    search = [f"-L{each}" for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    subprocess.run(
        ["cc", "-O2", "-Wall", "-Wextra", "-Werror", source, "-o", program, *search, "-l:libcuda.so.1"],
        check=True,
    )
    rounds = {True: [], False: []}
    for guarded in (True, False) * 9:
        with rig.shares(100, guarded=guarded) as one:
            said = subprocess.check_output(program, env={**os.environ, **one.environments[0]})
        rounds[guarded].append(list(map(float, said.split())))
    for column, (name, most_ns) in enumerate(
        {"A launch, alone on the card": 15, "An allocation and free": 500}.items()
    ):
        guarded, control = (statistics.median(each[column] for each in rounds[key]) for key in (True, False))
        added = guarded - control
        yield report(
            name,
            f"{added:.1f} ns added, {guarded / control:.2f} times",
            f"{control:.1f} ns",
            f"{most_ns} ns",
            met=added < most_ns,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", metavar="UUID")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.gpu:
            machine, devices = SimulatedMachine(Path(folder)), read_host(Path("lab"))
            machine.set_devices(devices)
            os.environ.update(machine.environment)
        rig = Rig(options.gpu or devices[0].uuid, cap_mb=4096)
        print("| Measure | Guarded | Unguarded | Target | |\n|---|---|---|---|---|")
        sys.exit(not all([*call_costs(rig, Path(folder)), *shares(rig, options.seconds)]))


if __name__ == "__main__":
    main()
