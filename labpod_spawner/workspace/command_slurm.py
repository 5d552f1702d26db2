"""Answers Slurm's habits with our words for the same things."""

from __future__ import annotations

import argparse
import os
import re
from contextlib import suppress
from typing import NoReturn, Sequence

from .command_program import program_of

SCRIPT_BYTES = 256 * 1024
_OURS = {
    "-a": "--array 0-19",
    "-d --dependency": "--after ID, or --after-any ID",
    "-t": "--time 8h",
    "-J --job-name": "--name NAME",
    "-G --gres --gpus-per-node --gpus-per-task": "--gpus 1, or --memory 16GB for a part of one",
    "-p --partition": "--size light, medium or heavy",
    "-C --constraint": "--model A100",
    "--mem --mem-per-cpu --mem-per-gpu": "--ram 32GB. Our --memory is the GPU's",
    "-c --cpus-per-task": "--cpus 8",
    "-D --chdir": "--cwd FOLDER",
    "-W": "--wait",
    "--wrap": "-- sh -c 'COMMAND'",
    "-o --output -e --error": "labpod logs ID. The file is ~/labpod-jobs/ID.log",
    "--mail-type --mail-user": "labpod notify",
    "sbatch": "labpod run",
    "srun": "labpod run --wait, or labpod exec ID for a job that runs",
    "squeue sacct": "labpod jobs",
    "scancel": "labpod cancel",
    "scontrol seff": "labpod show ID",
    "salloc": "labpod gpu take",
    "sinfo": "labpod gpus",
}
_UNKNOWN = re.compile(r"unrecognized arguments: (.*)|COMMAND: invalid choice: '(\w+)'")


class Parser(argparse.ArgumentParser):
    """A parser that names our flag or command when it is given Slurm's."""

    def error(self, message: str) -> NoReturn:
        """Prints what is wrong, and exits."""
        found = _UNKNOWN.search(message)
        typed = re.findall(r"(?:^| )(--[\w-]+|-\w|\w+)", found[1] or found[2]) if found else []
        ours = [
            f"For Slurm's {it}, use {_OURS[names]}." for it in typed for names in _OURS if it in names.split()
        ]
        ours += [f"Did you mean: labpod gpu {it}" for it in typed[:1] if it in ("take", "release")]
        if message.startswith("argument --requeue"):
            ours.append("Say how often it may wait again, as in: --requeue 3")
        super().error("\n".join([message, *ours]))


def count(typed: str) -> str:
    """Reads the value of --requeue. Slurm's takes none, so this may be the command's first word."""
    if not re.match(r"\W*\d", typed):
        raise ValueError(typed)
    return typed


def spelled_out(ids: Sequence[str]) -> list[str]:
    """Returns the ids, with each task of a range such as 12_[3-5,8]."""
    names = []
    for each in ids:
        if found := re.fullmatch(r"(\d+)_\[((?:\d{1,4}(?:-\d{1,4})?\b,?)+)\]", each):
            spans = [[int(end) for end in it.split("-")] for it in found[2].strip(",").split(",")]
            names += [f"{found[1]}_{index}" for it in spans for index in range(min(it), max(it) + 1)]
        else:
            names.append(each)
    return names


def notes(command: Sequence[str], *, is_sweep: bool) -> list[str]:
    """Returns what will not work as its sender expects, going by the command and its script."""
    program = program_of(command)
    script, text = program.script or program.name, ""
    if os.path.isfile(script):
        with suppress(OSError), open(script, errors="replace") as file:
            text = file.read(SCRIPT_BYTES)
    found = [f"The #SBATCH lines in {script} are not read. Give those as flags: see labpod run --help."]
    found *= bool(re.search(r"^#SBATCH", text, re.MULTILINE))
    text = " ".join([*command, text])
    if not is_sweep or "LABPOD_TASK_ID" in text:
        return found
    if "SLURM_ARRAY_TASK_ID" in text:
        return [*found, "SLURM_ARRAY_TASK_ID is not set here. A task's index is in LABPOD_TASK_ID."]
    return [
        *found,
        "This command does not name LABPOD_TASK_ID, so its tasks may all do the same. If you typed it, your shell "
        "took it out: cancel this job, and put it in single quotes, as in --seed '$LABPOD_TASK_ID'",
    ]
