"""Notebooks as jobs, with the real IPython kernel: which Python runs them, what the log has, and how they end."""

import json
import shlex

import pytest

from ..conftest import real_packages
from .harness import BORROWED, wait_for
from .notebooks import MAKE_VENV, add_venv_kernel, cells_of, printed_in, write_notebook

PREFIX = "import sys; print('prefix', sys.prefix)"
VENV = "prefix /home/jovyan/env\n"
SAVES_AT_A_STOP = """
import signal, sys, time
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
for step in range(3):
    print(f"\\rstep {step}", end="", flush=True)
print("\\na warning", file=sys.stderr)
while not stops:
    time.sleep(0.05)
print("saved")
"""
TRAINS = f"""
import signal, sys
sys.path += {BORROWED.split(":")}
import torch
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
class Slow(torch.utils.data.Dataset):
    __len__ = lambda self: 10**6
    __getitem__ = lambda self, index: (__import__("time").sleep(0.05), index)[1]
batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=2))
print("training", next(batches), flush=True)
while not stops:
    next(batches)
torch.save([next(batches) for _ in range(20)], "checkpoint.pt")
print("saved", flush=True)
"""


@pytest.fixture
def user(hub):
    hub.start(name := hub.add_tiny_user())
    return name


def send(hub, user, arguments, before="true", flags=""):
    """Sends a notebook from a shell, and returns the job's id."""
    line = f"{before} && labpod --json run {flags} -- labpod notebook {arguments}"
    return json.loads(hub.run(user, "bash", "-c", f"unset PYTHONPATH; {line}"))["id"]


def run_cells(hub, user, *sources, name="a", kernel="python3", **how):
    write_notebook(hub, user, f"{name}.ipynb", *sources, kernel=kernel)
    return send(hub, user, f"{name}.ipynb", **how)


def test_a_venvs_notebook_is_followed_in_the_log_saves_at_a_stop_and_may_end_by_exit(hub, user):
    add_venv_kernel(hub, user)
    stopped = run_cells(hub, user, PREFIX, SAVES_AT_A_STOP, "print('never')", kernel="mine")
    exits = run_cells(
        hub, user, PREFIX, "sys.exit(0)", "1 / 0", name="b", kernel="mine", before=". env/bin/activate"
    )

    wait_for(lambda: "a warning" in hub.job_log(user, stopped))
    wait_for(lambda: "a warning" in printed_in(hub, user, f"a.job-{stopped}.ipynb")[1])
    hub.run(user, "labpod", "cancel", stopped)
    assert hub.ended_job(user, stopped)["state"] == "cancelled"
    log = hub.job_log(user, stopped)
    assert ("\rstep 0\rstep 1" in log, "saved\nlabpod: it was stopped in cell 2 of 3" in log) == (
        True,
        True,
    ), log
    first, second, third = printed_in(hub, user, f"a.job-{stopped}.ipynb")
    assert (first, second.startswith("step 2\na warning\nsaved\n"), third) == (VENV, True, "")

    job = hub.ended_job(user, exits)
    assert (job["state"], job["exit_code"]) == ("succeeded", 0), job
    assert printed_in(hub, user, f"b.job-{exits}.ipynb")[0] == VENV
    assert cells_of(hub, user, f"b.job-{exits}.ipynb")[2]["execution_count"] is None


@pytest.mark.slow
def test_each_end_of_a_notebook_is_named_and_keeps_what_was_printed(hub, user):
    begins = "import os, sys, time; print('begun', flush=True); time.sleep(1)\n"
    ends = {
        "sys.exit(3)": (3, "cell 1 of 2 ended it, with exit code 3"),
        "exit(4)": (4, "cell 1 of 2 ended it, with exit code 4"),
        "sys.exit('no data')": (1, "with the message 'no data'"),
        "exit()": (0, "cell 1 of 2 ended it"),
        "1 / 0": (1, "a cell failed with ZeroDivisionError"),
        "input()": (1, "a cell failed with StdinNotImplementedError"),
        "os._exit(0)": (1, "its kernel ended in cell 1 of 2"),
        "import ctypes; ctypes.string_at(0)": (139, "its kernel was ended by SIGSEGV"),
        "while not os.path.exists('go'): time.sleep(0.1)\nb'x' * 2**30": (
            137,
            "its kernel ran out of RAM in cell 1 of 2",
        ),
    }
    sent = {}
    for at, source in enumerate(ends):
        write_notebook(hub, user, f"{at}.ipynb", begins + source, "print('never')")
        sent[source] = at, hub.submit(user, "labpod", "notebook", f"{at}.ipynb")
    wait_for(lambda: "begun" in hub.job_log(user, sent[source][1]))
    hub.podman.run(
        "update", "--memory=512m", "--memory-swap=512m", hub.container(user, f"job/{sent[source][1]}")
    )
    hub.run(user, "touch", "go")
    for source, (at, job_id) in sent.items():
        job, log = hub.ended_job(user, job_id), hub.job_log(user, job_id)
        assert (job["exit_code"], ends[source][1] in log, log.count("begun\n")) == (
            ends[source][0],
            True,
            1,
        ), log
        assert (job["state"] == "succeeded") == (ends[source][0] == 0)
        first, second = printed_in(hub, user, f"{at}.job-{job_id}.ipynb")
        assert (first.startswith("begun\n"), ends[source][1] in first, second) == (True, True, "")
    assert "It ran out of RAM" in job["message"]

    timed = run_cells(hub, user, begins + "time.sleep(3600)", flags="--time 0-00:00:30")
    assert "It ran out of time" in hub.ended_job(user, timed)["message"]
    log = hub.job_log(user, timed)
    assert ("at its time limit." in log, "died" in log) == (True, False), log


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell",
    [TRAINS, "!python train.py", "%%bash\npython train.py && rm checkpoint.pt"],
    ids=["cell", "bang", "bash"],
)
def test_a_trainer_with_workers_saves_at_a_stop(hub, user, cell):
    hub.run(user, "sh", "-c", f"printf %s {shlex.quote(TRAINS)} >train.py")
    job_id = run_cells(hub, user, cell, "!rm checkpoint.pt")
    wait_for(lambda: "training" in hub.job_log(user, job_id), 200)
    hub.run(user, "labpod", "cancel", job_id)
    hub.ended_job(user, job_id)
    # `!` prints through a terminal that only the kernel can read, and the kernel is held during a stop.
    assert ("training" if cell.startswith("!") else "saved") in printed_in(
        hub, user, f"a.job-{job_id}.ipynb"
    )[0]
    assert hub.python(user, "import torch; print(len(torch.load('checkpoint.pt')))").endswith("20")


@pytest.mark.slow
def test_the_kernel_is_found_as_jupyter_would_or_the_job_says_why_not(hub, user):
    hub.python(user, MAKE_VENV)
    hub.run(user, "sh", "-c", "python -m venv --without-pip bare && mkdir -p .jupyter && touch nbformat.py")
    # As nb_conda_kernels does, this finds kernels that are in no folder of Jupyter's.
    settings = """
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
class Finder(KernelSpecManager):
    def get_kernel_spec(self, name):
        if not name.startswith("in-"):
            return super().get_kernel_spec(name)
        python = f"/home/jovyan/{name[3:]}/bin/python"
        return KernelSpec(argv=[python, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
c.ServerApp.kernel_spec_manager_class = Finder
"""
    hub.run(user, "sh", "-c", 'printf %s "$0" >.jupyter/jupyter_server_config.py', settings)
    cases = {
        ("python3", ". env/bin/activate"): VENV,
        ("python3", "export CONDA_PREFIX=~/env PATH=~/env/bin:$PATH PYTHONPATH=~"): VENV,
        ("python3", "true"): "prefix /opt/python\n",
        ("in-env", "true"): VENV,
        ("in-bare", "true"): "ended as it started. /home/jovyan/bare/bin/python: No module named ipykernel",
        ("in-gone", "true"): "needs /home/jovyan/gone/bin/python, which cannot be run",
        ("laptop", "true"): "the notebook's kernel is 'laptop', and the kernels here are python3",
    }
    sent = {
        case: run_cells(hub, user, PREFIX, name=str(at), kernel=case[0], before=case[1])
        for at, case in enumerate(cases)
    }
    for case, job_id in sent.items():
        job, log = hub.ended_job(user, job_id), hub.job_log(user, job_id)
        assert (cases[case] in log, job["state"] == "succeeded") == (True, "prefix" in cases[case]), log
    bare = "LABPOD_PYTHON=bare/bin/python labpod notebook 0.ipynb || echo $?"
    assert "nbclient runs notebooks, and it is missing" in hub.run(user, "sh", "-c", bare)


@pytest.mark.slow
def test_results_never_take_the_place_of_edits_or_of_other_results(hub, user):
    waits = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.1)"
    write_notebook(hub, user, "a.ipynb", waits, "print('ended')")
    job_id = send(hub, user, "--in-place a.ipynb")
    wait_for(lambda: "begun" in printed_in(hub, user, "a.ipynb")[0])
    write_notebook(hub, user, "a.ipynb", "print('edited')")
    hub.run(user, "touch", "go")
    assert hub.ended_job(user, job_id)["state"] == "succeeded"
    assert cells_of(hub, user, "a.ipynb")[0]["source"] == "print('edited')"
    assert printed_in(hub, user, f"a.job-{job_id}.ipynb") == ["begun\n", "ended\n"]

    write_notebook(hub, user, "b.ipynb", "import os; print(os.environ['N'])")
    job_id = hub.submit(user, "sh", "-c", "N=1 labpod notebook b.ipynb; N=2 labpod notebook b.ipynb")
    hub.ended_job(user, job_id)
    assert [printed_in(hub, user, f"b.job-{job_id}{end}.ipynb") for end in ("", "-2")] == [["1\n"], ["2\n"]]

    job_id = hub.submit(user, "env", "N=$LABPOD_TASK_ID", "labpod", "notebook", "b.ipynb", array="0-1")
    hub.ended_job(user, job_id)
    assert [printed_in(hub, user, f"b.job-{job_id}_{task}.ipynb") for task in "01"] == [["0\n"], ["1\n"]]

    told = hub.run(user, "sh", "-c", "mkdir r; cp b.ipynb r; chmod 555 r; labpod notebook r/b.ipynb; echo $?")
    assert told.endswith("cannot be written to r/b.executed.ipynb: Permission denied.\n1"), told


@pytest.mark.slow
def test_the_log_has_bars_threads_child_programs_and_a_flood_each_once(hub, user):
    hub.run(user, "mkdir", "bars")
    for name in ("tqdm", "ipywidgets"):
        hub.podman.run("cp", real_packages("notebooks") / name, f"{hub.container(user)}:/home/jovyan/bars/")
    job_id = run_cells(
        hub,
        user,
        "import os, sys, threading, time; sys.path.append('bars'); import tqdm, tqdm.auto\n"
        "for _ in tqdm.tqdm(range(5)): time.sleep(0.2)",
        "for _ in tqdm.auto.tqdm(range(7)): time.sleep(0.2)",
        "go = threading.Event(); late = threading.Thread(target=lambda: go.wait() and print('late')); late.start()",
        "go.set(); late.join(); os.system('echo from a child'); time.sleep(2)",
        "for line in range(5000): print('line', line, flush=True)",
    )
    assert hub.ended_job(user, job_id)["state"] == "succeeded"
    log = hub.python(user, f"print(open('labpod-jobs/{job_id}.log', newline='').read())")
    assert [each in log for each in ("5/5 [", "7/7 [")] == [True, True], log[:600]
    assert [log.count(each) for each in ("late\n", "from a child\n", "line ")] == [1, 1, 5000]
    printed = printed_in(hub, user, f"a.job-{job_id}.ipynb")
    assert (printed[0].count("/5 ["), printed[4].count("\n")) == (1, 5000)
    assert "widget-state" in hub.run(user, "cat", f"a.job-{job_id}.ipynb")
