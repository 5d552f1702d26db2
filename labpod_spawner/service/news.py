"""What owners are told while they are away, by e-mail or by an open page. A warning is told only while it holds."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..core.jobs.sweep import split_id
from ..core.notifications import TOPIC_OF
from ..core.wording.reasons import Figure
from ..hub.links import detail_url
from ..store.events import Event
from ..store.records import Run
from ..store.table import AllocationTable
from .outbox import news_in
from .pages import Links
from .workspaces import WorkspaceService

# A status may show a warning a little later than its event does.
SURELY_HOLDS_S = 20
# A browser lets a hidden tab ask about once a minute.
RECENT_S = 600
MOST_RECENT = 500

_TITLES = {
    "ready": "Your GPU is ready{for_it}",
    "idle": "{it} is not using its GPU",
    "idle_job": "{it} is not using its GPU",
    "lease": "{it} is near the end of its GPU lease",
    "reservation": "{it} must make way for a reservation",
    "gpu_taken": "Your GPU was taken back{from_it}",
    "budget": "Your budget of GPU-hours is running out",
}


@dataclass(frozen=True)
class News:
    """One thing to tell. `topic` is one of `TOPICS`, and `path` leads to its page."""

    event: Event
    topic: str
    title: str
    said: Figure
    path: str
    has_failed: bool = False


class NewsDesk:
    """Makes news of events, and keeps each user's latest for their open pages. Methods block."""

    def __init__(self, table: AllocationTable, service: WorkspaceService, base_url: str) -> None:
        self.links = Links(base_url)
        self._table = table
        self._service = service
        self._recent: dict[str, deque[News]] = defaultdict(lambda: deque(maxlen=MOST_RECENT))
        self._keeping = threading.Lock()

    def keep(self, events: Iterable[Event]) -> list[News]:
        """Keeps the news in these events for open pages, and returns it. It reads only the table."""
        found = self.news_in(events)
        with self._keeping:
            for news in found:
                self._recent[news.event.account_key].append(news)
        return found

    def recent(self, account_key: str) -> list[News]:
        """Returns a user's news of the last minutes that still holds, oldest first."""
        with self._keeping:
            kept = [it for it in self._recent.get(account_key, ()) if time.time() - it.event.at < RECENT_S]
        return self.holding(kept)

    def news_in(self, events: Iterable[Event]) -> list[News]:
        """Returns the news in these events that its owners want."""
        return list(filter(None, map(self._news_in, events)))

    def holding(self, news: Iterable[News]) -> list[News]:
        """Returns one user's news that still holds, as it reads now. Of a repeated warning, that is the latest."""
        latest = {(it.path, it.title): it for it in news}.values()
        return [replace(it, said=said) for it in latest if (said := self._as_it_is_now(it))]

    def _news_in(self, event: Event) -> News | None:
        kind, said = news_in(event, self._table) or ("", None)
        topic = TOPIC_OF.get(kind)
        if not topic or topic in self._table.notifications.of(event.account_key).unwanted:
            return None
        if event.job_id and (job := self._table.jobs.get(event.job_id)):
            it, path = f"Job {job.id} ({job.request.name})", self.links.job(event.user, job.id)
            if kind != "job":
                return News(event, topic, _TITLES[kind].format(it=it), said, path)
            title = f"{it} {job.state.replace('cancelled', 'was cancelled')}"
            return News(event, topic, title, said, path, job.state != "succeeded")
        if event.server is None:
            return None
        it = f"Your workspace {event.server}".strip()
        named = {f"{word}_it": event.server and f" {word} {event.server}" for word in ("for", "from")}
        title = _TITLES[kind].format(it=it, **named)
        return News(event, topic, title, said, detail_url(self.links.base_url, event.user, event.server))

    def _as_it_is_now(self, news: News) -> Figure:
        """Returns what it says, with the time that is left now, or None if it is over."""
        event, said = news.event, news.event.reason
        if news.topic == "job" or not said or said.kind in ("gpu_taken", "budget"):
            return news.said
        if time.time() - event.at <= SURELY_HOLDS_S:
            return news.said
        runs = [(it.workload, it) for it in self._table.live() if _is_about(event, it)]
        if said.code == "started":
            return said if runs else None
        if said.code == "gpu_arrived":
            return said if any(run.grant.devices for _, run in runs) else None
        notices = (it for status in self._service.statuses_of(runs) for it in status.notices)
        return next((it for it in notices if it.code == said.code), None)


def _is_about(event: Event, run: Run) -> bool:
    """Tells whether an event is about a run that still runs. A sweep's event is about any of its tasks."""
    workload = run.workload
    if run.state != "running" or workload.account.key != event.account_key:
        return False
    if workload.job_id:
        return event.job_id in (workload.job_id, str(split_id(workload.job_id)[0]))
    return workload.server == event.server and run.created_at <= event.at
