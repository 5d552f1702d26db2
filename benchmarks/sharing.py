"""The guard against its targets, each beside an unguarded control: python -m benchmarks.sharing

It uses the simulator, unless --gpu names a real card that nobody is using.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import combinations_with_replacement
from pathlib import Path

from labpod_spawner.cli.selftest.loads import Load, idle, overlapped
from labpod_spawner.cli.selftest.rig import Rig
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
    "10% with an idle neighbour": (98, [Load(10), idle(90)]),
    "10% beside a neighbour that uses 5% in 1 ms kernels": (
        90,
        [Load(10), Load(90, 1, queue=1, every_ms=20)],
    ),
    "10% beside a neighbour that uses 5% in 10 ms kernels": (
        90,
        [Load(10), Load(90, 10, queue=1, every_ms=200)],
    ),
}
SHAPES = {
    "steady": Load(0),
    "overlapped": overlapped(0),
    "bursts": Load(0, 2, step=100, pause_ms=300),
    "decoding": Load(0, 0.2, step=40, pause_ms=1),
    "streams": Load(0, 1, queue=16, streams=4),
    "graphs": Load(0, 0.2, step=100, graph=True),
}
DEEP_QUEUES = {
    "8 s of kernels": Load(10, 20, queue=400),
    "overlapped steps of 0.4 s": Load(10, 10, step=40, cpu_ms=380),
}


def with_control(rig, loads, seconds):
    return [rig.run(loads, seconds, guarded=guarded) for guarded in (True, False)]


def steady(rig, seconds):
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


def parts_due(percents, alone):
    """Each is due the smaller of its share and what it uses alone, and the rest goes to the other."""
    first, second = (min(percent, 100 * most) for percent, most in zip(percents, alone, strict=True))
    return [min(100 * alone[0], 100 - second), min(100 * alone[1], 100 - first)]


def shapes(rig, seconds):
    alone, overlap = {}, {}
    for name, shape in SHAPES.items():
        load = replace(shape, percent=10)
        control = rig.run([load], seconds / 2, guarded=False)[0].part
        # On a real card, kernels in several streams run at the same time.
        alone[name], overlap[name] = min(1, control), max(1, control)
        ratios = [rig.run(loads, seconds / 2)[0].part / control for loads in ([load], [load, idle(90)])]
        got = "{:.3f} alone, {:.3f} beside an idle neighbour".format(*ratios)
        yield report(name.capitalize(), got, f"{control:.1%} busy", "0.97", met=min(ratios) >= 0.97)
    for names in combinations_with_replacement(SHAPES, 2):
        control = None
        for percents in [(30, 70), (70, 30)][: len(set(names))]:
            loads = [replace(SHAPES[name], percent=each) for name, each in zip(names, percents, strict=True)]
            control = control or rig.run(loads, seconds, guarded=False)
            parts, bare = (
                [100 * done.part / overlap[name] for done, name in zip(run, names, strict=True)]
                for run in (rig.run(loads, seconds), control)
            )
            due, total = parts_due(percents, [alone[name] for name in names]), 100 * sum(parts) / sum(bare)
            # The split and the total have a target each, so the split is of the work that was done.
            off = abs(parts[0] / sum(parts) - due[0] / sum(due)) * 100
            yield report(
                f"{names[0].capitalize()} at {percents[0]} against {names[1]}",
                "{:.1f}/{:.1f} for {:.1f}/{:.1f} due, {:.1f} points, total {:.1f}%".format(
                    *parts, *due, off, total
                ),
                "{:.1f}/{:.1f}".format(*bare),
                "3 points, 95%",
                met=off <= 3 and total >= 95,
            )


def short_kernels(rig, seconds):
    guarded, control = (run[0].part for run in with_control(rig, [Load(10, 0.05, step=1), Load(90)], seconds))
    name = "10% that waits for each 50 µs kernel, beside a busy 90%"
    yield report(name, f"{guarded:.1%}", f"{control:.1%}", "No less", met=guarded >= control)


def waking(rig, seconds):
    """The neighbour wakes after 2 s. Its part is counted from 2 s after that."""
    for name, deep in DEEP_QUEUES.items():
        loads = [deep, Load(90, wakes_after_s=2)]
        guarded, control = (rig.run(loads, 7, guarded=each, count_after_s=4)[1] for each in (True, False))
        yield report(
            f"90% wakes beside {name}: its first kernel, and its part after 2 s",
            f"{guarded.first_ms:.1f} ms, {guarded.part:.1%}",
            f"{control.first_ms:.1f} ms, {control.part:.1%}",
            "100 ms more, 3 points",
            met=guarded.first_ms < control.first_ms + 100 and abs(guarded.part - 0.9) <= 0.03,
        )


def pacer(rig, seconds):
    rig.run([Load(30), Load(70)], seconds)
    part = rig.latest.pacer_cpu_s / seconds
    yield report("The pacer on a contended card", f"{part:.1%} of a core", "", "3%", met=part <= 0.03)


def call_costs(rig, seconds):
    with tempfile.TemporaryDirectory() as folder:
        yield from call_costs_in(rig, Path(folder))


def call_costs_in(rig, folder):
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


PARTS = {each.__name__: each for each in (call_costs, steady, short_kernels, waking, pacer, shapes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", metavar="UUID")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.gpu:
            machine, devices = SimulatedMachine(Path(folder)), read_host(Path("lab"))
            machine.set_devices(devices)
            os.environ.update(machine.environment)
        rig = Rig(options.gpu or devices[0].uuid, cap_mb=4096)
        print("| Measure | Guarded | Unguarded | Target | |\n|---|---|---|---|---|")
        met = [row for part in options.only for row in PARTS[part](rig, options.seconds)]
        sys.exit(not all(met))


if __name__ == "__main__":
    main()
