"""A start for `doctor`. It goes through the table like any other, so it takes only what is free."""

import http.client
import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.errors import StartFailed
from ...core.requests.request import Request
from ...engines.podman.engine import DOWNLOAD_PERCENTS
from ...engines.podman.spec import LaunchSettings
from ...scheduling.allocator import Allocator
from ...scheduling.engine import Start
from ...scheduling.lifecycle import Lifecycle
from ...scheduling.server import JupyterServer
from ...store.files import write_durably
from ...store.records import Account, Run
from ...workspace import checkup
from .finding import Finding
from .takes import try_takes

# No Hub user's name has a slash.
DOCTOR = Account("labpod/doctor", "labpod/doctor")
PROGRAM = "/run/labpod-checkup.py"
# Without persistence mode, CUDA can take 30 s to start.
ANSWERS_WITHIN_S = 60


@dataclass(frozen=True)
class Trial:
    """A container that was tried. `found` is what `workspace/checkup.py` saw inside.

    If it has a GPU that CUDA can use, `takes` says whether that can leave it and come back.
    """

    run: Run
    found: dict[str, Any]
    takes: Finding | None = None


def _show_download(percent: int, message: str) -> None:
    if percent in DOWNLOAD_PERCENTS:
        print(message, file=sys.stderr, flush=True)


def _answer(run: Run, path: str) -> Any:
    assert run.location
    try:
        with JupyterServer(run.location.port).request(path, timeout_s=ANSWERS_WITHIN_S) as response:
            return json.load(response)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise StartFailed(f"The container gave no report: {error}") from error


def try_out(
    allocator: Allocator, request: Request, launch: LaunchSettings, *, with_server: bool = False
) -> Trial:
    """Starts and stops one container, or raises what a start does. `with_server` also checks the server's program."""
    trials = []

    def ask(run: Run) -> None:
        found = _answer(run, "")
        can_compute = run.grant.devices and found["gpus"]["memory_mb"]
        takes = try_takes(allocator.engine, run, lambda: _answer(run, "compute")) if can_compute else None
        trials.append(Trial(run, found, takes))

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "checkup.py")
        write_durably(program, Path(checkup.__file__).read_bytes(), 0o644)
        launch = replace(
            launch,
            command=["python3", "-I", PROGRAM, str(launch.port), *launch.command[: int(with_server)]],
            data_mounts={**launch.data_mounts, str(program): PROGRAM},
            home_root=None,
            as_host_user=False,
            home_lasts=False,
        )
        lifecycle = Lifecycle(allocator)
        try:
            lifecycle.start(
                Start(DOCTOR, "", request, allocator.defaults, launch, report=_show_download, when_up=ask)
            )
        finally:
            if workspace := allocator.table.workspace(DOCTOR, ""):
                lifecycle.stop(workspace)
            allocator.table.rename_server(DOCTOR, "", None)
    return trials[-1]
