"""Our Jinja templates. Everything that they are given is escaped."""

import math
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import BaseLoader, ChainableUndefined, ChoiceLoader, Environment, FileSystemLoader
from markupsafe import Markup

from ..core.jobs.notebooks import notebook_of
from ..core.status import history
from ..core.wording import figures as wording
from ..core.wording.reasons import Figure, in_parts

TEMPLATES = Path(str(files("labpod_spawner.templates")))


class _Absent(ChainableUndefined):
    """Stands in for a name that a template lacks, and can be called.

    An admin's own page.html may use what only the Hub's process has, such as its user's methods.
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> "_Absent":  # type: ignore[override]
        return self


class _Environment(Environment):
    def make_globals(self, d: Any) -> dict[str, Any]:
        """Returns a plain dict. Jinja's chain of two is walked at every render, and open pages render each second."""
        return {**self.globals, **(d or {})}


def _time(at: float) -> Markup:
    """Marks a Unix time, which live.js then shows in the browser's time zone."""
    return Markup('<time datetime="{0}">{0}</time>').format(wording.moment(at))


def _with_flags(text: str) -> Markup:
    """Draws a `--flag` in backticks as code, which one click selects."""
    code = Markup('<code class="text-nowrap user-select-all">{}</code>')
    pieces = re.split(r"`(--[\w. -]{1,60})`", text)
    return Markup().join(code.format(it) if index % 2 else it for index, it in enumerate(pieces))


def _words(said: Figure, owner: str | None = None, reader: str | None = None, brief: bool = False) -> Markup:
    """Words a reason about the `owner`'s work for the `reader`."""
    parts = in_parts(said, None if owner == reader else owner, brief=brief)
    return Markup().join(_with_flags(part) if isinstance(part, str) else _time(part) for part in parts)


def environment(loaders: Sequence[BaseLoader] = ()) -> Environment:
    """Returns a Jinja environment with our filters. The given loaders are searched before our templates."""
    loader = ChoiceLoader([*loaders, FileSystemLoader(TEMPLATES)])
    jinja = _Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=_Absent,
    )
    jinja.filters.update(
        mb=wording.mb,
        gb=wording.gb,
        counted=wording.counted,
        ago=wording.ago,
        duration=wording.duration,
        outline=history.outline,
        words=_words,
        gpu_time=wording.gpu_time,
        hours=lambda length_s: f"{wording.as_hours(length_s):,g}",
        time=_time,
        notebook_of=notebook_of,
    )
    jinja.tests.update(infinite=math.isinf)
    jinja.globals.update(history_steps=history.STEPS, history_minutes=history.STEPS * history.STEP_S // 60)
    return jinja
