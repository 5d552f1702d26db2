"""The real `labpod` in a real shell, the service's parser and store, and the real start of a job, with no container."""

import json
import os
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from labpod_spawner import workspace
from labpod_spawner.core.errors import Refused
from labpod_spawner.core.jobs import private as job_private
from labpod_spawner.core.jobs.job import parse_job
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.store.job_files import PRIVATE_FILES, JobFiles
from labpod_spawner.workspace import command_input, command_variables, job_command, program_files
from labpod_spawner.workspace.command_program import program_of
from labpod_spawner.workspace.command_slurm import spelled_out

IMPORT = f"import sys; sys.path[0] = {str(Path(workspace.__file__).parents[1])!r}; from workspace import"
START = f"""{IMPORT} job_command
process = job_command.start(job_command.read(sys.argv[1]), print)
sys.exit(process if isinstance(process, int) else sys.stdout.buffer.write(process.communicate()[0]) and 0)"""
ESCAPES = "a\x1b[2J\x1b]0;title\x07\x9b\x08\u202eb"


class Service(BaseHTTPRequestHandler):
    """Takes submissions. Every job but 999 exists, and has escapes in all that a user or a program can write."""

    def do_POST(self):
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.sent.append(body if self.path.endswith("/again") else parse_job(body, Policy()))
        except Refused as refusal:
            return self.answer(400, {"message": str(refusal)})
        return self.do_GET()

    def do_GET(self):
        if self.server.from_a_proxy:
            return self.answer(*self.server.from_a_proxy.pop(0))
        last = self.path.rpartition("/")[2]
        job = {"id": last if last.isdecimal() else "1", "state": "failed", "log": "none.log", "exit_code": 1}
        job.update(name=ESCAPES, message_parts=[ESCAPES], ended_at="once", snapshot=None)
        job["summary_parts"] = [f"Job {job['id']} failed. {ESCAPES}"]
        if last == "log":
            return self.answer(200, ESCAPES)
        if last == "999":
            return self.answer(404, {"message": f"There is no job '999'. {ESCAPES}"})
        return self.answer(200, {**job, "jobs": [job], "image": "own", "options": self.server.options})

    do_DELETE = do_GET

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *arguments):
        pass


class Terminal:
    def __init__(self, home, server):
        self.home, self.sent, self.from_a_proxy = home, server.sent, server.from_a_proxy
        (home / "bin").mkdir()
        (home / "bin/python").symlink_to(os.path.realpath(sys.executable))
        (home / "bin/labpod").write_text(f"#!{sys.executable} -S\n{IMPORT} command; sys.exit(command.main())")
        (home / "bin/labpod").chmod(0o755)
        self.container = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
        url = f"http://127.0.0.1:{server.server_port}"
        self.hub = {"JUPYTERHUB_API_TOKEN": "the-token", "JUPYTERHUB_API_URL": url, "JUPYTERHUB_USER": "ann"}

    def type(self, script):
        """The exit code and the output."""
        return self.run(["bash", "-c", script], {**self.container, **self.hub})

    def job_output(self):
        """Runs the job that was sent last."""
        request, private = self.sent[-1], self.home / "private"
        files = JobFiles(self.home)
        files.write_private("1", request.private, request.command[0])
        private.mkdir(exist_ok=True)
        for name, path in files.for_container("1").items():
            path.rename(private / name)
        argument = job_command.encode({"id": 1, "cwd": request.cwd, "private": str(private)})
        return self.run([sys.executable, "-S", "-c", START, argument], self.container)[1]

    def run(self, command, variables):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=self.home, env=variables, timeout=120, **pipes)
        return done.returncode, os.fsdecode(done.stdout)


@pytest.fixture
def terminal(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        server.sent, server.from_a_proxy = [], []
        server.options = {"gpu_mode": "shared", "gpu_memory_mb": 4096, "compute_percent": 50, "image": "own"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Terminal(tmp_path, server)
        server.shutdown()


@pytest.mark.parametrize(
    ("before", "command"),
    [
        (
            r"export A=$'\xff\xe9 é\n' B= C='$(x)'",
            r"""bash -c 'printf "%q " "$A" "${B-unset}" "$C" "$0"' $'\xfe'""",
        ),
        ("greet() { echo hello $1; }; export -f greet", "greet 'a b'"),
        ("greet() { echo hello; }; export -f greet", "bash -c greet"),
        ("export WINDOW=512", "printenv WINDOW"),
        ("umask 027", "sh -c umask"),
        ("mkdir real; ln -s real link; cd link", "sh -c pwd"),
        ("echo 'echo ${BASH_VERSION:+bash} $1' >plain; chmod +x plain", "./plain word"),
        ("echo 'print(6 * 7)' >work.py", "python <work.py"),
        (r"printf 'a\0\377' >data", "cat /dev/stdin <data"),
        ("", "env A=b python -u - word <<<'import sys; print(sys.argv)'"),
        ("", "bash -euo pipefail < <(sleep 0.3; echo echo late)"),
    ],
)
def test_a_job_prints_what_the_same_command_prints_in_that_terminal(terminal, before, command):
    code, output = terminal.type(f"{before}\n{command}\nlabpod run -- {command} >/dev/null")
    assert (code, terminal.job_output()) == (0, output), output
    assert output.strip()


def test_input_that_is_meant_for_the_caller_is_left_to_it(terminal):
    loop = "while read n; do labpod run -- echo $n >/dev/null; done"
    for script in (f"printf '1\\n2\\n' >list; {loop} <list", f"cat list | {loop}"):
        assert terminal.type(script) == (0, f"labpod: {command_input.NOT_SENT}\n")
    assert [(it.command[1], it.private.stdin) for it in terminal.sent] == [("1", b""), ("2", b"")] * 2
    # A file is copied and not used up. A pipe that stays open and silent, as over ssh, is not waited for.
    assert terminal.type("{ labpod run cat >/dev/null; cat; } <list") == (0, "1\n2\n")
    assert terminal.type("mkfifo silent; labpod run -- python x.py <>silent >/dev/null") == (0, "")
    assert terminal.type("labpod run true <&- >/dev/null; labpod run true 0>>list >/dev/null") == (0, "")
    slow_writer = "until [ -s said ]; do sleep 0.05; done | labpod run cat >said"
    assert terminal.type(slow_writer) == (0, f"labpod: {command_input.NOT_SENT}\n")
    assert terminal.type("cat list | labpod run --stdin -- sort -r >/dev/null") == (0, "")
    assert terminal.job_output() == "2\n1\n"


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (r"printf '#!/bin/sh\r\necho\r\n' >t.sh; chmod +x t.sh; labpod run ./t.sh", "Windows line ends"),
        (r"printf '#!/usr/bin/env python\r\n' >t; chmod +x t; labpod run env A=1 ./t", "Windows line ends"),
        (r"printf 'cd a\r\n' >t.sh; labpod run bash -e t.sh", "Windows line ends"),
        ("echo '#!/gone/python' >t; chmod +x t; labpod run ./t", "its first line names /gone/python"),
        ("touch t; labpod run ./t", "chmod +x"),
        ("labpod run SEED=7 python x.py", "begin with: env"),
        ("labpod run python", "the job would run nothing"),
        ("false | labpod run --stdin bash", "the job would run nothing"),
        ("labpod run cat <(echo)", "Write it to a file"),
        ("yes | labpod run --stdin cat", "A job's input may have 512 KB"),
        ("export A=$(printf %100000s) BIG=$(printf %120000s); B=$A labpod run true", "The largest is 'BIG'"),
        ("labpod run --time 1.5 true", "Give --time a unit"),
        ("labpod logs ''", "There is no job ''"),
        (r"labpod cancel $'\xff'", "There is no job"),
    ],
)
def test_what_could_not_work_is_refused_at_once_with_its_cause(terminal, script, told):
    code, output = terminal.type(script)
    assert (code, told in output, "Traceback" in output, terminal.sent) == (1, True, False, []), output


def test_a_value_of_ones_own_that_stays_behind_is_named(terminal):
    code, output = terminal.type("STY=1.pts WINDOW=0 LINES=5000 MEM_LIMIT=3 labpod run env")
    assert (code, "terminal: LINES, MEM_LIMIT. " in output) == (0, True), output
    assert not {"WINDOW", "LINES", "MEM_LIMIT"} & terminal.sent[-1].private.environment.keys()
    with_size = "stty rows 31 cols 97; LINES=31 COLUMNS=97 labpod run true"
    output = terminal.type(f"""python -c 'import pty; pty.spawn(["sh", "-c", "{with_size}"])'""")[1]
    assert ("Its output goes to" in output, "not sent" in output) == (True, False), output


def test_the_command_leaves_an_old_python_and_the_job_keeps_its_environment(terminal, monkeypatch):
    monkeypatch.setattr(program_files, "FOLDER", str(Path(workspace.__file__).parents[1]))
    (terminal.home / "bin/labpod").write_text(program_files.program_files()["labpod"])
    (old := terminal.home / "old").mkdir()
    (old / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 7); sys.modules['json'] = None")
    line = f"PYTHONPATH={old} labpod run -- sh -c 'echo $PYTHONPATH ${{LC_CTYPE-none}}'"
    code, output = terminal.type(line)
    assert (code, "needs Python 3.8" in output) == (1, True)
    assert terminal.type(f"LABPOD_PYTHON={sys.executable} {line}")[0] == 0
    assert terminal.job_output() == f"{old} none\n"


def test_a_script_that_got_windows_line_ends_while_it_waited_says_so(terminal):
    terminal.type(r"echo '#!/bin/sh' >t.sh; chmod +x t.sh; labpod run ./t.sh; printf '#!/bin/sh\r\n' >t.sh")
    assert "./t.sh cannot be run: it has Windows line ends" in terminal.job_output()


def test_a_cancel_goes_on_after_a_wrong_id(terminal):
    code, output = terminal.type("labpod cancel 22 999 '' 23")
    assert (code, [line.split()[1] for line in output.splitlines()]) == (1, ["22", "23", "'999'", "''"])
    answer = json.loads(terminal.type("labpod cancel 22 999 23 --json 2>/dev/null")[1])
    assert ([job["id"] for job in answer["jobs"]], "'999'" in answer["message"]) == (["22", "23"], True)


def test_nothing_from_the_server_acts_on_the_terminal(terminal):
    for command in ("jobs", "logs 1", "logs -f 1", "logs 999", "cancel 1", "cancel 1 999", "run --wait true"):
        output = terminal.type(f"labpod {command}")[1]
        assert ("ab" in output, output.replace("\n", "").isprintable()) == (True, True), command


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        *((it, True) for it in ("python3.12 -u", "python -W error", "sh -s a", "R --no-save", "perl -w")),
        *(
            (it, True)
            for it in ("timeout -s INT 1h nice -n 5 python", "conda run -n a python", "time -p bash")
        ),
        *(
            (it, False)
            for it in ("python -uc x", "python -mpip", "python --version", "python -Wi x.py -", "cat")
        ),
        *((it, False) for it in ("bash -lc x", "bash -o errexit x", "env grep python", "env", "R -f x.R")),
    ],
)
def test_only_an_interpreter_with_no_script_reads_one_from_a_pipe(line, reads):
    assert program_of(shlex.split(line)).reads_its_script == reads


def test_a_job_gets_its_owners_changes_and_its_own_containers_defaults(tmp_path, monkeypatch):
    home = "/home/ann"
    monkeypatch.setenv("HOME", home)
    start = {
        "JUPYTERHUB_API_TOKEN": "t0ken",
        "OMP_NUM_THREADS": "2",
        "GONE": "1",
        "PATH": "/usr/local/bin:/usr/bin",
    }
    own = {"SEED": "7", "DATA": f"{home}/data", "TMPDIR": "/tmp/a", "URL": "https://host/usr/a"}
    typed = {"PATH": f"{home}/bin:/opt/a:{start['PATH']}:{home}/last", "LD_LIBRARY_PATH": f"{home}/lib"}
    typed.update(own, CUDA_HOME="/usr/local/cuda", CFLAGS="-O2 -I/usr/include/a")
    left = {
        "COPY": "Bearer t0ken",
        "CUDA_VISIBLE_DEVICES": "1",
        "TMUX": "a",
        "IPYTHONDIR": "/run/labpod-scratch/a",
    }
    now = {**start, **typed, **left}
    del now["GONE"]
    container = {"OMP_NUM_THREADS": "8", "GONE": "1", "PATH": "/other", "LD_LIBRARY_PATH": "/driver"}

    def in_the_job(**flags):
        sent, notes = command_variables.changes(now, start, **flags)
        checked = parse_job({"command": ["x"], "environment": sent}, Policy()).private.environment
        return job_command.environment_of({"id": 1, "environment": checked}, container), " ".join(notes)

    always = {"PYTHONUNBUFFERED": "1", "LABPOD_JOB_ID": "1", "LABPOD_ATTEMPT": "1", "OMP_NUM_THREADS": "8"}
    always["LD_LIBRARY_PATH"] = f"{home}/lib:/driver"
    variables, notes = in_the_job(for_another_image=False)
    assert (variables, "CUDA_VISIBLE_DEVICES is not sent" in notes) == ({**typed, **always}, True)
    variables, notes = in_the_job(for_another_image=True)
    assert variables == {**own, **always, "GONE": "1", "PATH": f"{home}/bin:/other:{home}/last"}
    assert "image: CFLAGS, CUDA_HOME." in notes


def test_a_key_that_the_admin_has_set_is_masked_where_the_shell_puts_it():
    command, terminal = ["login", "0123456789abcdef"], {"TEAM_KEY": "0123456789abcdef", "OTHER": "x" * 16}
    sent = command_variables.spelled_out(command, terminal)
    assert (list(sent), parse_job({"command": command, "environment": sent}, Policy()).name) == (
        ["TEAM_KEY"],
        "login ***",
    )


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (
            503,
            "<html>503: Proxy Target Missing</html>",
            "not answering (HTTP 503 Service Unavailable). Try again",
        ),
        (503, {"error": "no healthy upstream"}, "not answering (HTTP 503 Service Unavailable). Try again"),
        (502, '{"message": "cut sho', "not answering (HTTP 502 Bad Gateway). Try again"),
        (403, {"message": {"code": 7}}, "refused the request (HTTP 403 Forbidden)"),
        (302, "", "refused the request (HTTP 302 Found)"),
        (200, "<html>Log in</html>", "Something other than the Hub answered"),
        (200, [], "Something other than the Hub answered"),
    ],
)
def test_a_proxys_own_answer_is_told_in_words(terminal, status, body, said):
    terminal.from_a_proxy.append((status, body))
    exit_code, output = terminal.type("labpod jobs")
    assert (exit_code, output.count("\n"), said in output) == (1, 1, True), output


def test_the_command_the_runner_and_the_service_agree():
    assert command_input.MAX_INPUT_BYTES == job_private.MAX_INPUT_BYTES
    assert PRIVATE_FILES == (job_command.COMMAND_FILE, job_command.INPUT_FILE)


def test_a_job_runs_in_the_folder_that_cwd_names(terminal):
    assert "There is no folder project" in terminal.type("labpod run --cwd project pwd")[1]
    terminal.type("mkdir project; labpod run --cwd project pwd")
    assert terminal.job_output() == f"{terminal.home}/project\n"


@pytest.mark.parametrize(
    ("line", "ours"),
    [
        ("run -a 0-3 true", "For Slurm's -a, use --array"),
        ("run --dependency=afterok:12 -- true", "use --after ID"),
        (
            "run --gres=gpu:1 --mem=32G -t1:00:00 true",
            "use --ram 32GB. Our --memory is the GPU's.\nFor Slurm's -t",
        ),
        ("run --requeue -- true", "--requeue 3"),
        ("run --requeue python train.py", "--requeue 3"),
        ("run --array '' true", "such as 0-19"),
        ("squeue", "use labpod jobs"),
    ],
)
def test_slurms_spelling_is_answered_with_ours(terminal, line, ours):
    code, said = terminal.type(f"labpod {line}")
    assert (code != 0, ours in said, terminal.sent) == (True, True, []), said


@pytest.mark.parametrize(
    ("script", "command", "note"),
    [
        ("", "echo $LABPOD_TASK_ID", "put it in single quotes"),
        ("", "echo '$LABPOD_TASK_ID'", ""),
        ("echo $LABPOD_TASK_ID", "sh job.sh", ""),
        ("echo $SLURM_ARRAY_TASK_ID", "sh job.sh", "index is in LABPOD_TASK_ID"),
        ("#SBATCH --gres=gpu:1\necho $LABPOD_TASK_ID", "bash job.sh", "#SBATCH lines in job.sh are not read"),
    ],
)
def test_a_sweep_that_would_miss_its_index_or_its_flags_says_so(terminal, script, command, note):
    (terminal.home / "job.sh").write_text(script)
    code, said = terminal.type(f"labpod run --array 0-3 -- {command} >/dev/null")
    assert (code, note in said, said.count("labpod: ")) == (0, True, bool(note)), said


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--memory 8GB", {"gpu_mode": "shared", "gpu_memory_mb": "8GB", "compute_percent": 50}),
        ("--size medium", {"size": "medium"}),
        ("--gpus 1 --ram 32GB", {"gpu_mode": "whole", "gpu_count": "1", "memory_gb": "32GB"}),
    ],
)
def test_advice_can_be_pasted_after_again(terminal, flags, options):
    assert terminal.type(f"labpod again 12 {flags} --requeue 3")[0] == 0
    assert (terminal.sent[0]["options"], terminal.sent[0]["requeue"]) == ({**options, "image": "own"}, "3")


def test_a_range_of_tasks_is_spelled_as_for_scancel():
    assert spelled_out(["7", "12_[3-5,8]", "12_[x]"]) == ["7", "12_3", "12_4", "12_5", "12_8", "12_[x]"]
