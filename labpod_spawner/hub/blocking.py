"""Ends what a blocked user has with us: their jobs, their places in the queue and their ssh keys.

For `Authenticator.blocked_users` the Hub itself takes their roles and stops their servers, as it starts.
"""

from collections.abc import Collection
from typing import Any

from tornado.web import HTTPError

from ..core.wording.reasons import because
from ..store.table import AllocationTable


def refuse_if_blocked(user: Any) -> None:
    """Raises HTTPError for a blocked user. The Hub would still let an admin act for them."""
    if user.name in user.authenticator.blocked_users:
        raise HTTPError(400, "%s", f"{user.name} is blocked on this hub, so no job of theirs can run.")


def end_work(table: AllocationTable, users: Collection[str]) -> None:
    """Stops these users' jobs, and ends their tickets. An admin may still open their workspace. It blocks."""
    reason = because("owner_blocked")
    for job in reversed(table.jobs.open_of(users)):
        table.jobs.order_end(job, reason)
    for ticket in (each for each in table.tickets.all() if each.workload.account.name in users):
        table.tickets.end(ticket, reason)


def end_ssh(table: AllocationTable, users: Collection[str]) -> None:
    """Ends these users' ssh logins, which do not come back if they are let in again. It blocks."""
    for owner in filter(None, map(table.owner_named, users)):
        table.ssh_logins.end(owner.home)
