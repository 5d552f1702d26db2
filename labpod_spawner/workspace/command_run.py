"""`labpod run`, which sends a command with what it has in this terminal: its folder, variables, umask and input."""

from __future__ import annotations

import argparse
import base64
import os
from datetime import timedelta
from typing import Any

from . import command_input, command_program, command_slurm, command_variables, report
from .command_client import (
    Failure,
    call,
    describe_job,
    job_route,
    on_a_laptop,
    own_workspace,
    require_unit,
    route,
    show,
    tell,
)
from .command_logs import follow
from .command_request import OPTION_FLAGS, options_asked


def run(options: argparse.Namespace) -> int:
    """Run a command as a job, in this folder and environment. It waits its turn, and this workspace may stop."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise Failure("Give a command, as in: labpod run --size heavy -- python train.py")
    require_unit("--time", options.time)
    if options.array == "":
        raise Failure("--array is empty. Give it indices, such as 0-19.")
    asked = options_asked(options)
    body, notes = (_from_a_laptop if on_a_laptop() else _from_this_terminal)(command, options)
    body.update({key: getattr(options, key) for key in ("name", "after", "after_any", "array", "requeue")})
    body.update(options=asked, time_limit=options.time, preemptible=options.preemptible)
    job = call("POST", route("jobs"), body) if on_a_laptop() else _send_with_code(body, command, options)
    # Only now, so that a pipe's writer has had time to begin.
    notes += [command_input.NOT_SENT] * (not on_a_laptop() and command_input.is_waiting())
    for note in notes:
        tell(f"labpod: {note}")
    text = "\nEach task has its index in $LABPOD_TASK_ID." * bool(options.array)
    if options.preemptible and {"size", "gpu_mode"} & asked.keys():
        text += "\nWhile it borrows, it may be sent SIGTERM and run again later. Have it resume from a checkpoint."
    if options.snapshot:
        text += f"\nIt runs on the code in {body['snapshot']['folder']} as it is now."
    if ":" in (options.time or ""):
        text += (
            f"\nIts time limit is {timedelta(seconds=job['time_limit_s'])}, in hours, minutes and seconds."
        )
    if not {"size", "gpu_mode"} & asked.keys():
        text += "\nIt has no GPU. For one, give --size."
    elif not options.time and job["queue_position"] and not job["starts_by"]:
        # A new job has a start time at once only if its turn has come.
        text += "\nWith a short --time, a job can start sooner: it may use a gap before others."
    return _say_sent(options, job, text)


def _send_with_code(body: dict[str, Any], command: list[str], options: argparse.Namespace) -> Any:
    from . import command_snapshot  # The other commands need not wait for it.

    body.update(command_snapshot.code_keys(os.getcwd(), command, as_snapshot=options.snapshot))
    return command_snapshot.send(route("jobs"), body)


def again(options: argparse.Namespace) -> int:
    """Run an earlier job again, with the same command, folder and variables. Flags change the rest."""
    require_unit("--time", options.time)
    changes = {"time_limit": options.time, "requeue": options.requeue, "after": options.after}
    how = {"failed": options.failed, "larger": options.larger}
    changes["preemptible"] = options.preemptible
    how.update((key, value) for key, value in changes.items() if value)
    if asked := options_asked(options):
        old = call("GET", job_route(options.id))
        how["options"] = _changed((options.larger and old["larger"]) or old["options"], asked)
    path = f"{job_route(options.id)}/again"
    if not options.new_code:
        job = call("POST", path, how)
        note = "\nIt runs on the code as first sent. For the code as it is now, give --new-code."
        return _say_sent(options, job, note if job["snapshot"] else "")
    if on_a_laptop():
        raise Failure("--new-code works only in a workspace, where the code is.")
    from . import command_snapshot

    old = call("GET", job_route(options.id))
    folder = os.path.join(os.path.expanduser("~"), os.path.expanduser(old["cwd"] or "~"))
    code = command_snapshot.code_keys(folder, old["command"], as_snapshot=bool(old["snapshot"]))
    return _say_sent(options, command_snapshot.send(path, {**how, **code}), "")


def _changed(old: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """Returns a job's options with these in them. Another kind of GPU takes the place of the old one."""
    if "size" in asked or asked.get("gpu_mode", old.get("gpu_mode")) != old.get("gpu_mode"):
        of_the_gpu = {"size", "gpu_mode", *(name for _, name, mode, _ in OPTION_FLAGS if mode)}
        old = {name: value for name, value in old.items() if name not in of_the_gpu}
    return {**old, **asked}


def _say_sent(options: argparse.Namespace, job: Any, more: str) -> int:
    """A job is cancelled at once if one that it needs has failed."""
    is_cancelled = job["state"] == "cancelled"
    if on_a_laptop():
        more = " on the hub." + f" To follow it: labpod logs -f {job['id']}" * (not options.wait) + more
    text = describe_job(job) + f"\nIts output goes to ~/{job['log']}{more}" * (not is_cancelled)
    if options.parsable:
        print(job["id"], flush=True)
    if options.wait or options.parsable:
        tell(text)
    else:
        show(options, job, text)
    return follow(options, job) if options.wait and not is_cancelled else int(is_cancelled)


def _from_a_laptop(command: list[str], options: argparse.Namespace) -> tuple[dict[str, Any], list[str]]:
    """Returns those keys of the submission. A laptop's variables, folder and umask mean nothing on the hub."""
    if options.snapshot:
        raise Failure(
            "--snapshot works only in a workspace, where the code is. Copy your code there, and send the job from "
            "its terminal, or over ssh: ssh WORKSPACE 'cd project && labpod run --snapshot -- python train.py'"
        )

    def as_typed(word: str) -> str:
        """The laptop's shell has put its own home in place of ~."""
        home = os.path.expanduser("~")
        return (
            "~" + word[len(home) :].replace(os.sep, "/")
            if f"{word}{os.sep}".startswith(home + os.sep)
            else word
        )

    stdin = command_input.take_on_a_laptop(command_program.program_of(command), is_asked_for=options.stdin)
    body = {
        "command": list(map(command_variables.as_sent, command)),
        "cwd": options.cwd and as_typed(options.cwd),
        "stdin_base64": base64.b64encode(stdin).decode(),
    }
    here = [word for word in command if as_typed(word) != word]
    return body, [
        f"{word} is a path on this computer. The job sees only your files on the hub." for word in here[:1]
    ]


def _from_this_terminal(command: list[str], options: argparse.Namespace) -> tuple[dict[str, Any], list[str]]:
    """Returns those keys of the submission, and what to tell its sender. Raises Failure for what could not run."""
    if options.cwd:
        if not os.path.isdir(folder := os.path.expanduser(options.cwd)):
            raise Failure(f"There is no folder {options.cwd}. Check --cwd.")
        os.chdir(folder)
    is_another = bool(options.image) and options.image.strip() != call("GET", own_workspace())["image"]
    terminal = command_variables.in_this_terminal()
    command_program.check(command, terminal, for_another_image=is_another)
    at_the_start = command_variables.at_the_start()
    environment, notes = command_variables.changes(terminal, at_the_start, for_another_image=is_another)
    environment = {**command_variables.spelled_out(command, terminal), **environment}
    if not is_another and (seen := report.Report.read(report.PATH)) and seen.installed_outside_home:
        notes.append(
            "You have installed packages outside your home. A job starts from the image, and lacks them."
        )
    notes += command_slurm.notes(command, is_sweep=bool(options.array))
    stdin = command_input.take(command_program.program_of(command), is_asked_for=options.stdin)
    # It can only be read by setting it.
    os.umask(umask := os.umask(0o077))
    body = {
        "command": list(map(command_variables.as_sent, command)),
        "cwd": command_variables.as_sent(os.getcwd()),
        "environment": environment,
        "umask": f"{umask:03o}",
        "stdin_base64": base64.b64encode(stdin).decode(),
    }
    return body, notes
