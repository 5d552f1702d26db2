"""Mails the news, on a loop of its own, so that a mail server that hangs delays nothing else.

An event `awaits_mail` in the table until the server has taken its message. So a restart of the service loses none,
and may send one twice.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from ..core.errors import Refused, Unavailable
from ..core.notifications import login_address
from ..core.wording.figures import counted, duration
from ..core.wording.reasons import in_json
from ..hub.mail_settings import MailSettings
from ..store.clock import sure_time
from ..store.events import Event
from ..store.notifications import CODE_LASTS_S
from ..store.table import AllocationTable
from ..workspace.command_client import in_local_time, printable
from . import smtp
from .news import News, NewsDesk

MAIL_EVERY_S = 1
FIRST_PAUSE_S, LONGEST_PAUSE_S = 5, 300
TRY_FOR_S = 86400
# After so many messages in an hour about one user's jobs, the rest come together, this often.
SINGLY_AN_HOUR, GATHER_S = 5, 600
MOST_LISTED = 50

log = logging.getLogger(__name__)


@dataclass
class _Backoff:
    """The pause after a failure, which doubles with each further one. `why` is safe to show to a user."""

    why: str | None = None
    pause_s: float = 0
    until: float = 0

    def fail(self, error: Unavailable) -> None:
        if not self.why:
            log.warning("Mail waits, and is tried again for %s. %s", duration(TRY_FOR_S), error.detail)
        self.why, self.pause_s = str(error), min(2 * self.pause_s or FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self.until = time.monotonic() + self.pause_s


class Mailer:
    """Sends each user's news to their address, and the codes that confirm one. Methods block."""

    def __init__(self, table: AllocationTable, desk: NewsDesk, mail: MailSettings) -> None:
        self._table = table
        self._desk = desk
        self._mail = mail
        self._outage = _Backoff()
        self._deferred: dict[str, _Backoff] = {}
        self._sent_at: dict[tuple[str, str], deque[float]] = defaultdict(
            partial(deque, maxlen=SINGLY_AN_HOUR)
        )

    def login_address(self, user: str) -> str | None:
        """Returns the address that a user has with no confirming."""
        return login_address(user, self._mail.domain)

    def address_of(self, account_key: str, user: str) -> str | None:
        """Returns where a user's messages go."""
        return self._table.notifications.of(account_key).address or self.login_address(user)

    def problem_of(self, account_key: str) -> str | None:
        """Returns why a user's messages wait, or why the last one was lost."""
        waits = any(event.account_key == account_key for event in self._table.events.awaiting_mail())
        if waits and (why := self._outage.why or self._deferred.get(account_key, _Backoff()).why):
            return f"Messages for you wait, and are tried again for {duration(TRY_FOR_S)}. {why}"
        return self._table.notifications.of(account_key).problem

    def take(self, events: Iterable[Event]) -> None:
        """Notes which of these events are to be mailed. It does not speak to the server."""
        if ids := [it.id for it in events if self.address_of(it.account_key, it.user)]:
            self._table.events.note_mail(ids, awaits=True)

    def look(self) -> None:
        """Sends what is due."""
        waiting: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in self._table.events.awaiting_mail():
            waiting[event.account_key, event.kind if event.job_id else "workspace"].append(event)
        for (key, about), events in waiting.items():
            if over := [it.id for it in events if sure_time() - it.at > TRY_FOR_S]:
                self._lose(key, f"A message was given up, after {duration(TRY_FOR_S)} of tries.")
                self._table.events.note_mail(over, awaits=False)
                continue
            for together in self._due(key, about, events):
                if time.monotonic() < max(self._outage.until, self._deferred.get(key, _Backoff()).until):
                    break
                if self._send(key, together):
                    self._sent_at[key, about].append(time.monotonic())

    def _due(self, key: str, about: str, events: list[Event]) -> list[list[Event]]:
        """Returns the events of each message that may go now. A workspace's cannot wait, and are few."""
        if about == "workspace":
            return [[it for it in events if it.server == server] for server in {it.server for it in events}]
        ages_s = [time.monotonic() - it for it in self._sent_at[key, about]]
        room = SINGLY_AN_HOUR - sum(age_s < 3600 for age_s in ages_s)
        if about == "job_ended" and len(events) <= room:
            return [[it] for it in events]
        return [events] if room or min(ages_s) >= GATHER_S else []

    def _send(self, key: str, events: Sequence[Event]) -> bool:
        """Tells whether a message went out. The events go on waiting only if it is worth another try."""
        address, is_sent = self.address_of(key, events[0].user), False
        if address and (news := self._desk.holding(self._desk.news_in(events))):
            try:
                smtp.send(self._mail, address, *self._letter(news))
                is_sent = True
            except Refused as refusal:
                self._lose(key, str(refusal))
            except smtp.ServerDown as error:
                self._outage.fail(error)
                return False
            except Unavailable as error:
                self._outage = _Backoff()
                self._deferred.setdefault(key, _Backoff()).fail(error)
                return False
            self._outage = _Backoff()
            self._deferred.pop(key, None)
        self._table.events.note_mail([it.id for it in events], awaits=False)
        if is_sent:
            self._table.notifications.note_problem(key, None)
        return is_sent

    def _lose(self, key: str, why: str) -> None:
        log.warning("%s", why)
        self._table.notifications.note_problem(key, why)

    def _letter(self, news: Sequence[News]) -> tuple[str, str]:
        """Returns a subject and a body. Times are in the Hub's zone, which they name."""
        origin, links, subject = self._mail.origin, self._desk.links, news[-1].title
        shown = sorted(news, key=lambda it: not it.has_failed)[:MOST_LISTED]
        parts = [f"{in_local_time(*in_json(it.said, brief=True))}\n{origin}{it.path}" for it in shown]
        if len(news) > 1 and news[0].topic == "job":
            failed = sum(it.has_failed for it in news)
            subject = (
                f"{len(news)} jobs ended, and {f'{failed} did not succeed' if failed else 'all succeeded'}"
            )
        elif len(news) > 1:
            subject += f", and {counted(len(news) - 1, 'more notice')}"
        if len(news) > len(shown):
            parts.append(f"There are {len(news) - len(shown)} more.\n{origin}{links.jobs}")
        parts.append(f"-- \nChoose what you are told of: {origin}{links.notifications}")
        return printable(subject), printable("\n\n".join(parts))

    def send_code(self, account_key: str, user: str, address: str) -> None:
        """Mails the code that makes an address the user's. It may reach a stranger, and has only their name."""
        if (code := self._table.notifications.new_code(account_key, address)) is None:
            return
        body = (
            f"Your code is {code}\n\nEnter it within {duration(CODE_LASTS_S)}, to have the messages of the "
            f"user {user} sent to this address:\n{self._mail.origin}{self._desk.links.notifications}\n\n"
            "If you did not ask for this, do nothing. Without the code, no such message is sent to you."
        )
        try:
            smtp.send(self._mail, address, "Confirm your address for JupyterHub", printable(body))
        except (Refused, Unavailable) as error:
            counts = not isinstance(error, smtp.ServerDown)
            self._table.notifications.take_back(account_key, code, counts=counts)
            raise
