"""Makes the files and folders on this machine that a container mounts, and limits the home's size."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ...core.errors import Outage
from ...core.paths import USERNAME, for_user
from ...core.wording.reasons import because
from ...scheduling.engine import Start
from ...store.job_files import JobFiles
from ...store.records import Run
from ...workspace import report
from ...workspace.home import FIRST_FILES_PATH
from ...workspace.job import TAIL_PATH
from ...workspace.job_command import PRIVATE_FOLDER
from . import quotas
from .home_owner import with_user
from .homes import HomePlaces, prepare_home
from .host import PodmanHost
from .image_homes import first_files
from .images import unused_variables
from .own_homes import volume_name
from .spec import HostSetup, LaunchSettings, Mount, bind, name_for
from .timezone import local_zone


@contextmanager
def settled_home(host: PodmanHost, run: Run, launch: LaunchSettings) -> Iterator[bool]:
    """Yields whether the home is still a volume. Its container must be created inside the block."""
    if not (launch.home_lasts and _places(host, launch).are_own):
        yield False
        return
    if problem := host.volumes.protect():
        host.warn_once(problem)
    with host.volumes.settled(run.workload.home) as is_volume:
        yield is_volume


def prepare_host(
    host: PodmanHost,
    run: Run,
    start: Start[LaunchSettings],
    guard_mounts: list[Mount],
    *,
    as_volume: bool,
) -> HostSetup:
    """Makes the home and the run's files, and returns what the container's spec needs of this machine."""
    name, launch = run.workload.home, start.spec
    unused = unused_variables(launch.environment, launch.capabilities)
    for remark in (*unused, *launch.image.unused_parts(launch.command, launch.capabilities)):
        host.warn_once(remark)
    teams = [for_user(source, name) for source in launch.team_mounts]
    places = _places(host, launch)
    home = prepare_home(run.workload, places, teams, as_volume=as_volume or not launch.home_lasts)
    files = places.folder(name, run.workload.account.name)
    home = with_user(
        home,
        files if files and os.path.exists(files) else None,
        launch,
        lambda: host.podman.image(start.defaults.image),
        rootless=places.rootless,
    )
    if as_volume and launch.image.runs_as_root and not (home.user or launch.capabilities):
        home = replace(home, changes_owner=host.podman.make_roots_volume(volume_name(name)))
    for source in launch.data_mounts:
        if USERNAME in source:
            # As Docker does. If this fails, Podman names the missing folder.
            with suppress(OSError):
                os.makedirs(for_user(source, name), exist_ok=True)
    return HostSetup(
        hub=host.hub,
        kit_dir=host.kit_dir,
        unapplied_limits=host.unapplied_limits(run.limits),
        home=home,
        mounts=[
            *guard_mounts,
            *_report_mounts(host, run),
            *_job_mounts(host, run),
            *(_first_files_mounts(host, run, launch) if home.is_new else ()),
        ],
        rootless_network=host.info.rootless_network,
        timezone=local_zone(),
        has_guard=bool(guard_mounts),
        can_limit_layer=host.info.can_limit_layers,
    )


def limit_home(host: PodmanHost, run: Run, launch: LaunchSettings) -> None:
    """Applies the quota, or lifts an earlier one. A home that cannot have one is still used."""
    places = _places(host, launch)
    folder = places.folder(run.workload.home, run.workload.account.name)
    if folder is None or not launch.home_lasts:
        return
    problem = quotas.why_no_quota(places.root) if launch.home_quota_mb else None
    try:
        if not problem:
            quotas.set_quota(folder, places.quota_key(folder), launch.home_quota_mb)
    except OSError as error:
        problem = f"Setting it on {folder} failed: {error}. It needs Linux 5.14 or newer."
    if problem and launch.home_quota_mb:
        host.warn_once(f"c.LabPodSpawner.home_quota is not applied. {problem}")


def _places(host: PodmanHost, launch: LaunchSettings) -> HomePlaces:
    return replace(host.home_places, home_root=launch.home_root, host_users=launch.as_host_user)


def _report_mounts(host: PodmanHost, run: Run) -> list[Mount]:
    """Makes the file for the launcher's report. A workspace runs without one if the disk is full."""
    with suppress(OSError):
        host.report_dir.mkdir(mode=0o700, exist_ok=True)
        path = host.report_dir / run.id
        path.touch()
        path.chmod(0o666)
        return [bind(path, report.PATH, read_only=False)]
    return []


def _job_mounts(host: PodmanHost, run: Run) -> list[Mount]:
    """Makes the file for a job's output, and mounts it with the job's private part."""
    if (job_id := run.workload.job_id) is None:
        return []
    files = JobFiles(host.settings.state_dir)
    output = files.output_path(job_id)
    try:
        (host.report_dir / run.id).stat()  # Without its report, nobody could tell whether the job has run.
        output.write_bytes(b"")
        output.chmod(0o666)
    except OSError as error:
        raise Outage(because("cannot_write"), str(error)) from error
    return [
        bind(output, TAIL_PATH, read_only=False),
        *(bind(path, f"{PRIVATE_FOLDER}/{name}") for name, path in files.for_container(job_id).items()),
    ]


def _first_files_mounts(host: PodmanHost, run: Run, launch: LaunchSettings) -> list[Mount]:
    """Gets the files that a new home starts with."""
    cache = host.settings.state_dir / "first-files"
    home_path = for_user(launch.home_path, run.workload.home)
    return [
        bind(first_files(host.podman, cache, run.limits.image, home_path, name_for(run)), FIRST_FILES_PATH)
    ]
