"""The time zone that workspaces are given."""

import os


def local_zone() -> str | None:
    """Returns the Hub's own zone as Podman's `timezone` takes it, or None if the machine has none."""
    name = os.environ.get("TZ", "").removeprefix(":")
    if name and not os.path.isabs(name) and os.path.isfile(f"/usr/share/zoneinfo/{name}"):
        return name
    return "local" if os.path.isfile("/etc/localtime") else None
