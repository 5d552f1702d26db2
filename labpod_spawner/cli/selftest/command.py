"""Picks a card that nobody is using, runs the checks, and reports."""

import argparse
import json
import os
import platform
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ...core.limits.policy import names_device
from ...core.placement.inventory import Card
from ...core.wording.figures import mb, quoted
from ...gpu.nvml import driver_version
from ...gpu.reader import GpuReader
from ...guard.files import built_library
from ..errors import CommandError
from .cap_checks import CapChecks
from .card_memory import CardMemory
from .driver_reports import DriverReports
from .framework_checks import FrameworkChecks
from .probe import ProbeFailed
from .results import Check, Result, Skipped, run_check
from .rig import Rig
from .share_checks import ShareChecks
from .take_checks import TakeChecks

SUMMARY = "Prove shares, and take and release, on this machine's own GPU. It needs no Podman and no Hub."
CAP_MB = 3072
SMALLEST_CARD_MB = CAP_MB + 1792
# Inside a container NVML hides other people's processes, but not their memory.
UNEXPLAINED_MB = 256
CHECK_TIMEOUT_S = 100
# With the time to open the driver and to clear up, the whole stays under 8 minutes.
ALL_TIMEOUT_S = 455


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `selftest`."""
    parser.add_argument(
        "--gpu", metavar="CARD", help="a UUID, index or name; without it, the first free card"
    )
    parser.add_argument(
        "--state-dir",
        type=Path,
        help="the hub's c.LabPod.state_dir, to keep off granted cards (./labpod-state)",
    )
    parser.add_argument(
        "--only", metavar="TEXT", default="", help="run only the checks with this in their name"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    """Runs the checks on one free card. Returns 1 if any failed, and otherwise 0."""
    began, gpus = time.monotonic(), GpuReader()
    card, *others = _free_cards(gpus, options.gpu, _granted_cards(options.state_dir))
    _check_the_guard_can_load()
    driver, rig = driver_version(), Rig(card.uuid, CAP_MB)
    try:
        memory = CardMemory(rig, gpus)
    except ProbeFailed as error:
        raise CommandError(f"{error}. Check that nvidia-smi works.") from None

    def still_free() -> list[str]:
        granted = _granted_cards(options.state_dir)
        return [each.uuid for each in (card, *others) if each.uuid not in granted]

    checks = _chosen(rig, memory, still_free, options.only)
    say: Callable[[str], None] = (lambda line: None) if options.json else lambda line: print(line, flush=True)
    say(f"{card.name}, {card.uuid}, driver {driver}")
    results = {}
    for name, result in _results(checks, rig, memory, began + ALL_TIMEOUT_S):
        results[name] = result
        say(f"{result.status:9}{name}: {result.detail}")
    statuses: Counter[str] = Counter(result.status for result in results.values())
    counts = {each: statuses[each] for each in ("passed", "failed", "skipped")}
    unproven = [name for name, result in results.items() if result.status == "skipped"]
    ok, seconds = not counts["failed"], round(time.monotonic() - began, 1)
    say(f"{', '.join(f'{count} {status}' for status, count in counts.items())} in {seconds} s")
    if unproven:
        say(f"Not proven: {'; '.join(unproven)}")
    if options.json:
        report = {
            "ok": ok,
            **counts,
            "gpu": {"uuid": card.uuid, "name": card.name, "memory_mb": card.memory_mb},
            "driver": driver,
            "machine": {"processor": platform.machine(), "cpus": os.cpu_count(), "linux": platform.release()},
            "seconds": seconds,
            "checks": [{"name": name, **asdict(result)} for name, result in results.items()],
        }
        print(json.dumps(report, indent=2))
    return 0 if ok else 1


def _chosen(rig: Rig, memory: CardMemory, free_cards: Callable[[], list[str]], only: str) -> dict[str, Check]:
    """Returns the checks with `only` in their name. Parking comes last, as it could leave the driver stuck."""
    caps = CapChecks(rig, memory)
    takes = TakeChecks(rig, caps.past_cap_mb)
    frameworks = FrameworkChecks(rig, caps, takes, free_cards)
    groups = caps, takes, ShareChecks(rig), frameworks, DriverReports(rig, memory)

    def unless_granted(check: Check) -> Result:
        """The card is not reserved, and a check would take memory and time from a workspace that has got it since."""
        if rig.card not in free_cards():
            raise Skipped("a workspace has started on the card. Run it again when one is free")
        return check()

    every: dict[str, Check] = {
        name: partial(unless_granted, check) for group in groups for name, check in group.all().items()
    }
    chosen = {name: check for name, check in every.items() if only.strip().lower() in name.lower()}
    if not chosen:
        raise CommandError(f"--only {quoted(only)} is in no check's name. They are: {'; '.join(every)}.")
    return chosen


def _results(
    checks: dict[str, Check], rig: Rig, memory: CardMemory, deadline: float
) -> Iterator[tuple[str, Result]]:
    """Runs each check on a card that the one before has left, and yields its name and result."""
    for name, check in checks.items():
        left_s = deadline - time.monotonic()
        try:
            result = run_check(check, min(CHECK_TIMEOUT_S, left_s)) if left_s > 0 else None
        finally:
            rig.end_probes()
        if result is None or (result.status == "failed" and time.monotonic() > deadline):
            result = Result("skipped", f"the time ran out. Run it with --only {quoted(name)}")
        elif result.status == "failed" and name.startswith("driver: "):
            result = replace(result, status="reported", figures={"works": False})
        yield name, result
        if left_s > 0:
            with suppress(ProbeFailed):
                memory.seconds_until_free()


def _check_the_guard_can_load() -> None:
    try:
        built_library()
    except OSError:
        raise CommandError(
            f"This copy has no guard for {platform.machine()}. Run it from the wheel, which has one for x86-64 and "
            "aarch64."
        ) from None
    if os.statvfs(folder := tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        raise CommandError(
            f"Nothing can run from {folder}, so the guard cannot. Set TMPDIR to another folder."
        )


def _granted_cards(state_dir: Path | None) -> set[str]:
    """Returns the cards of all live grants. It does not use `store/`, which needs SQLAlchemy."""
    table = (state_dir or Path("labpod-state")) / "allocations.sqlite"
    if not table.exists():
        if state_dir:
            raise CommandError(f"--state-dir {state_dir} has no allocation table.")
        return set()
    try:
        with closing(sqlite3.connect(f"{table.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            rows = connection.execute("SELECT granted FROM grants WHERE ended_at IS NULL").fetchall()
        return {uuid for (granted,) in rows for uuid in json.loads(granted)["cards"]}
    except (sqlite3.Error, ValueError, KeyError, TypeError) as error:
        raise CommandError(
            f"{table} cannot be read ({error}), so it is not known which cards are granted. "
            "Run this as the Hub's user. If that fails too, run `labpod-spawner doctor`."
        ) from None


def _free_cards(gpus: GpuReader, wanted: str | None, granted: set[str]) -> list[Card]:
    """Returns the cards that the test can use, or raises CommandError to say why there is none."""
    inventory = gpus.inventory(0)
    if not inventory.cards or inventory.fault:
        raise CommandError(f"{inventory.fault or 'No NVIDIA GPU was found'}. Check that nvidia-smi works.")
    cards = [card for card in inventory.cards if wanted is None or names_device(wanted.strip(), card)]
    if not cards:
        known = ", ".join(f"{card.index} ({card.name})" for card in inventory.cards)
        raise CommandError(f"--gpu {quoted(wanted)} names no card. The cards are {known}.")
    obstacles = {card: _obstacle(card, granted) for card in cards}
    if all(obstacles.values()):
        reasons = "".join(f"\n  Card {card.index} {obstacle}." for card, obstacle in obstacles.items())
        raise CommandError(f"It needs a whole card that nobody is using.{reasons}")
    return [card for card, obstacle in obstacles.items() if not obstacle]


def _obstacle(card: Card, granted: set[str]) -> str | None:
    """Returns why the test cannot use this card, or None if it can."""
    processes = card.processes or ()
    unexplained_mb = (card.used_mb or 0) - sum(process.used_mb or 0 for process in processes)
    if not card.healthy:
        return "is not answering"
    if card.mig:
        return "is in MIG mode"
    if card.compute_mode != "default":
        return f"is in {card.compute_mode} compute mode, so it cannot be shared"
    if card.uuid in granted:
        return "is in use by a workspace"
    if pids := [str(process.pid) for process in processes if process.compute]:
        return f"is in use by process {', '.join(pids)}"
    if unexplained_mb > UNEXPLAINED_MB:
        return f"is in use: {mb(unexplained_mb)} is taken"
    if card.usable_mb - (card.used_mb or 0) < SMALLEST_CARD_MB:
        return f"has under {mb(SMALLEST_CARD_MB)} to share"
    return None
