"""Tells the webhook and workspaces' terminals of new events, and hands them on for e-mail and open pages.

An event leaves the outbox only once it has been sent, so a restart of the service may tell it twice, and loses none.
A webhook that fails is not asked again.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import cast

import aiohttp

from ..core.wording.reasons import Figure, Reason, in_words
from ..core.wording.sentences import ANSWERS
from ..scheduling.notices import job_news
from ..store.events import Event
from ..store.table import AllocationTable
from ..workspace.code_changes import CHANGED

TELL_EVERY_S = 0.3
# What has lain untold for longer is from a backup, or from before a long outage.
NEWS_FOR_S = 3600
WEBHOOK_TIMEOUT_S = 10
AT_ONCE = 8
# A restore may end hundreds of jobs at once, and their list says so.
_NO_NEWS = ("start_cancelled", "stopped_waiting", "from_a_backup")
# These are lines of a job's output, in which no masking finds every secret.
_FROM_OUTPUT = ("last_words", "last_output", "job_note")

log = logging.getLogger(__name__)


class Outbox:
    """Sends on threads of its own, and the webhook on others than the terminals, so that neither holds anything up."""

    def __init__(
        self,
        table: AllocationTable,
        webhook: str | None,
        warn: Callable[[str, str, Figure], None],
        hand_on: Callable[[list[Event]], None],
    ) -> None:
        self._table = table
        self._webhook = webhook
        self._warn = warn
        self._hand_on = hand_on
        self._posts, self._warnings = ThreadPoolExecutor(AT_ONCE), ThreadPoolExecutor(AT_ONCE)
        self._under_way: dict[Event, list[Future[None]]] = {}

    def look(self) -> None:
        """Begins to tell each new event, and marks those that have been told."""
        new = self._table.events.new()
        self._hand_on([it for it in new if it not in self._under_way and _is_fresh(it)])
        self._under_way = {
            event: self._under_way[event] if event in self._under_way else self._begin(event) for event in new
        }
        if told := [it.id for it, sends in self._under_way.items() if all(each.done() for each in sends)]:
            self._table.events.mark_told(told)

    def _begin(self, event: Event) -> list[Future[None]]:
        if not _is_fresh(event) or not (news := news_in(event, self._table)):
            return []
        kind, said = news
        body = {"user": event.user, "server": event.server or "", "kind": kind}
        body["text"] = in_words(said, brief=True)
        body |= {"job": str(event.job_id)} if event.job_id else {}
        sends = [self._posts.submit(self._post, self._webhook, body)] if self._webhook else []
        if kind in ANSWERS and event.server is not None:
            sends.append(self._warnings.submit(self._warn, event.user, event.server, (said, ANSWERS[kind])))
        return sends

    def _post(self, url: str, body: dict[str, str]) -> None:
        async def status() -> int:
            timeout = aiohttp.ClientTimeout(total=WEBHOOK_TIMEOUT_S)
            async with aiohttp.request(
                "POST", url, json=body, allow_redirects=False, timeout=timeout
            ) as answer:
                return answer.status

        try:
            if (answered := asyncio.run(status())) >= 300:
                log.warning("Could not notify %r: the webhook answered %d.", body["user"], answered)
        except Exception as error:
            # Not its text, which may hold the webhook's secret address.
            log.warning("Could not notify %r: %s", body["user"], type(error).__name__)


def _is_fresh(event: Event) -> bool:
    return time.time() - event.at <= NEWS_FOR_S


def news_in(event: Event, table: AllocationTable) -> tuple[str, Reason] | None:
    """Returns the kind of notice that an event is for its owner, and what they are told. Their own doing is no news."""
    reason = event.reason
    if not event.has_owner or (reason and (reason.figures.get("by_owner") or reason.code in _NO_NEWS)):
        return None
    if event.kind == "notice" and reason and reason.kind:
        return reason.kind, cast(Reason, _without_output(reason)) if reason.kind == "gpu_taken" else reason
    if event.job_id:  # Its end says all that its stop, or its leaving the queue, would.
        job = table.jobs.get(event.job_id) if event.kind == "job_ended" else None
        return ("job", cast(Reason, _without_output(job_news(job)))) if job else None
    if event.kind == "left_queue" and reason:
        return "left", reason
    return ("stopped", reason) if reason and reason.code == "stopped" else None


def _without_output(said: Figure) -> Figure:
    if isinstance(said, tuple):
        return tuple(filter(None, map(_without_output, said))) or None  # type: ignore[arg-type]
    if not isinstance(said, Reason):
        return said
    if said.code == "job_note" and str(said.figures["text"]).startswith(CHANGED):
        return said.adding(text=f"{CHANGED}.")
    if said.code == "program":  # Its arguments may have a secret too.
        return said.adding(name=str(said.figures["name"]).partition(" ")[0])
    figures = {name: _without_output(it) for name, it in said.figures.items()}
    is_empty = said.code == "of_task" and not figures["why"]
    return None if is_empty or said.code in _FROM_OUTPUT else Reason(said.code, figures)
