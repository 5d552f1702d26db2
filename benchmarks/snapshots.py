"""Times a snapshot against `cp -a`, and what a job's code costs at its sending and its start.

It works in the temporary folder, so set TMPDIR to measure another file system.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from labpod_spawner.workspace import code_changes, snapshot
from labpod_spawner.workspace.command_snapshot import code_keys
from labpod_spawner.workspace.snapshot_job import SnapshotInUse

from .figures import ratio, report, spread, timed_ms

FILES = 5000
COMMAND = ["python", "train.py"]


def make_project(folder):
    """Packages of 10 modules, each of 1 to 16 KB."""
    for number in range(FILES):
        path = folder / f"src/part{number // 200}/package{number // 10}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x = 1  # filler\n" * 64 * (1 + number % 16))
    (folder / "pyproject.toml").touch()


def add_images(folder, count):
    """A thousand in each class, as ImageNet has."""
    for number in range(count):
        if number % 1000 == 0:
            (inner := folder / f"data/train/class{number // 1000}").mkdir(parents=True)
        os.mknod(inner / f"{number}.jpg")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--images", type=int, default=200_000, help="how many the last rows have beside the code"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOME"], snapshot.LIVE = home, ""
        make_project(project := Path(home, "project"))
        keys = {}

        def send(as_snapshot):
            keys.update(code_keys(str(project), COMMAND, as_snapshot=as_snapshot))

        def start_and_end():
            with SnapshotInUse(keys["snapshot"]["copy"], "1"):
                pass

        copies, snapshots = [], []
        for number in range(options.rounds):
            copies.append(timed_ms(subprocess.check_call, ["cp", "-a", project, f"{home}/copy{number}"]))
            snapshots.append(timed_ms(send, True))
        over = ratio(snapshots, copies)
        what = f"A snapshot of {FILES:,} source files, over `cp -a`"
        is_met = report(
            what, spread(snapshots, " ms", 0), spread(copies, " ms", 0), f"{over:.2f}", met=over <= 1.5
        )
        add_images(project, options.images)
        job = {"command": COMMAND, "submitted_at": 2**40}
        for what, call in {
            "A snapshot": lambda: send(True),
            "Its part of a job's start and end": start_and_end,
            "Checksums at a sending": lambda: send(False),
            "The look for changes at a start": lambda: code_changes.changed({**job, **keys}, str(project)),
        }.items():
            times = [timed_ms(call) for _ in range(options.rounds)]
            report(f"{what}, beside {options.images:,} images", spread(times, " ms", 0), "", "")
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
