"""Joins what tells users while they are away: their choices, the news for open pages, and the mail."""

from collections.abc import Sequence
from typing import Any

from ..core.notifications import TOPICS
from ..hub.mail_settings import MailSettings
from ..store.events import Event
from ..store.records import Account
from ..store.table import AllocationTable
from .mailer import Mailer
from .news import News, NewsDesk


class Notifier:
    """What the outbox and the routes call. It has a `mailer` only if the admin has set up mail. Methods block."""

    def __init__(self, table: AllocationTable, desk: NewsDesk, mail: MailSettings | None) -> None:
        self.stored = table.notifications
        self.mailer = Mailer(table, desk, mail) if mail else None
        self._table = table
        self._desk = desk

    def take(self, events: Sequence[Event]) -> None:
        """Has the owners of new events told."""
        news = self._desk.keep(events)
        if self.mailer:
            self.mailer.take(it.event for it in news)

    def key_for(self, account: Account) -> str:
        """Returns an account's key, once the table has it. Its owner may never have started anything."""
        owner = self._table.owner_named(account.name)
        if not (owner and owner.account.key == account.key):
            self._table.ensure_home(account)
        return account.key

    def _key_of(self, user: str) -> str:
        return owner.account.key if (owner := self._table.owner_named(user)) else ""

    def recent(self, user: str) -> list[News]:
        """Returns the news for a user's open pages."""
        return self._desk.recent(self._key_of(user))

    def choices_of(self, user: str) -> dict[str, Any]:
        """Returns a user's choices, as the API gives them."""
        key, mailer = self._key_of(user), self.mailer
        return {
            **{topic: topic not in self.stored.of(key).unwanted for topic in TOPICS},
            "sends_mail": bool(mailer),
            "address": mailer and mailer.address_of(key, user),
            "login_address": mailer and mailer.login_address(user),
            "unconfirmed_address": mailer and self.stored.unconfirmed(key),
            "message": mailer and mailer.problem_of(key),
        }
