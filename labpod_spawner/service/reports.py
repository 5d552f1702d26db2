"""Usage over time: a page, CSV, and Prometheus metrics."""

import csv
import io
import time
from collections.abc import Iterator
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..core import typed
from ..core.pool import Pool
from ..core.status import WorkspaceStatus
from ..core.usage import RETENTION_DAYS, DayUse, day_of, totals
from ..core.wording import MB
from .base import Handler, Problem
from .models import gpu_models
from .pages import Page

LARGEST_SHOWN = 20


class Usage(Page):
    part = "labpod/usage_part.html"
    is_live = False

    async def days(self, *, daily: bool) -> tuple[int, list[DayUse]]:
        """Admins see everyone's, and others their own."""
        self.refuse_workspace_token()
        try:
            count = min(typed.whole_number(self.get_argument("days", "30")), RETENTION_DAYS)
        except ValueError as allowed:
            raise Problem(400, f"days must be {allowed}.") from None
        since_day, whose = day_of(time.time() - (count - 1) * 86400), None if self.is_admin else self.me or ""
        return count, await self.ask(self.service.usage.since, since_day, whose, daily)

    async def content(self) -> dict[str, Any]:
        count, days = await self.days(daily=False)
        charts = {
            "By user": totals(days, "user"),
            **({"By group": totals(days, "group")} if self.is_admin else {}),
        }
        return {
            "page_title": "Usage",
            "count": count,
            "charts": charts,
            "shown": None if self.get_argument("all", "") else LARGEST_SHOWN,
            "retention_days": RETENTION_DAYS,
        }


class UsageCsv(Usage):
    async def get(self, *names: Any) -> None:
        _, days = await self.days(daily=True)
        # With this mark, Excel reads the names as UTF-8.
        text = io.StringIO()
        text.write("\ufeff")
        rows = csv.writer(text, quoting=csv.QUOTE_ALL)
        rows.writerow(
            ["day", "user", "groups", "gpu_hours_granted", "gpu_hours_used", "gpu_hours_unmeasured"]
        )
        for day in days:
            amounts = (day.seconds.granted_s, day.seconds.known_used_s, day.seconds.unmeasured_s)
            hours = ["" if amount is None else f"{amount / 3600:.4f}" for amount in amounts]
            rows.writerow([day.day, _as_text(day.user), _as_text(", ".join(day.groups)), *hours])
        self.set_header("Content-Type", "text/csv; charset=utf-8")
        self.set_header("Content-Disposition", 'attachment; filename="gpu-usage.csv"')
        self.finish(text.getvalue())


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts with a sign, and turns one like 007 into a number."""
    return cell if not cell or cell[0].isalpha() else f"'{cell}"


class Metrics(Handler):
    async def get(self) -> None:
        if not (self.is_admin or "read:metrics" in self.current_user["scopes"]):
            raise Problem(403, "This login or token lacks the scope read:metrics.")
        registry = CollectorRegistry()
        registry.register(_Now(await self.pool(), await self.ask(self.service.workspaces)))
        self.set_header("Content-Type", CONTENT_TYPE_LATEST)
        self.finish(generate_latest(registry))


class _Now(Collector):
    """A figure that is unknown is left out."""

    def __init__(self, pool: Pool, workspaces: list[WorkspaceStatus]) -> None:
        self._pool, self._workspaces = pool, workspaces

    def collect(self) -> Iterator[GaugeMetricFamily]:
        cards = gpu_models(self._pool)
        for key, meaning in (("memory", "in all"), ("granted", "granted"), ("used", "in use")):
            gauge = GaugeMetricFamily(
                f"labpod_gpu_{key}_bytes", f"A card's VRAM {meaning}", labels=["uuid", "model"]
            )
            for card in cards:
                if card[f"{key}_mb"] is not None:
                    gauge.add_metric([card["uuid"], card["name"]], card[f"{key}_mb"] * MB)
            yield gauge
        meanings = {
            "vram_limit_bytes": "A workspace's VRAM limit",
            "vram_used_bytes": "A workspace's VRAM in use",
            "compute_ratio": "The part of its cards' time that a workspace uses",
            "idle_seconds": "The time since a workspace was last in use",
        }
        gauges = [
            GaugeMetricFamily(f"labpod_workspace_{name}", meaning, labels=["user", "server", "mode"])
            for name, meaning in meanings.items()
        ]
        for each in self._workspaces:
            figures = (
                each.grant.vram_limit_mb if each.grant else None,
                each.vram_used_mb,
                each.busy_percent,
                each.idle_s,
            )
            for gauge, figure, unit in zip(gauges, figures, (MB, MB, 0.01, 1), strict=True):
                if each.grant and figure is not None:
                    gauge.add_metric([each.user, each.server, each.grant.mode], figure * unit)
        yield from gauges
        waits_s = [each.place.waited_s for each in self._workspaces if each.place]
        yield GaugeMetricFamily("labpod_queue_length", "Workspaces in the queue", len(waits_s))
        yield GaugeMetricFamily(
            "labpod_queue_longest_wait_seconds", "The oldest ticket's age", max(waits_s, default=0)
        )
