"""Chooses as whom a container runs, so that a home stays its owner's whichever image opens it.

Root in a container has no capabilities. It cannot write another user's files, and that user cannot write its own.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .homes import Home, give_folder, is_roots, owner_of
from .images import Image
from .spec import LaunchSettings

# The user of the Jupyter images. It stands in for one that only the image's own files could tell.
USUAL_USER = "1000:100"
# With one of these, root can write another user's home, or become that user.
_ACTS_FOR_OTHERS = {"ALL", "DAC_OVERRIDE", "SETUID"}


def with_user(
    home: Home,
    folder: Path | None,
    launch: LaunchSettings,
    default_image: Callable[[], Image | None],
    *,
    rootless: bool,
) -> Home:
    """Returns the home with the user to run as, and with whether that user is to be given its files.

    `folder` has the home's files, also if it is a volume. It is None where the Hub cannot see them.
    """
    image = launch.image
    home = replace(home, user=home.user or _notebook_user(image, launch))
    if not launch.home_lasts:
        return home
    if home.user or not image.runs_as_root:
        # Elsewhere, a folder of root's may be someone's real home.
        is_stray = home.is_own and folder and is_roots(folder, rootless=rootless) and image == default_image()
        return replace(home, changes_owner=home.changes_owner or bool(is_stray))
    if folder and not is_roots(folder, rootless=rootless):
        owner = owner_of(folder, rootless=rootless)
    else:
        owner = _first_owner(launch, default_image()) if home.is_new or not folder else None
    if owner is None:
        return home
    if not _acts_for_others(launch):
        return replace(home, user=owner)
    if folder and home.is_new and give_folder(folder, owner, rootless=rootless):
        return replace(home, changes_owner=False)
    return home


def _notebook_user(image: Image, launch: LaunchSettings) -> str | None:
    """Returns the user to run a docker-stacks image as, if it ends as root. Their start script needs that."""
    has_start_script = any("start" in each for each in image.entrypoint)
    stays_root = launch.capabilities or ("--allow-root" in launch.command and not has_start_script)
    return image.notebook_user if image.runs_as_root and not stays_root else None


def _first_owner(launch: LaunchSettings, default: Image | None) -> str | None:
    """Returns the user whose files the hub's default image would write, or None for root."""
    if default is None:
        return USUAL_USER
    if default.runs_as_root:
        return default.notebook_user if _acts_for_others(launch) else _notebook_user(default, launch)
    uid, _, gid = default.user.partition(":")
    if uid.isdecimal():
        return f"{uid}:{gid if gid.isdecimal() else default.environment.get('NB_GID', uid)}"
    return default.notebook_user or USUAL_USER


def _acts_for_others(launch: LaunchSettings) -> bool:
    return any(name.upper().removeprefix("CAP_") in _ACTS_FOR_OTHERS for name in launch.capabilities)
