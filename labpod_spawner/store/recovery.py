"""What a table needs besides the journal, when it is from a backup or both were lost. `opening.py` says when."""

import logging
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from ..core.wording.reasons import because
from .job_flow import JobFlow
from .journal import Journal
from .notifications import distrust_backup
from .owners import owner_with, retire_owner
from .rebuilding import restore_run
from .records import Run, Workload
from .rows import IS_LIVE, read_runs
from .schema import events, grants, jobs, owners, position, reservations, runs, ssh_logins, tickets, workloads
from .ssh_logins import FROM_A_BACKUP

# Nobody knows how many jobs were sent after a backup, and their ids name the logs in people's homes.
JOB_IDS_SKIPPED = 10_000
# What earlier releases kept beside the table, and migration 0007 has read.
_OLD_FOLDERS = ("ssh", "tickets", "returns")
_OLD_FILES = (
    "owners.json",
    "reservations.json",
    "keeps.json",
    "volume-names.json",
    "promises.jsonl",
    "jobs/*.json",
)

log = logging.getLogger(__name__)


class Saved(NamedTuple):
    """What an admin expects back from a backup: the reservations' rows, and each workspace's id and request."""

    reservations: list[dict[str, Any]]
    requests: list[Any]


def saved_in(backup: Connection) -> Saved:
    """Reads that from a backup, before the journal takes its place."""
    requests = select(workloads.c.id, workloads.c.options).filter_by(kind="workspace")
    return Saved([*map(dict, backup.execute(select(reservations)).mappings())], [*backup.execute(requests)])


def mend(connection: Connection, saved: Saved | None, in_containers: list[Run], gap: Journal | None) -> None:
    """Adds what a backup and the containers have. After a gap, it takes the worst for what may have happened.

    `gap` is then whatever is left of the journal.
    """
    if saved:
        _put_back(connection, saved)
    if gap and gap.file.position():
        _add_owners_of(gap, connection)
    for run in in_containers:
        if gap and not read_runs(connection, runs.c.id == run.id):
            _end_earlier_run(connection, run.workload)
        elif gap and run.takes_gpus and run.state == "running":
            _forget_steps(connection, run)
        restore_run(connection, run)
    if gap:
        _take_the_worst(connection, gap)


def _take_the_worst(connection: Connection, gap: Journal) -> None:
    """Ends ssh logins, addresses and waiting jobs, drops news that may have been sent, and skips job ids."""
    connection.execute(update(events).filter_by(is_new=True).values(is_new=False))
    log.warning("The table may be out of date, so ssh logins end, and jobs that waited have failed.")
    connection.execute(update(ssh_logins).values(expires_at=FROM_A_BACKUP))
    distrust_backup(connection)
    # One that runs may have had further attempts, and a sweep further tasks. Those that wait for others go first.
    open_jobs = select(jobs.c.workload_id).filter_by(task=None, ended_at=None).order_by(jobs.c.number.desc())
    for workload_id in connection.scalars(open_jobs).all():
        JobFlow(connection).order_end(workload_id, because("from_a_backup"), lets_run=True)
    known = [int(each.stem) for each in gap.folder.glob("*.command") if each.stem.isdecimal()]
    known += [
        connection.scalar(select(func.max(it))) or 0 for it in (jobs.c.number, position.c.job_ids_after)
    ]
    connection.execute(update(position).values(job_ids_after=max(known) + JOB_IDS_SKIPPED))


def _add_owners_of(other: Journal, connection: Connection) -> None:
    """Keeps the deletions and the homes that are in the journal of another table, such as an upgraded one."""
    with closing(other.file.connect()) as journal:
        rows = journal.execute("SELECT account, name, home, deleted FROM owners ORDER BY id").fetchall()
    for key in {row[0] for row in rows} - {row[0] for row in rows if not row[3]}:
        if owner_id := owner_with(connection, account=key, deleted=False):
            retire_owner(connection, owner_id)
    adding = insert(owners).prefix_with("OR IGNORE")
    for key, name, home, deleted in rows:
        # The second goes in only if the home is unknown, and another owner has its name or key.
        for is_deleted in (deleted, True):
            connection.execute(adding.values(account=key, name=name, home=home, deleted=is_deleted))


def remove_old_files(state_dir: Path) -> None:
    """Deletes what earlier releases kept beside the table. Call it once the table and the journal have that."""
    for name in _OLD_FOLDERS:
        shutil.rmtree(state_dir / name, ignore_errors=True)
    for path in (path for pattern in _OLD_FILES for path in state_dir.glob(pattern)):
        with suppress(OSError):
            path.unlink()


def _end_earlier_run(connection: Connection, workload: Workload) -> None:
    """Ends the run that a workload had at the backup. It would keep the table from taking the one that it has now."""
    for old in read_runs(connection, IS_LIVE, owners.c.home == workload.home):
        if old.workload.label == workload.label:
            connection.execute(
                update(grants).filter_by(run_id=old.id, ended_at=None).values(ended_at=time.time())
            )
            connection.execute(update(runs).filter_by(id=old.id).values(state="ended", ended_at=time.time()))


def _forget_steps(connection: Connection, run: Run) -> None:
    """Has a run's grant follow its container. A take or a release of the backup's may be long over."""
    found = {"state": "adding", "reason": None} if run.grant.devices else {"ended_at": time.time()}
    connection.execute(update(grants).filter_by(run_id=run.id, ended_at=None).values(found))


def _put_back(connection: Connection, saved: Saved) -> None:
    connection.execute(delete(reservations))
    for row in saved.reservations:
        connection.execute(insert(reservations).values(row))
    # The request of one that runs or waits says what it has, or will get.
    in_use = select(runs.c.workload_id).where(IS_LIVE).union(select(tickets.c.workload_id))
    for workload_id, options in saved.requests:
        stopped = update(workloads).where(workloads.c.id == workload_id, workloads.c.id.not_in(in_use))
        connection.execute(stopped.values(options=options))
