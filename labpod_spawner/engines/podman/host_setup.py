"""Makes the files and folders on this machine that a container mounts, and limits the home's size."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core.errors import Outage
from ...core.paths import USERNAME, for_user
from ...guard.files import create_files
from ...store.job_files import JobFiles
from ...store.records import GrantRecord
from . import quotas
from .failures import GuardFailed
from .homes import HomePlaces, make_folder, prepare_home, volume_name
from .host import PodmanHost
from .images import unused_variables
from .spec import HostSetup, LaunchSettings
from .timezone import local_zone


def prepare_host(
    host: PodmanHost, record: GrantRecord, launch: LaunchSettings, context_mb: int | None
) -> HostSetup:
    """Makes the home and the grant's files, and returns what the container's spec needs of this machine."""
    name = record.workspace.home
    image = launch.image
    rootless = bool(host.info.rootless_network)
    unused = unused_variables(launch.environment, launch.capabilities)
    for remark in (*unused, *image.unused_parts(launch.command, launch.capabilities)):
        host.warn_once(remark)
    teams = [for_user(source, name) for source in launch.team_mounts]
    home = prepare_home(record.workspace, _places(host, launch), teams, rootless)
    in_volume, volume = launch.home_lasts and not home.folder, volume_name(name)
    if in_volume and host.podman.has_plain_volume(volume):
        # After a power cut, Podman may know a new volume whose folder or owner never reached the disk.
        with suppress(OSError):
            home = replace(home, is_new=make_folder(host.home_places.volume_dir / volume / "_data"))
    if image.runs_as_root and not (home.user or launch.capabilities):
        # Without capabilities, root can neither run docker-stacks' start script nor write another user's files.
        has_start_script = any("start" in each for each in image.entrypoint)
        stays_root = "--allow-root" in launch.command and not has_start_script
        if image.notebook_user and not stays_root:
            home = replace(home, user=image.notebook_user)
        elif in_volume and host.podman.make_roots_volume(volume):
            home = replace(home, is_new=True)
    for source in launch.data_mounts:
        if USERNAME in source:
            # As Docker does. If this fails, Podman names the missing folder.
            with suppress(OSError):
                os.makedirs(for_user(source, name), exist_ok=True)
    return HostSetup(
        hub=host.hub,
        kit_dir=host.kit_dir,
        unapplied_limits=host.unapplied_limits(record.limits),
        home=home,
        guard_dir=_make_guard_files(host, record, context_mb),
        rootless_network=host.info.rootless_network,
        report_file=_make_report_file(host, record),
        output_file=_make_output_file(host, record),
        timezone=local_zone(),
        can_limit_layer=host.info.can_limit_layers,
    )


def limit_home(host: PodmanHost, record: GrantRecord, launch: LaunchSettings) -> None:
    """Applies the quota, or lifts an earlier one. A home that cannot have one is still used."""
    places = _places(host, launch)
    folder = places.folder(record.workspace.home, record.workspace.account.name)
    if folder is None or not launch.home_lasts:
        return
    problem = quotas.why_no_quota(places.root) if launch.home_quota_mb else None
    try:
        if not problem:
            quotas.set_quota(folder, launch.home_quota_mb)
    except OSError as error:
        problem = f"Setting it on {folder} failed: {error}. It needs Linux 5.14 or newer."
    if problem and launch.home_quota_mb:
        host.warn_once(f"c.LabPodSpawner.home_quota is not applied. {problem}")


def _places(host: PodmanHost, launch: LaunchSettings) -> HomePlaces:
    return replace(host.home_places, home_root=launch.home_root, host_users=launch.as_host_user)


def _make_report_file(host: PodmanHost, record: GrantRecord) -> Path | None:
    """A workspace runs without one if the disk is full."""
    with suppress(OSError):
        host.report_dir.mkdir(mode=0o700, exist_ok=True)
        path = host.report_dir / record.id
        path.touch()
        path.chmod(0o666)
        return path
    return None


def _make_output_file(host: PodmanHost, record: GrantRecord) -> Path | None:
    if (job_id := record.workspace.job_id) is None:
        return None
    path = JobFiles(host.settings.state_dir).output_path(job_id)
    try:
        (host.report_dir / record.id).stat()  # Without its report, nobody could tell whether the job has run.
        path.write_bytes(b"")
        path.chmod(0o666)
    except OSError as error:
        raise Outage("The Hub cannot write its own files. Please tell your admin.", str(error)) from error
    return path


def _make_guard_files(host: PodmanHost, record: GrantRecord, context_mb: int | None) -> Path | None:
    if record.grant.mode != "shared":
        return None
    folder = host.guard_dir / record.id
    try:
        create_files(
            folder, record.grant.vram_limit_mb or 0, host.cards_dir / record.grant.cards[0], context_mb
        )
    except OSError as error:
        raise GuardFailed(
            "The guard for your shared GPU could not be set up. Please tell your admin.",
            f"{error}. Check that c.LabPod.state_dir has room, and reinstall labpod-spawner if its "
            "library is missing. It runs on x86-64 and aarch64.",
        ) from error
    return folder
