"""The allocation table: who holds what. No two starts see the same room."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select, update

from ..core.limits.gpu_time import PastUse
from ..core.status.resources import HomeUse
from ..core.wording.reasons import Reason
from .database import Database
from .events import Events, add_event
from .exceptions import Exceptions
from .jobs import Jobs
from .notifications import Notifications
from .opening import Opener
from .owners import (
    HAS_HOME,
    IS_PERSON,
    LEFT,
    end_logins,
    ensure_owner,
    ensure_volume,
    find_owner,
    give_home,
    home_name,
    owner_with,
    retire_owner,
    set_account,
    update_owner,
)
from .past_use import read_past_use
from .rebuilding import restore_run
from .records import Account, Owner, Run, Ticket, Workload
from .reservations import Reservations
from .rows import IS_LIVE, WORKLOADS, as_workload, find_workspace, insert_workload, read_runs, update_workload
from .runs import Runs
from .schema import jobs, owners, runs, workloads
from .ssh_logins import SshLogins
from .stamped import StampedRows
from .tickets import Tickets, read_tickets
from .usage import UsageLog

_OWNERS = StampedRows(
    select(owners).filter_by(deleted=False),
    owners.c.stamp,
    lambda it: Owner(
        Account(it.account, it.name, tuple(it.groups or ())),
        it.home,
        it.served_at,
        it.is_leaving,
        it.exceptions or (),
    ),
)


class AllocationTable:
    """Reads the workloads and their runs, and changes owners and workspaces. The other tables each have a part here.

    Every call blocks, and raises TableError if the file cannot be used.

    `in_containers` gives the runs that have containers. A table that has no journal cannot be used until it has
    answered, or a card in use could be granted again.
    """

    def __init__(self, path: Path, in_containers: Callable[[], list[Run]] = list) -> None:
        self.database = Database(Opener(path, in_containers))
        self.tickets, self.usage = Tickets(self.database), UsageLog(self.database)
        self.runs, self.jobs = Runs(self.database), Jobs(self.database, self._save_owner)
        self.events, self.notifications = Events(self.database), Notifications(self.database)
        self.reservations, self.ssh_logins = Reservations(self.database), SshLogins(self.database)
        self.exceptions = Exceptions(self.database, self._save_owner)

    # Workspaces

    def workspace(self, account: Account, server: str) -> Workload | None:
        """Returns one of a user's workspaces, or None if no request was ever saved for it."""
        return self.database.remembered((account, server), lambda it: find_workspace(it, account, server))

    def overview(self, user: str | None = None) -> list[tuple[Workload, Run | None]]:
        """Returns one user's workspaces or everyone's, each with its live run if it has one."""

        def read(connection: Connection) -> list[tuple[Workload, Run | None]]:
            whose = [IS_PERSON] if user is None else [owners.c.name == user, ~owners.c.deleted]
            live = {run.workload.id: run for run in read_runs(connection, IS_LIVE, *whose)}
            query = WORKLOADS.where(workloads.c.server.is_not(None), *whose)
            rows = connection.execute(query.order_by(owners.c.name, workloads.c.server))
            return [(as_workload(row), live.get(row.id)) for row in rows]

        return self.database.remembered(("overview", user), read)

    def save_request(
        self, account: Account, server: str, options: dict[str, Any], title: str | None = None
    ) -> Workload:
        """Saves a workspace's request and clears its message. It adds the owner and workspace if they are new."""
        with self.database.writing() as connection:
            owner_id = self._save_owner(connection, account)
            found = find_workspace(connection, account, server)
            workload_id = found.id if found else insert_workload(connection, owner_id, server=server)
            title = title or (found.title if found else None)
            update_workload(
                connection,
                workload_id,
                options=options,
                reason=None,
                remarks=None,
                waiting=False,
                title=title,
            )
            return as_workload(connection.execute(WORKLOADS.where(workloads.c.id == workload_id)).one())

    def _save_owner(self, connection: Connection, account: Account) -> int:
        """Every start and every new job begins here."""
        self.database.require_room()
        owner_id = owner_with(connection, account=account.key, name=account.name, deleted=False)
        owner_id = owner_id or ensure_owner(connection, account)
        update_owner(connection, owner_id, groups=account.groups, is_leaving=False)
        return owner_id

    def owners_by_name(self) -> dict[str, Owner]:
        """Returns what was last saved of each user who has a row."""
        return self.database.remembered(
            "owners", lambda it: {each.account.name: each for each in _OWNERS.read(it)}
        )

    def past_use(self) -> dict[str, PastUse]:
        """Returns the GPU time of each user's grants that have ended, by name."""
        return self.database.remembered("past use", read_past_use)

    def owner_named(self, user: str) -> Owner | None:
        """Returns what was last saved of a user, or None if they have no row."""
        return self.owners_by_name().get(user)

    def home_of(self, account: Account) -> str:
        """Returns the name of a user's home, or the usual one if they have none yet."""
        with self.database.reading() as connection:
            home = connection.scalar(select(owners.c.home).filter_by(id=find_owner(connection, account)))
            return home or home_name(account.name)

    def ensure_home(self, account: Account) -> str:
        """Returns the name of a user's home, which is theirs from now on."""
        with self.database.writing() as connection:
            owner_id = self._save_owner(connection, account)
            return str(connection.scalar(select(owners.c.home).filter_by(id=owner_id)))

    def note_failed_start(self, workload: Workload, reason: Reason, *, waiting: bool) -> None:
        """Stores why a start failed, unless that is because the workload was stopped."""
        is_stopped = select(runs.c.id).where(
            runs.c.workload_id == workload.id, IS_LIVE, runs.c.reason.is_not(None)
        )
        has_ended = select(jobs.c.id).where(jobs.c.workload_id == workload.id, jobs.c.ended_at.is_not(None))
        with self.database.writing() as connection:
            if not (connection.scalar(is_stopped) or connection.scalar(has_ended)):
                update_workload(connection, workload.id, reason=reason, waiting=waiting)
                add_event(connection, workload.id, "start_failed", reason)

    def set_title(self, workload: Workload, title: str | None) -> None:
        """Saves the name that a server's owner typed for it."""
        with self.database.writing() as connection:
            update_workload(connection, workload.id, title=title)

    def rename_server(self, account: Account, server: str, new_name: str | None) -> None:
        """Renames one of a user's servers. A new name of None deletes it. Either way its ssh logins end."""
        with self.database.writing() as connection:
            if (owner_id := find_owner(connection, account)) is None:
                return
            for name in (server, new_name):
                end_logins(connection, owner_id, server=name)
            if new_name is not None and (stale := find_workspace(connection, account, new_name)):
                update_workload(connection, stale.id, server=None)
            if found := find_workspace(connection, account, server):
                update_workload(connection, found.id, server=new_name)
            # The Hub deletes a default server only with its user. It may be killed before we hear of that.
            if (server, new_name) == ("", None):
                connection.execute(
                    update(owners).where(owners.c.id == owner_id, IS_PERSON).values(is_leaving=True)
                )

    def rename_user(self, account: Account, new_name: str | None) -> None:
        """Renames a user. A new name of None deletes them: their home stays, and goes to nobody."""
        with self.database.writing() as connection:
            if (owner_id := find_owner(connection, account)) is None:
                return
            if new_name is None:
                retire_owner(connection, owner_id)
            else:
                set_account(connection, owner_id, Account(account.key, new_name))

    def homes(self) -> list[HomeUse]:
        """Returns every home, the oldest first, with no figures."""

        def read(connection: Connection) -> list[HomeUse]:
            rows = connection.execute(select(owners).where(HAS_HOME).order_by(owners.c.id))
            return [
                HomeUse(it.home, it.name, it.deleted, was_left=it.account.startswith(LEFT)) for it in rows
            ]

        return self.database.remembered("homes", read)

    def give_home(self, home: str, user: str) -> str | None:
        """Gives a detached home to a user, and returns the home that they had until now.

        Raises Refused if the home is not free to be given.
        """
        with self.database.writing() as connection:
            return give_home(connection, home, user)

    def note_wait_for_home(self, home: str, earlier: str | None) -> None:
        """Notes that whoever has a home is to get an earlier one in its place. With None, that is done or off."""
        with self.database.writing() as connection:
            connection.execute(update(owners).filter_by(home=home).values(waits_for_home=earlier))

    def waits_for_homes(self) -> list[tuple[str, str]]:
        """Returns each such home, with the earlier one."""
        waiting = select(*owners.c["home", "waits_for_home"]).where(owners.c.waits_for_home.is_not(None))
        return self.database.remembered(
            "waits for homes", lambda it: [(row[0], row[1]) for row in it.execute(waiting)]
        )

    def volume_of(self, home: str, user: str) -> str:
        """Returns the name of a home's files on Kubernetes, where KubeSpawner's templates know only a user's name.

        It is the name that the home's first owner had, unless another home has that one. So files follow a renamed
        user, and never pass to a new user of the same name.
        """
        with self.database.writing() as connection:
            return ensure_volume(connection, home, user)

    def set_groups(self, account: Account) -> None:
        """Saves the groups that the user is in now."""
        with self.database.writing() as connection:
            connection.execute(update(owners).filter_by(account=account.key).values(groups=account.groups))

    # Runs

    def snapshot(self) -> tuple[list[Run], list[Ticket]]:
        """Returns the live runs and the tickets, both as of one moment."""
        return self.database.remembered("snapshot", lambda it: (read_runs(it, IS_LIVE), read_tickets(it)))

    def live(self) -> list[Run]:
        """Returns every run that has not ended."""
        return self.database.remembered("live", lambda it: read_runs(it, IS_LIVE))

    def run_of(self, workload: Workload) -> Run | None:
        """Returns the workload's live run, or None."""
        return next((run for run in self.live() if run.workload.id == workload.id), None)

    def run_at(self, account: Account, server: str) -> Run | None:
        """Returns the live run of one of a user's servers."""
        workspace = self.workspace(account, server)
        return self.run_of(workspace) if workspace else None

    def run(self, run_id: str) -> Run | None:
        """Returns the run with this id, even if it has ended, or None."""
        with self.database.reading() as connection:
            return next(iter(read_runs(connection, runs.c.id == run_id)), None)

    def live_since(self, at: float) -> list[Run]:
        """Returns the runs that are live, or ended after this time."""
        with self.database.reading() as connection:
            return read_runs(connection, IS_LIVE | (runs.c.ended_at > at))

    def restore(self, run: Run) -> bool:
        """Puts back a run that was read from its container.

        Returns False if the table knows this run already, or its workload has another.
        """
        with self.database.writing() as connection:
            return restore_run(connection, run)
