"""Writes the tables of docs/settings.md from the traits: python -m tests.settings_page"""

import json
import re
from pathlib import Path

from labpod_spawner import LabPod, LabPodKubeSpawner, LabPodSpawner
from labpod_spawner.hub.traits import Setting

PAGE = Path(__file__).parents[1] / "docs/settings.md"
# It depends on who asks.
UNSHOWN_DEFAULTS = {"podman_url"}


def table(owner):
    rows = ["| Setting | Meaning | Default |", "|---|---|---|"]
    for name, trait in vars(owner).items():
        if isinstance(trait, Setting):
            value = trait.default_value
            shown = value if value is None or isinstance(value, bool) else json.dumps(value)
            rows.append(f"| `{name}` | {trait.help} | {'' if name in UNSHOWN_DEFAULTS else f'`{shown}`'} |")
    return "\n".join(rows)


def current():
    text = PAGE.read_text()
    for owner in (LabPod, LabPodSpawner, LabPodKubeSpawner):
        mark = f"<!-- generated from {owner.__name__} -->\n"
        text, found = re.subn(rf"{mark}(\|.*\n)*", lambda _: f"{mark}{table(owner)}\n", text)  # noqa: B023
        assert found == 1
    return text


if __name__ == "__main__":
    PAGE.write_text(current())
