"""A start for `doctor`. It goes through the table like any other, so it takes only what is free."""

import http.client
import json
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.errors import StartFailed
from ...core.request import Request
from ...engines.podman.engine import PodmanEngine
from ...engines.podman.kit import replace_file
from ...engines.podman.spec import LaunchSettings
from ...scheduling.lifecycle import Start
from ...scheduling.stop import stop_workspace
from ...store.records import Account, ContainerLocation, GrantRecord
from ...workspace import checkup

# No Hub user's name has a slash.
DOCTOR = Account("labpod/doctor", "labpod/doctor")
PROGRAM = "/run/labpod-checkup.py"


@dataclass(frozen=True)
class Trial:
    """`found` is what `host/checkup.py` saw inside."""

    record: GrantRecord
    found: dict[str, Any]


def try_out(
    machine: PodmanEngine,
    request: Request,
    launch: LaunchSettings,
    *,
    with_server: bool,
    report: Callable[[int, str], None],
) -> Trial:
    """Raises what a start does. With `with_server` it also looks at the server's program and the way to the Hub."""
    trials = []

    def ask(record: GrantRecord, location: ContainerLocation) -> None:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", location.port, timeout=10)) as connection:
                connection.request("GET", "/")
                trials.append(Trial(record, json.load(connection.getresponse())))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise StartFailed(f"The container gave no report: {error}") from error

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "checkup.py")
        replace_file(program, Path(checkup.__file__).read_bytes())
        launch = replace(
            launch,
            command=["python3", "-I", PROGRAM, str(launch.port), *launch.command[: int(with_server)]],
            data_mounts={**launch.data_mounts, str(program): PROGRAM},
            home_root=None,
            as_host_user=False,
            home_lasts=False,
        )
        try:
            Start(machine, DOCTOR, "", request, machine.defaults, launch, report, when_up=ask).run()
        finally:
            stop_workspace(machine, DOCTOR, "")
            machine.table.rename_server(DOCTOR, "", None)
    return trials[-1]
