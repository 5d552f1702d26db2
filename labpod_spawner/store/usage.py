"""GPU time by day and owner."""

import time
from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.dialects.sqlite import insert

from ..core.usage import RETENTION_DAYS, DayUse, Seconds, day_of
from .database import Database
from .records import Workspace
from .schema import grants, owners, usage


class UsageLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, spent: Sequence[tuple[Workspace, Seconds]], active_at: Mapping[str, float]) -> None:
        """Also notes when each grant was last in use, and forgets what is past the retention."""
        now = time.time()
        with self._database.writing() as connection:
            for workspace, seconds in spent:
                owner = connection.scalar(select(owners.c.id).where(owners.c.home == workspace.home))
                amounts = seconds._asdict()
                row = insert(usage).values(
                    day=day_of(now), owner_id=owner, groups=workspace.account.groups, **amounts
                )
                added = {name: usage.c[name] + amount for name, amount in amounts.items()}
                if owner is not None:
                    connection.execute(
                        row.on_conflict_do_update(index_elements=["day", "owner_id"], set_=added)
                    )
            for grant_id, when in active_at.items():
                connection.execute(update(grants).where(grants.c.id == grant_id).values(active_at=when))
            oldest = now - RETENTION_DAYS * 86400
            connection.execute(delete(usage).where(usage.c.day < day_of(oldest)))
            connection.execute(delete(grants).where(grants.c.released_at < oldest))

    def since(self, day: str) -> list[DayUse]:
        """No Hub user's name has a slash, so a deleted user's hours are never taken for a namesake's."""
        query = (
            select(usage, owners.c.name, owners.c.deleted)
            .join(owners)
            .where(usage.c.day >= day)
            .order_by(usage.c.day, owners.c.name)
        )
        with self._database.reading() as connection:
            return [
                DayUse(
                    row.day,
                    f"{row.name}/deleted" if row.deleted else row.name,
                    tuple(row.groups),
                    Seconds(row.granted_s, row.used_s, row.unmeasured_s),
                )
                for row in connection.execute(query)
            ]
