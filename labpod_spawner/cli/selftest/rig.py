"""Runs plain processes in shares of one card, with the real guard and pacer but no Podman and no Hub."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...guard.files import LIBRARY, GuardFiles, create_files
from ...guard.pacer import CONTENDED_TICK_S, PacedShare, Pacer
from .priority import run_ahead_of_other_work

DRIVER_PROBE = str(Path(__file__).with_name("driver_probe.py"))
FRAMEWORK_PROBE = str(Path(__file__).with_name("framework_probe.py"))
PROBE_TIMEOUT_S = 45
START_IN_S = 0.3
PUNCTUAL_S = 0.002


class ProbeFailed(Exception):
    """Raised when a probe ends without an answer."""


class Probe:
    """A Python program that answers in lines of JSON. It is ended if it takes too long."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str], timeout_s: float) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the probe)
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self._deadline = threading.Timer(timeout_s, self._process.kill)
        self._deadline.start()

    def hurry(self) -> None:
        """Gives the process real-time priority, if we are allowed to."""
        run_ahead_of_other_work(self._process.pid)

    def say(self, value: object) -> None:
        """Sends one line of JSON to the process."""
        print(json.dumps(value), file=self._process.stdin, flush=True)

    def hear(self) -> Any:
        """Waits for the next line of JSON and returns its value. Raises ProbeFailed if the process ends first."""
        for line in self._process.stdout or ():
            try:
                return json.loads(line)
            except ValueError:
                continue  # Frameworks print things of their own.
        code = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise ProbeFailed(said[:300] or f"It gave no answer, and ended with code {code}.")

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *error: object) -> None:
        self._deadline.cancel()
        with self._errors, self._process:
            self._process.kill()


@dataclass(frozen=True)
class Load:
    """The GPU work that one workspace does in a test. With `every_ms` it rests between launches."""

    percent: int
    kernel_ms: float = 2
    processes: int = 1
    queue: int = 8
    every_ms: float = 0
    graph: bool = False


@dataclass(frozen=True)
class Done:
    """The work that one load got done. `part` is of the whole run's time. `slowest_ms` is from a launch to its end."""

    part: float
    slowest_ms: float


class Shares(ExitStack):
    """Temporary shares of one card, which take turns until it is closed.

    Without `guarded` they are the control, and run with no guard.
    """

    def __init__(self, card: str, percents: Sequence[int], cap_mb: int, *, guarded: bool = True) -> None:
        super().__init__()
        root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.folders = [root / str(index) for index in range(len(percents))]
        self.environments = [{"CUDA_VISIBLE_DEVICES": card} for _ in percents]
        # For how long the machine kept the pacer from a contended card.
        self.late_s = 0.0
        if not guarded:
            return
        self.pacer, shares = Pacer(), []
        for folder, percent, environment in zip(self.folders, percents, self.environments, strict=True):
            create_files(folder, cap_mb)
            environment["LD_PRELOAD"] = str(folder / LIBRARY)
            shares.append(PacedShare(folder.name, card, GuardFiles(folder), percent))
        self.pacer.set_shares(shares)
        self.pacer.tick()
        self._closing = threading.Event()
        threading.Thread(target=self._pace, name="pacer", daemon=True).start()
        self.callback(self._closing.set)

    def _pace(self) -> None:
        run_ahead_of_other_work(rank=2)
        while not self._closing.is_set():
            began = time.monotonic()
            self._closing.wait(wait_s := self.pacer.tick())
            if wait_s == CONTENDED_TICK_S:
                self.late_s += max(0, time.monotonic() - began - wait_s - PUNCTUAL_S)

    def start(self, index: int, *arguments: str, timeout_s: float = PROBE_TIMEOUT_S, **more: str) -> Probe:
        """Starts a probe in the share at `index`. `more` are extra environment variables."""
        return self.enter_context(Probe(arguments, {**self.environments[index], **more}, timeout_s))


class Rig:
    """Makes shares of one card, each with the same cap, and runs loads in them."""

    def __init__(self, card: str, cap_mb: int) -> None:
        self.card, self.cap_mb = card, cap_mb
        # The part of the last run for which the pacer was late.
        self.late_part = 0.0

    def shares(self, *percents: int, guarded: bool = True) -> Shares:
        """Returns new shares, one for each percentage. Use them in a `with` block."""
        return Shares(self.card, percents, self.cap_mb, guarded=guarded)

    @cached_property
    def rounds_per_ms(self) -> float:
        """How many rounds of the probe's kernel take one millisecond on this card. It is measured once."""
        with self.shares(100, guarded=False) as shares:
            probe = shares.start(0, DRIVER_PROBE, "calibrate")
            probe.hurry()
            return float(probe.hear())

    def run(self, loads: Sequence[Load], length_s: float, *, guarded: bool = True) -> list[Done]:
        """Runs the loads side by side, each in its own share, and returns what each got done.

        A load of no processes is an idle neighbour.
        """
        commands = [(DRIVER_PROBE, "work", work_argument(load, self.rounds_per_ms)) for load in loads]
        with self.shares(*(load.percent for load in loads), guarded=guarded) as shares:
            groups = [
                [
                    shares.start(index, *commands[index], timeout_s=length_s + PROBE_TIMEOUT_S)
                    for _ in range(load.processes)
                ]
                for index, load in enumerate(loads)
            ]
            done = run_together(loads, groups, length_s)
            self.late_part = shares.late_s / length_s
            return done


def work_argument(load: Load, rounds_per_ms: float) -> str:
    """Returns the JSON argument of `driver_probe.py work` for this load."""
    rounds = round(load.kernel_ms * rounds_per_ms)
    return json.dumps(
        {"rounds": rounds, "queue": load.queue, "every_s": load.every_ms / 1000, "graph": load.graph}
    )


def run_together(loads: Sequence[Load], groups: Sequence[Sequence[Probe]], length_s: float) -> list[Done]:
    """Starts all probes at the same moment, and returns what each load's group of probes got done."""
    probes = [probe for group in groups for probe in group]
    for probe in probes:
        probe.hear()
    for probe in probes:
        probe.hurry()
    start = time.monotonic() + START_IN_S
    for probe in probes:
        probe.say([start, start + length_s])
    answers = [[probe.hear() for probe in group] for group in groups]
    return [
        Done(
            sum(answer["done"] for answer in group) * load.kernel_ms / 1000 / length_s,
            max((answer["slowest_ms"] for answer in group), default=0),
        )
        for load, group in zip(loads, answers, strict=True)
    ]
