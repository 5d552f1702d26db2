"""Where a workspace's home is on this machine, and as whom the workspace runs. Nothing here deletes a file."""

import os
import pwd
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import StartFailed
from ..store.records import Workspace

# Below this are root and the system's own accounts.
FIRST_PERSONAL_UID = 1000


@dataclass(frozen=True)
class Home:
    """With no `folder` it is a volume. With no `user` the workspace runs as its image says."""

    folder: Path | None = None
    is_new: bool = False
    user: str | None = None
    groups: tuple[int, ...] = ()


def prepare_home(
    workspace: Workspace,
    home_root: Path | None,
    team_folders: Iterable[str],
    as_host_user: bool,
    rootless: bool,
) -> Home:
    folder, user, groups = home_root and home_root / workspace.home, None, []
    if as_host_user:
        account = _unix_account(workspace.account.name, rootless)
        folder, user = folder or Path(account.pw_dir), f"{account.pw_uid}:{account.pw_gid}"
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
    try:
        # In a rootless container, the Hub user's own group is group 0, and no other of the host's exists.
        groups += [0 if rootless else os.stat(team).st_gid for team in team_folders]
        return Home(folder, folder is not None and _make(folder), user, tuple(sorted(set(groups))))
    except OSError as error:
        raise StartFailed(
            "Your home or team folder could not be set up. Please tell your admin.",
            f"{error}. The Hub must be able to make homes, and each of c.LabPodSpawner.team_mounts must exist.",
        ) from error


def _make(folder: Path) -> bool:
    """True if it has nothing in it yet."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        return not any(folder.iterdir())
    except PermissionError:  # It already belongs to the workspace's user.
        return False


def _unix_account(name: str, rootless: bool) -> pwd.struct_passwd:
    if rootless:
        raise StartFailed(
            "This hub cannot run workspaces under your own account. Please tell your admin.",
            "c.LabPodSpawner.host_users needs rootful Podman.",
        )
    try:
        account = pwd.getpwnam(name)
    except (KeyError, ValueError):
        account = None
    if account is None or account.pw_uid < FIRST_PERSONAL_UID:
        raise StartFailed(
            "You have no personal account on this machine. Please tell your admin.",
            f"With c.LabPodSpawner.host_users, {name!r} needs a Unix account with a uid from {FIRST_PERSONAL_UID}.",
        )
    return account
