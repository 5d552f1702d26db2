"""Finds out what a job's command would run, so that `labpod run` can refuse at once what would fail after its wait."""

from __future__ import annotations

import os
import re
import shutil
from typing import Mapping, NamedTuple, Sequence

from .command_client import Failure
from .job_command import first_line, is_function, script_fault, windows_line_ends

_WRAPPERS = {"env", "nice", "nohup", "time", "timeout", "stdbuf", "ionice", "taskset", "setsid"}
# Each is a wrapper when `run` follows.
_RUNNERS = {"conda", "mamba", "micromamba", "uv", "pixi", "poetry", "pipenv", "pdm"}
_WRAPPERS_FLAGS_WITH_A_VALUE = {
    "-n",
    "-p",
    "-u",
    "-s",
    "-C",
    "--name",
    "--prefix",
    "--unset",
    "--with",
    "--python",
}
_NEEDS_NO_SCRIPT = re.compile(r"--(version|help|eval|print|file).*")
_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0")


class Interpreter(NamedTuple):
    """The letters of an interpreter's flags: those that stand in for a script, and those that take a value."""

    names: str
    instead_of_script: str
    with_value: str


PYTHON = Interpreter(r"i?python[\d.]*t?|pypy[\d.]*", "cmVh?", "WX")
SHELL = Interpreter(r"(ba|da|z|k)?sh", "c", "oO")
_INTERPRETERS = (
    PYTHON,
    SHELL,
    Interpreter(r"R|Rscript", "ef", "dg"),
    Interpreter(r"julia", "eEvh", "tpLJ"),
    Interpreter(r"perl|ruby|lua", "eEvVh", "IMr"),
    Interpreter(r"node", "epvh", "r"),
)


class Program(NamedTuple):
    """What a command runs, behind any wrappers. An interpreter has a `script`, or reads it, or needs none."""

    name: str
    interpreter: Interpreter | None = None
    script: str | None = None
    reads_its_script: bool = False


def program_of(command: Sequence[str]) -> Program:
    """Returns what the command runs."""
    name, *arguments = _unwrapped(list(command))
    interpreter = next((it for it in _INTERPRETERS if re.fullmatch(it.names, os.path.basename(name))), None)
    if interpreter is None:
        return Program(name)
    words = iter(arguments)
    for word in words:
        if word in _STANDARD_INPUT:
            break
        if _NEEDS_NO_SCRIPT.fullmatch(word):
            return Program(name, interpreter)
        if not word.startswith(("-", "+")):
            return Program(name, interpreter, word)
        letters = "" if word.startswith("--") else word[1:]
        flags, *value = re.split(f"[{interpreter.with_value}]", letters, maxsplit=1)
        if set(flags) & set(interpreter.instead_of_script):
            return Program(name, interpreter)
        if interpreter is SHELL and "s" in flags:
            break
        if value == [""]:
            next(words, None)
    return Program(name, interpreter, reads_its_script=True)


def _unwrapped(command: list[str]) -> list[str]:
    name = os.path.basename(command[0])
    if name not in _WRAPPERS and not (name in _RUNNERS and command[1:2] == ["run"]):
        return command
    at = 1 if name in _WRAPPERS else 2
    while at < len(command) and (command[at].startswith("-") or re.match(r"\d|\w+=", command[at])):
        at += (
            2 if command[at] in _WRAPPERS_FLAGS_WITH_A_VALUE and (name, command[at]) != ("time", "-p") else 1
        )
    return _unwrapped(command[at:]) if command[at:] else command


def check(command: Sequence[str], variables: Mapping[str, str], *, for_another_image: bool) -> None:
    """Raises Failure if the command could not start in a job."""
    path = variables.get("PATH")
    for argument in command:
        if re.fullmatch(r"(.*=)?/dev/fd/\d\d+", argument):
            raise Failure("A job cannot read <(...), which ends with this command. Write it to a file first.")
    if is_function(command[0], variables):
        return
    if not (for_another_image or shutil.which(command[0], path=path)):
        raise Failure(f"There is no command {command[0]!r} here, or it is not executable.{_hint(command[0])}")
    program = program_of(command)
    found = shutil.which(program.name, path=path)
    for script in filter(None, [found, program.script if program.interpreter is SHELL else None]):
        line = first_line(script)
        if line.endswith(b"\r\n") and b"\0" not in line:
            raise Failure(f"{script} cannot be run: {windows_line_ends(script)}")
    if found and not for_another_image and (fault := script_fault(found)):
        raise Failure(f"{program.name} cannot be run: {fault}")


def _hint(name: str) -> str:
    if re.match(r"\w+=", name):
        return " Set a variable before labpod, or begin with: env"
    if os.path.isfile(name):
        return " Allow it with chmod +x." if "/" in name else f" For the file in this folder, give ./{name}"
    return " Give it without quotes, or begin with: sh -c" if " " in name else ""
