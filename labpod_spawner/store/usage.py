"""GPU time by day and owner."""

import time
from collections.abc import Mapping, Sequence
from itertools import takewhile

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from ..core.usage import RETENTION_DAYS, DayUse, Seconds, day_of
from .database import Database
from .owners import owner_with
from .records import Workspace
from .schema import grants, owners, usage


class UsageLog:
    """Stores and reads each owner's GPU time by day. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pruned_on = ""

    def add(self, spent: Sequence[tuple[Workspace, Seconds]], active_at: Mapping[str, float]) -> None:
        """Adds GPU time to today's totals.

        It also notes when each grant was last in use, and deletes what is past the retention.
        """
        now = time.time()
        today = day_of(now)
        with self._database.writing() as connection:
            for workspace, seconds in spent:
                if owner := owner_with(connection, home=workspace.home):
                    amounts = seconds._asdict()
                    row = insert(usage).values(
                        day=today, owner_id=owner, groups=workspace.account.groups, **amounts
                    )
                    added = {name: usage.c[name] + amount for name, amount in amounts.items()}
                    connection.execute(row.on_conflict_do_update(usage.primary_key, set_=added))
            if active_at:
                noting = update(grants).filter_by(id=bindparam("grant")).values(active_at=bindparam("at"))
                connection.execute(noting, [{"grant": name, "at": at} for name, at in active_at.items()])
            if self._pruned_on != today:
                self._pruned_on, oldest = today, now - RETENTION_DAYS * 86400
                connection.execute(delete(usage).where(usage.c.day < day_of(oldest)))
                connection.execute(delete(grants).where(grants.c.released_at < oldest))

    def since(self, day: str, user: str | None = None, daily: bool = True) -> list[DayUse]:
        """Returns one user's or everyone's GPU time from that day on.

        Unless `daily`, the days are added up. A deleted user appears as NAME/deleted. No Hub user's name has a slash,
        so those hours are never taken for a new user's of the same name.
        """
        sums = [func.sum(usage.c[name]).label(name) for name in Seconds._fields]
        query = (
            select(usage.c.owner_id, func.min(usage.c.day).label("day"), usage.c.groups, *sums)
            .where(usage.c.day >= day)
            .group_by(usage.c.owner_id, usage.c.groups, *([usage.c.day] if daily else []))
        )
        if user is not None:
            # The key begins with the day, so naming the days finds one owner's rows without reading the others'.
            days = (day_of(time.time() - back * 86400) for back in range(RETENTION_DAYS + 1))
            owner = select(owners.c.id).where(owners.c.name == user, ~owners.c.deleted).scalar_subquery()
            query = query.where(usage.c.day.in_(list(takewhile(day.__le__, days))), usage.c.owner_id == owner)
        # Added up first, so that an owner is looked up once and not for each day.
        summed = query.subquery()
        named = (
            select(owners.c.name, owners.c.deleted, summed)
            .join_from(summed, owners)
            .order_by(summed.c.day, owners.c.name, summed.c.groups)
        )
        with self._database.reading() as connection:
            return [
                DayUse(first_day, f"{name}/deleted" if deleted else name, tuple(groups), Seconds(*seconds))
                for name, deleted, _, first_day, groups, *seconds in connection.execute(named).all()
            ]
