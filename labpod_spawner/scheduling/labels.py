"""A container's labels, or a pod's annotations, by which we find it and could rebuild its row. They hold no secret."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ..core.jobs.sweep import as_job_id
from ..core.placement.grant import Grant, Limits
from ..store.records import JOB_LABEL, Account, Run, RunState, Workload
from .engine import Container, Engine

HUB = "labpod.hub"
# The run's id. Containers that are running have it under this name.
RUN = "labpod.grant"
RECORD = "labpod.record"
SERVER = "labpod.server"


class _StoredRecord(BaseModel):
    format: Literal[1] = 1
    account: Account
    home: str
    server: str | None
    options: dict[str, Any] | None
    grant: Grant
    limits: Limits
    time_limit_s: float | None = None


def hub_id(state_dir: Path) -> str:
    """Returns what keeps two hubs on one engine apart. It needs nothing from the table, which may be lost."""
    return hashlib.sha256(bytes(state_dir)).hexdigest()[:12]


def labels_for(run: Run, hub: str) -> dict[str, str]:
    """Returns the labels of a run's container."""
    workload = run.workload
    fields: dict[str, Any] = {**vars(workload), "server": workload.label}
    stored = _StoredRecord(**fields, grant=run.grant, limits=run.limits)
    return {
        HUB: hub,
        RUN: run.id,
        RECORD: stored.model_dump_json(),
        # These two are for an admin's `podman ps --filter`.
        "labpod.user": workload.account.name,
        SERVER: workload.label or "",
    }


def job_id_in(labels: Mapping[str, str]) -> str | None:
    """Returns the id of the job whose container has these labels. No server of the Hub's has a slash in its name."""
    before, _, job_id = labels.get(SERVER, "").partition(JOB_LABEL)
    return None if before else as_job_id(job_id)


def run_in(container: Container) -> Run | None:
    """Returns a run as it was started. None if the labels are from a newer release, or are not ours."""
    try:
        stored = _StoredRecord.model_validate_json(container.labels[RECORD])
        run_id = container.labels[RUN]
    except (KeyError, ValidationError):
        return None
    workload = Workload(0, stored.account, stored.home, stored.server, stored.options)
    if job_id := job_id_in(container.labels):
        workload = replace(workload, kind="job", server=None, job_id=job_id, time_limit_s=stored.time_limit_s)
    state: RunState = "running" if container.location else "starting"
    return Run(run_id, workload, state, stored.grant, stored.limits, container.location)


def rebuilt(engine: Engine[Any], container: Container) -> Run | None:
    """Returns a container's run with the grant that it has now. Labels cannot change, and a grant can."""
    run = run_in(container)
    return run and replace(run, grant=engine.grant_in(run))
