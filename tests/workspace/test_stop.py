"""The rule of docs/stops.md, with real shells and wrappers below the job's runner."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from labpod_spawner import workspace
from labpod_spawner.workspace.job_command import encode

from ..conftest import lacks
from ..stack.harness import PATIENCE_S, PROGRAMS, wait_for

PYTHON = f"{sys.executable} -S"
TRAIN = f"{PYTHON} {PROGRAMS}/keeps_a_worker.py"
NOTED_TRAIN = f"sh -c 'echo $$ >pid; exec {TRAIN}'"
NEXT = "touch next"


def python(code):
    return f"exec {PYTHON} -c {shlex.quote(f'import os, subprocess, sys; {code}')}"


def typed(*lines):
    return f"exec {PYTHON} {PROGRAMS}/types_into.py {shlex.join(lines)}"


def below(wrapper, script=f"{TRAIN} && {NEXT}"):
    return f"exec {wrapper} sh -c {shlex.quote(script)}"


def started_by(method):
    return python(
        f"sys.path.append({str(PROGRAMS)!r}); import keeps_a_worker, multiprocessing; "
        f"rank = multiprocessing.get_context({method!r}).Process(target=keeps_a_worker.main); "
        "rank.start(); rank.join(); open('next', 'w')"
    )


class Job:
    """The runner, with a folder as its home."""

    def __init__(self, home, command):
        self.home = home
        job = encode({"id": 1, "grace_s": 999, "cwd": None, "command": command, "environment": {}})
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-S",
                "-c",
                "import sys, workspace.job; sys.exit(workspace.job.main(sys.argv[1]))",
                job,
            ],
            cwd=Path(workspace.__file__).parents[1],
            env={"PATH": os.environ["PATH"], "HOME": str(home), "TERM": "xterm"},
            stdout=subprocess.DEVNULL,
        )

    def stop(self, *running):
        wait_for(lambda: all((self.home / f"{name}.running").exists() for name in running or ["model"]))
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def read(self, name):
        return (self.home / name).read_text() if (self.home / name).exists() else None

    @property
    def log(self):
        return self.read("labpod-jobs/1.log")


@pytest.fixture
def start(tmp_path):
    jobs = []

    def run(script, shell="bash"):
        jobs.append(Job(tmp_path, [shell, "-c", script]))
        return jobs[-1]

    yield run
    for job in (each for each in jobs if each.process.poll() is None):
        print((job.log or "")[-500:])
        for process in (
            *psutil.Process(job.process.pid).children(recursive=True),
            psutil.Process(job.process.pid),
        ):
            with suppress(psutil.Error):
                print(process.status(), process.cmdline())
                process.kill()


WAYS = {
    "alone": f"exec {TRAIN}",
    "and": f"{TRAIN} && {NEXT}",
    "or": f"! {TRAIN} || {NEXT}",
    "a builtin next": f"{TRAIN}; : >next",
    "a loop": f"for name in model next; do {TRAIN} $name; done",
    "subshells": f"( ({TRAIN}; {NEXT}); {NEXT} ); {NEXT}",
    "in the background": f"{TRAIN} & wait; {NEXT}",
    "detached": f"(setsid {TRAIN} &); sleep 999; {NEXT}",
    "tee": f"{TRAIN} 2>&1 | grep . | tee copy; {NEXT}",
    "a reader that handles the signal": f"{TRAIN} | (trap 'exit' TERM; cat); {NEXT}",
    "a shell that reads": f"{TRAIN} | while read line; do echo $line; done; {NEXT}",
    "fed by a pipe": f"sleep 999 | {TRAIN}; {NEXT}",
    "a substitution": f"said=$({TRAIN}); {NEXT}",
    "a shell that ignores the signal": f"trap '' TERM; {TRAIN}; {NEXT}",
    "sh": below(""),
    "nohup": below("nohup"),
    "env, nice and flock": below("env A=1 nice flock lock"),
    "timeout": below("timeout 999"),
    "time": below("/usr/bin/time"),
    "tini": below("tini -s -g --"),
    "make": f"printf 'all: model.saved\\n\\t{NEXT}\\nmodel.saved:\\n\\t{TRAIN}\\n' >Makefile; make",
    "xargs": f"echo model next | xargs -n1 {TRAIN}",
    "subprocess.run": python(f"subprocess.run({TRAIN.split()}); open('next', 'w')"),
    "captured output": python(
        f"subprocess.run({TRAIN!r}, shell=True, capture_output=True); open('next', 'w')"
    ),
    **{method: started_by(method) for method in ("fork", "spawn", "forkserver")},
}
IN_TERMINALS = {
    "typed ahead": typed(f"{TRAIN} && {NEXT}", NEXT),
    "a script in a terminal": typed(f"bash -c '{TRAIN}; {NEXT}'; {NEXT}"),
    "nohup in a terminal": typed(f"nohup bash -c '{TRAIN}; {NEXT}' &"),
    "left in a terminal": typed(f"({TRAIN} &)"),
    "tmux": f"tmux -S socket new -d '{TRAIN} && {NEXT}'; sleep 999",
    "typed in tmux": typed(
        f"tmux -S socket new 'bash --norc' \\; send '{TRAIN}; {NEXT}' Enter '{NEXT}' Enter"
    ),
}


@pytest.mark.parametrize("way", [*WAYS, *IN_TERMINALS])
def test_a_program_saves_with_its_worker_and_nothing_runs_after_it(start, way):
    for needed in ("tini", "make", "tmux", "time"):
        if needed in way.split() and not shutil.which(needed):
            lacks(needed)
    job = start({**WAYS, **IN_TERMINALS}[way])
    assert job.stop() == 143
    assert (job.read("model.saved"), list(job.home.glob("next*"))) == ("1", []), job.log[-500:]
    if way in WAYS:
        assert "the last line\n" in job.log


TRAPS = {
    "passes it on": f"trap 'kill $pid; wait $pid; ls >trapped; exit' TERM; {TRAIN} & pid=$!; wait",
    "waits for its program": f"trap 'ls >trapped; exit' TERM; {TRAIN}",
    "sleeps beside it": f"trap 'kill $pid; wait $pid; ls >trapped; exit' TERM; {TRAIN} & pid=$!; sleep 999",
    "is inside another": f"(trap 'ls >trapped; exit' TERM; {TRAIN} | cat; {NEXT})",
    **{
        f"waits for {name}": f"trap 'ls >trapped; exit' TERM; {command}"
        for name, command in {
            "a bash script": f"bash -c '{TRAIN}; {NEXT}'",
            "time": f"/usr/bin/time {TRAIN}",
            "os.system": "(" + python(f"os.system({TRAIN!r}); open('next', 'w')") + ")",
        }.items()
    },
    **{
        f"signals the program in {name}": f"trap 'kill $(cat pid); wait; ls >trapped; exit' TERM; {it} & wait"
        for name, it in {
            "a subshell": f"({NOTED_TRAIN} && {NEXT})",
            "a pipeline": f"{NOTED_TRAIN} | (cat; {NEXT})",
            "a wrapped script": f"timeout 999 sh -c {shlex.quote(f'{NOTED_TRAIN}; {NEXT}')}",
        }.items()
    },
}
BASHS_TRAPS = {
    "cleans up at its exit": f"trap 'ls >trapped' EXIT; {TRAIN}",
    "kills its group at its exit": f"trap 'ls >trapped; kill 0' EXIT; {TRAIN} & wait",
    "has both traps": f"trap 'ls >trapped' EXIT; trap 'kill $pid; wait; exit 1' TERM; {TRAIN} & pid=$!; wait",
    "logs through tee": f"exec > >(tee copy); trap 'echo bye; ls >trapped; exit' TERM; {TRAIN}",
}


@pytest.mark.parametrize(
    ("shell", "way"), [*(("sh", way) for way in TRAPS), *(("bash", way) for way in {**TRAPS, **BASHS_TRAPS})]
)
def test_a_scripts_trap_runs_and_its_program_gets_one_signal(start, shell, way):
    if "time" in way.split() and not shutil.which("time"):
        lacks("time")
    job = start(f"{({**TRAPS, **BASHS_TRAPS})[way]}; {NEXT}", shell)
    assert job.stop() != 0
    assert (job.read("model.saved"), job.read("next")) == ("1", None)
    assert "model.saved" in job.read("trapped")


def test_a_script_that_waits_gets_the_signal_alone_and_what_it_leaves_gets_it_afterwards(start):
    job = start(f"trap 'sleep 1; ls >trapped; exit 5' TERM; {TRAIN} & wait")
    assert job.stop() == 5
    assert ("model.saved" in job.read("trapped"), job.read("model.saved")) == (False, "1")


def test_a_script_with_both_traps_can_tell_its_program_in_its_own_way(start):
    program = python(
        "import signal; signal.signal(signal.SIGUSR1, lambda *_: sys.exit(open('saved', 'w').close())); "
        "open('model.running', 'w'); import time; time.sleep(999)"
    ).removeprefix("exec ")
    job = start(f"trap 'ls >trapped' EXIT; trap 'kill -USR1 $!; wait; exit' TERM; {program} & wait")
    job.stop()
    assert "saved" in job.read("trapped")


def test_an_exit_trap_leaves_a_service_running_for_the_program_in_the_foreground(start):
    waits = "trap 'sleep 1; ls >seen; exit' TERM; touch model.running; sleep 999"
    job = start(f"trap : EXIT; {TRAIN} service & sh -c {shlex.quote(waits)}; {NEXT}")
    job.stop("service", "model")
    assert ("service.saved" in job.read("seen"), job.read("service.saved")) == (False, "1")


def test_a_helper_with_no_handler_goes_on_for_a_program_that_saves_through_it(start):
    saves = "trap 'echo weights >fifo; until [ -s kept ]; do sleep 0.1; done; exit' TERM; touch model.running"
    job = start(f"mkfifo fifo; cp fifo kept & sh -c {shlex.quote(f'{saves}; sleep 999 & wait')}; {NEXT}")
    job.stop()
    assert (job.read("kept"), job.read("next")) == ("weights\n", None)


def test_a_program_that_was_suspended_goes_on_with_its_worker_and_the_shell_keeps_its_history(start):
    job = start(
        typed(f"{TRAIN} &", "until [ -e model.running ]; do sleep 0.1; done; kill -STOP %1; touch z.running")
    )
    job.stop("z")
    assert (job.read("model.saved"), "keeps_a_worker" in job.read(".bash_history")) == ("1", True)


def test_what_a_command_leaves_running_saves_and_the_job_succeeds(start):
    job = start(f"({TRAIN}; {NEXT}) & until [ -e model.running ]; do sleep 0.1; done")
    assert job.process.wait(PATIENCE_S) == 0
    assert (job.read("model.saved"), job.read("next")) == ("1", None)
