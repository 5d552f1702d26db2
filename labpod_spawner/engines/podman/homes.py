"""Where a workspace's home is on this machine, and as whom the workspace runs. Nothing here deletes a file."""

import os
import pwd
import shlex
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import StartFailed
from ...core.paths import USERNAME, fixed_part, for_user
from ...store.records import Workspace

# Below this are root and the system's own accounts.
FIRST_PERSONAL_UID = 1000


@dataclass(frozen=True)
class Home:
    """A workspace's home and user. With no `folder` it is a volume. With no `user` the image's counts."""

    folder: Path | None = None
    is_new: bool = False
    user: str | None = None
    groups: tuple[int, ...] = ()


@dataclass(frozen=True)
class HomePlaces:
    """Finds any home's files. `volume_dir` is where Podman keeps its volumes."""

    home_root: Path | None
    host_users: bool
    volume_dir: Path

    @property
    def root(self) -> Path:
        """The folder that all homes are below."""
        if self.home_root:
            return fixed_part(self.home_root)
        return Path("/home") if self.host_users else self.volume_dir

    def folder(self, home: str, user: str) -> Path | None:
        """Returns a home's folder, or None for a user who should have a Unix account and has none."""
        if self.home_root:
            return _folder_in(self.home_root, home)
        if self.host_users:
            account = _personal_account(user)
            return Path(account.pw_dir) if account else None
        return self.volume_dir / volume_name(home) / "_data"


def volume_name(home: str) -> str:
    """Returns the name of a home's Podman volume."""
    return f"labpod-home-{home}"


def prepare_home(workspace: Workspace, places: HomePlaces, teams: Iterable[str], rootless: bool) -> Home:
    """Makes the home's folder if it has one, and works out the user, and the groups for these teams' folders."""
    folder, user, groups = places.home_root and _folder_in(places.home_root, workspace.home), None, []
    if places.host_users:
        account = _unix_account(workspace.account.name, rootless)
        folder, user = folder or Path(account.pw_dir), f"{account.pw_uid}:{account.pw_gid}"
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
    try:
        # In a rootless container, the Hub user's own group is group 0, and no other of the host's exists.
        groups += [0 if rootless else os.stat(team).st_gid for team in teams]
        return Home(folder, folder is not None and make_folder(folder), user, tuple(sorted(set(groups))))
    except OSError as error:
        raise StartFailed(
            "Your home or team folder could not be set up. Please tell your admin.",
            f"{error}. The Hub must be able to make homes, and each of c.LabPodSpawner.team_mounts must exist.",
        ) from error


def chown_command(folder: Path, uid: int, gid: int, *, rootless: bool) -> str:
    """Returns the command that gives a home to the user whom its workspace runs as."""
    command = f"chown -R {uid}:{gid} {shlex.quote(str(folder))}"
    if rootless:
        # A rootless Podman can change only the files of its own user.
        return f"sudo chown -R {os.geteuid()}:{os.getegid()} {shlex.quote(str(folder))} && podman unshare {command}"
    return f"sudo {command}"


def measure_mb(folder: Path, *, rootless: bool) -> int | None:
    """Adds up a home's files, which can take minutes. It follows no link. None if they cannot all be seen."""
    try:
        os.stat(folder)
    except FileNotFoundError:  # Its owner has only waited so far.
        return None
    except OSError:
        pass
    # The files belong to the Hub user's further ids, which are its own only inside a user namespace.
    as_owner = ["unshare", "--map-auto", "--map-root-user"] if rootless else []
    du = ["du", "--summarize", "--one-file-system", "-BM", f"{folder}/"]
    command = ["nice", "ionice", "-tc3", *as_owner, *du]
    done = subprocess.run(command, capture_output=True, env={"PATH": os.defpath})
    size = done.stdout.partition(b"M")[0]
    return int(size) if size.isdigit() and b"Permission denied" not in done.stderr else None


def _folder_in(home_root: Path, home: str) -> Path:
    # A home that was made while {username} was taken literally stays where it is.
    if USERNAME in str(home_root) and not os.path.exists(home_root / home):
        return Path(for_user(str(home_root), home))
    return home_root / home


def make_folder(folder: Path) -> bool:
    """Makes a home's folder if it is missing, and returns whether it has nothing in it yet."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        return not any(folder.iterdir())
    except PermissionError:  # It already belongs to the workspace's user.
        return False


def _personal_account(name: str) -> pwd.struct_passwd | None:
    with suppress(KeyError, ValueError):
        if (account := pwd.getpwnam(name)).pw_uid >= FIRST_PERSONAL_UID:
            return account
    return None


def _unix_account(name: str, rootless: bool) -> pwd.struct_passwd:
    if rootless:
        raise StartFailed(
            "This hub cannot run workspaces under your own account. Please tell your admin.",
            "c.LabPodSpawner.host_users needs rootful Podman.",
        )
    if (account := _personal_account(name)) is None:
        raise StartFailed(
            "You have no personal account on this machine. Please tell your admin.",
            f"With c.LabPodSpawner.host_users, {name!r} needs a Unix account with a uid from {FIRST_PERSONAL_UID}.",
        )
    return account
