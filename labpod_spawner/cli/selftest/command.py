"""Picks a card that nobody is using, runs the checks, and reports."""

import argparse
import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ...core.inventory import Card
from ...core.policy import names_device
from ...core.wording import mb, quoted
from ...gpu.nvml import driver_version
from ...gpu.reader import GpuReader
from ..errors import CommandError
from .checks import Checks, Skipped, Verdict
from .rig import ProbeFailed, Rig

SUMMARY = "Prove the VRAM cap and the compute share on this machine's own GPU. It needs no Podman and no Hub."
CAP_MB = 3072
SMALLEST_CARD_MB = CAP_MB + 1536
# Inside a container NVML hides other people's processes, but not their memory.
UNEXPLAINED_MB = 256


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
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    """Runs every check on one free card. Returns 1 if any failed, and otherwise 0."""
    began, gpus = time.monotonic(), GpuReader()
    card, *others = _free_cards(gpus, options.gpu, _granted_cards(options.state_dir))
    driver = driver_version()
    say: Callable[[str], None] = (lambda line: None) if options.json else lambda line: print(line, flush=True)
    say(f"{card.name}, {card.uuid}, driver {driver}")
    results = []
    for name, check in Checks(Rig(card.uuid, CAP_MB), gpus, [each.uuid for each in (card, *others)]).all():
        status, detail = _outcome(check)
        results.append({"name": name, "status": status, "detail": detail})
        say(f"{status:8}{name}: {detail}")
    statuses = [result["status"] for result in results]
    ok, seconds = "failed" not in statuses, round(time.monotonic() - began, 1)
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in ("passed", "failed", "skipped"))
    say(f"{counts} in {seconds} s")
    if options.json:
        gpu = {"uuid": card.uuid, "name": card.name}
        report = {"ok": ok, "gpu": gpu, "driver": driver, "seconds": seconds, "checks": results}
        print(json.dumps(report, indent=2))
    return 0 if ok else 1


def _outcome(check: Callable[[], Verdict]) -> tuple[str, str]:
    try:
        held, detail = check()
    except Skipped as reason:
        return "skipped", str(reason)
    except ProbeFailed as error:
        return "failed", str(error)
    return "passed" if held else "failed", detail


def _granted_cards(state_dir: Path | None) -> set[str]:
    """Returns the cards of all live grants. It does not use `store/`, which needs SQLAlchemy."""
    table = (state_dir or Path("labpod-state")) / "allocations.sqlite"
    if not table.exists():
        if state_dir:
            raise CommandError(f"--state-dir {state_dir} has no allocation table.")
        return set()
    try:
        with closing(sqlite3.connect(f"{table.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            rows = connection.execute("SELECT granted FROM grants WHERE released_at IS NULL").fetchall()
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
    if card.uuid in granted:
        return "is in use by a workspace"
    if pids := [str(process.pid) for process in processes if process.compute]:
        return f"is in use by process {', '.join(pids)}"
    if unexplained_mb > UNEXPLAINED_MB:
        return f"is in use: {mb(unexplained_mb)} is taken"
    if card.usable_mb - (card.used_mb or 0) < SMALLEST_CARD_MB:
        return f"has under {mb(SMALLEST_CARD_MB)} to share"
    return None
