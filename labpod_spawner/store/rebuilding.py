"""Puts a run back from its container's labels, for a table that has lost it."""

import logging
import time
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, insert, select

from ..core.jobs.job import JobRequest
from ..core.jobs.sweep import split_id
from ..core.limits.policy import Policy
from ..core.requests.take import Terms
from .job_flow import JobFlow, insert_job
from .owners import find_owner, owner_with
from .records import Run, Workload
from .rows import IS_LIVE, insert_run, insert_workload, read_runs, update_workload
from .runs import begin_grant, replace_grant
from .schema import jobs, owners, runs, workloads
from .tickets import find_ticket

NOT_KNOWN = "(not known)"

log = logging.getLogger(__name__)


def restore_run(connection: Connection, run: Run) -> bool:
    """Inserts a run that was read from a container, with its owner and workload if they are missing.

    Returns False if the table knows this run already, or its workload cannot have it.
    """
    for known in read_runs(connection, runs.c.id == run.id):
        is_another = bool(run.grant.devices) and run.takes_gpus and not run.grant.is_like(known.grant)
        is_behind = is_another or not (run.grant.is_within(known.grant) and known.limits.memory_mb)
        if is_behind and known.state != "ended":
            limits = run.limits if known.limits.memory_mb == 0 else known.limits
            replace_grant(connection, known, run.grant, limits, **(_as_found(run) if is_another else {}))
        return False
    workload_id = _workload_id(connection, run.workload)
    if not workload_id or connection.scalar(
        select(runs.c.id).where(runs.c.workload_id == workload_id, IS_LIVE)
    ):
        return False
    if not run.workload.is_job:  # A backup may have an earlier request, which says if it is on demand.
        update_workload(connection, workload_id, options=run.workload.options)
    # A ticket lasts until its run is running, so this one is not known to have come up.
    ticket = find_ticket(connection, workload_id)
    if ticket and ticket.is_served_by(run.grant) and not ticket.terms:
        run = replace(run, state="starting", from_queue=True)
    began_at, started_at = (
        time.time() if it else None for it in (run.workload.is_job, run.state == "running")
    )
    insert_run(connection, workload_id, replace(run, began_at=began_at, started_at=started_at))
    # A job that only its container knew of may not be able to run again, so it does not give way.
    begin_grant(connection, workload_id, run.id, replace(run.grant, borrowed=False), **_as_found(run))
    if started_at:
        JobFlow(connection).runs(workload_id)
    log.warning(
        "The table did not have %r's run. It is rebuilt from its container.", run.workload.account.name
    )
    return True


def _as_found(run: Run) -> dict[str, Any]:
    """Returns the columns of a grant that only its container knew of. Its take may have been cut short."""
    if not (run.takes_gpus and run.state == "running"):
        return {}
    return {"state": "adding", "terms": Terms(by_program=run.is_on_demand), "reason": None}


def _workload_id(connection: Connection, workload: Workload) -> int | None:
    """Returns the id of the workload's row, which it adds if need be. None for a job that cannot be this one."""
    account, owner_id = workload.account, owner_with(connection, home=workload.home)
    if owner_id is None:
        has_another_home = find_owner(connection, account) is not None
        row = {"account": account.key, "name": account.name, "home": workload.home, "groups": account.groups}
        owner_id = connection.execute(insert(owners).values(**row, deleted=has_another_home)).lastrowid
    theirs = select(workloads.c.id).filter_by(owner_id=owner_id, kind=workload.kind)
    if not workload.is_job:
        found = connection.scalar(theirs.filter_by(server=workload.server))
        return found or insert_workload(
            connection, owner_id, server=workload.server, options=workload.options
        )
    if connection.scalar(select(jobs.c.id).filter_by(id=workload.job_id)):
        return connection.scalars(
            theirs.join(jobs).where(jobs.c.id == workload.job_id, jobs.c.ended_at.is_(None))
        ).first()

    assert workload.job_id
    number, index = split_id(workload.job_id)
    sweep = theirs.join(jobs).where(jobs.c.id == str(number), jobs.c.tally.is_not(None))
    if (
        index is not None
        and connection.scalar(sweep)
        and (added := JobFlow(connection).make_task(number, index))
    ):
        return added
    # A task whose sweep is not known becomes a job of its own.
    request = JobRequest(
        (NOT_KNOWN,), workload.options or {}, workload.time_limit_s or Policy.max_job_time, NOT_KNOWN
    )
    return insert_job(connection, owner_id, workload.job_id, request, time.time())
