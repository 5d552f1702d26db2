"""Our Jinja templates. Everything that they are given is escaped."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import BaseLoader, ChoiceLoader, Environment, FileSystemLoader

from ..core import history, wording

TEMPLATES = Path(str(files("labpod_spawner.templates")))


def environment(loaders: Sequence[BaseLoader] = ()) -> Environment:
    loader = ChoiceLoader([*loaders, FileSystemLoader(TEMPLATES)])
    jinja = Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False
    )
    jinja.filters.update(
        mb=wording.mb, gb=wording.gb, counted=wording.counted, ago=wording.ago, duration=wording.duration
    )
    jinja.globals.update(history_steps=history.STEPS, history_minutes=history.STEPS * history.STEP_S // 60)
    return jinja
