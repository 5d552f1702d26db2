"""`labpod-spawner homes`: lists the homes with their owners and sizes, and gives a detached one to a user."""

import argparse
import json

from ..core import typed
from ..core.resources import HomeUse
from ..core.wording import gb, quoted
from ..engines.podman.disks import measured
from ..engines.podman.engine import PodmanEngine
from ..engines.podman.host import PodmanHost
from ..store.table import AllocationTable
from . import flags
from .errors import CommandError
from .status import printable, settings_in

SUMMARY = "List the homes with their owners and sizes, or give a deleted user's home to a user."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `homes`."""
    flags.add_state_dir(parser)
    parser.add_argument(
        "--give",
        nargs=2,
        metavar=("HOME", "USER"),
        help="make that detached home the user's, in place of their own",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    """Prints the homes, or gives one away."""
    settings = settings_in(options.state_dir)
    if settings.cluster:
        raise CommandError("On Kubernetes, homes are volume claims. List them with `kubectl get pvc`.")
    engine = PodmanEngine(settings)
    host = engine.host
    table = settings.allocator(engine).table
    if options.give:
        said = _give(host, table, *options.give)
        print(json.dumps({"ok": True, "message": said}) if options.json else printable(said))
        return 0
    homes = sorted((measured(host, home) for home in table.homes()), key=lambda home: -(home.used_mb or 0))
    if options.json:
        print(json.dumps({"homes": [_model(host, home) for home in homes]}, indent=2))
        return 0
    print(f"{'HOME':24} {'OWNER':24} {'SIZE':>18}  FOLDER")
    for home in homes:
        owner = f"nobody (was {home.user})" if home.is_detached else home.user
        size = "unknown" if home.used_mb is None else gb(home.used_mb)
        size += f" of {gb(home.limit_mb)}" if home.limit_mb else ""
        print(printable(f"{home.name:24} {owner:24} {size:>18}  {_model(host, home)['folder'] or ''}"))
    return 0


def _model(host: PodmanHost, home: HomeUse) -> dict[str, object]:
    folder = host.home_places.folder(home.name, home.user)
    return {
        "home": home.name,
        "user": None if home.is_detached else home.user,
        "last_user": home.user,
        "used_mb": home.used_mb,
        "limit_mb": home.limit_mb,
        "folder": folder and str(folder),
    }


def _give(host: PodmanHost, table: AllocationTable, home: str, user: str) -> str:
    if host.settings.host_users and not host.settings.home_root:
        raise CommandError(
            "With c.LabPodSpawner.host_users and no home_root, each home is its Unix account's."
        )
    try:
        home, user = typed.text(home), typed.text(user)
    except ValueError as allowed:
        raise CommandError(f"HOME and USER must each be {allowed}.") from None
    if not user or "/" in user:
        raise CommandError(f"{quoted(user)} cannot be a Hub user's name.")
    known = {each.user for each in table.homes()}
    user = user if user in known else user.lower()  # As the Hub does at each login.
    left = table.give_home(home, user)
    said = f"{user} gets the home {home} at their next start."
    if left:
        return f"{said} Their home until now, {left}, is kept and belongs to nobody."
    return f"{said} Nobody of that name has a home now, so check the spelling. Until they start, you can give it again."
