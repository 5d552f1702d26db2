"""The first program in every workspace. It checks the grant, prepares the home, and runs the server or a job."""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import sys

from . import home, processes
from .installs import installed_outside_home, keep_installs_in_home
from .report import Report

JOB_FLAG = "--job"
NO_COMMAND = 127
NO_DEVICE = "labpod: a granted GPU is not in the container."
NO_GUARD = "labpod: the guard did not load."
NO_HOME = "labpod: the home belongs to another user."


def require_guard(folder: str) -> None:
    """Exits unless the guard is loaded in this process.

    A loader that cannot use /etc/ld.so.preload, such as musl's, goes on without it.
    """
    with open("/proc/self/maps") as maps:
        if f"{folder}/" not in maps.read():
            sys.exit(NO_GUARD)


def require_cards(count: int) -> None:
    """Exits unless the container has this many cards.

    Some versions of Podman drop a device that they cannot resolve, and say nothing.
    """
    # WSL has one node for all its cards.
    if len(glob.glob("/dev/nvidia[0-9]*")) < count and not os.path.exists("/dev/dxg"):
        sys.exit(NO_DEVICE)


def with_notebook_args(command: list[str]) -> list[str]:
    """Adds the arguments that the docker-stacks images' own command would."""
    if os.path.basename(command[0]) != "jupyterhub-singleuser":
        return command
    try:
        return [command[0], *shlex.split(os.environ.get("NOTEBOOK_ARGS", "")), *command[1:]]
    except ValueError as error:
        sys.exit(f"labpod: NOTEBOOK_ARGS cannot be read: {error}.")


def prepare(report: Report) -> None:
    """Checks the grant, and sets up the home and the environment, for a server or a job."""
    folder = os.environ["HOME"]
    require_cards(int(os.environ.pop("LABPOD_CARDS", 0)))
    if umask := os.environ.pop("LABPOD_UMASK", None) or os.environ.get("NB_UMASK"):
        os.umask(int(umask, 8))
    if guard_folder := os.environ.pop("LABPOD_GUARD", None):
        require_guard(guard_folder)

    home.unlock(folder)
    report.home_is_foreign = home.is_foreign(folder)
    report.write()
    if not os.access(folder, os.R_OK | os.X_OK):
        sys.exit(NO_HOME)
    home.fill_if_new(folder)
    keep_installs_in_home(folder, safe_mode=report.safe_mode)


def run_job(encoded: str) -> int:
    """Runs a job, and returns its exit code. The host may start it again for as long as the report lets it."""
    from . import job  # A server's start should not pay for its imports.

    report = Report(os.getuid(), os.getgid())
    prepare(report)
    report.job_began = True
    if not report.write():
        sys.exit("labpod: the job's report cannot be written: no space left on device.")
    told_to_stop: list[int] = []
    exit_code = job.main(encoded, told_to_stop)
    report.job_ended, report.job_was_stopped, report.job_succeeded = True, bool(told_to_stop), exit_code == 0
    report.job_ran_out_of_ram = processes.kills_for_ram() > 0
    report.write()
    return exit_code


def main(command: list[str]) -> None:
    """Runs the server's command under the supervisor, or a job, and exits with its code."""
    if command[0] == JOB_FLAG:
        # At once, since the next job waits for this container's end.
        os._exit(run_job(command[1]))
    from . import relay  # Nor should a job's start pay for these.
    from .supervisor import Supervisor

    folder = os.environ["HOME"]
    safe_mode = bool(os.environ.pop("LABPOD_SAFE_MODE", None))
    report = Report(os.getuid(), os.getgid(), safe_mode=safe_mode)
    report.write()
    # Looked up before the home joins the path: a broken install there must not stop the server.
    program = shutil.which(command[0])
    if program is None:
        print(f"labpod: {command[0]} is not in this image.", file=sys.stderr)
        sys.exit(NO_COMMAND)
    prepare(report)
    report.from_home = [] if safe_mode else home.read_by_the_server(folder)
    report.write()
    home.prepare_server(folder, safe_mode=safe_mode)
    in_the_image = installed_outside_home()

    def look_around() -> None:
        report.home_is_full = home.is_full(folder)
        report.home_is_foreign = report.home_is_foreign and home.is_foreign(folder)
        report.installed_outside_home = bool(installed_outside_home() - in_the_image)
        report.write()

    socket_path = os.environ.pop("LABPOD_HUB_SOCKET", None)
    listener = relay.listen() if socket_path else None
    relay.exempt_from_proxies()
    grace_s = float(os.environ.pop("LABPOD_STOP_GRACE_S", 10))
    supervisor = Supervisor(program, with_notebook_args(command))
    if listener and socket_path:
        relay.start(listener, socket_path)
    exit_code = supervisor.run(look_around, grace_s)
    report.server_ran_out_of_ram = supervisor.server_ran_out_of_ram
    report.write()
    # At once, since the relay's threads would delay a normal exit.
    os._exit(exit_code)
