"""Runs the checks in the order in which a start depends on them, and reports."""

import argparse
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ...core.errors import LabPodError, Unavailable
from ...core.placement.pool import Pool
from ...engines.podman.client import Podman
from ...gpu import cdi
from ...gpu.reader import GpuReader
from .. import flags
from ..errors import CommandError
from .finding import STATUSES, Finding
from .fit import answer, parse_fit
from .machine import check_cdi, check_driver, check_podman, check_selinux
from .storage import check_mounts, check_storage

SUMMARY = (
    "Check the whole chain from the settings to a container in each mode, and print the fix for each failure."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `doctor`."""
    flags.add_config(parser)
    parser.add_argument(
        "--fit",
        nargs=2,
        metavar=("COUNT", "SIZE"),
        help="only say whether so many fit, as in: --fit 60 light",
    )
    parser.add_argument(
        "--cdi-dir", type=Path, action="append", default=[], help="a folder of Podman's own cdi_spec_dirs"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    """Runs the checks and prints their findings. Returns 1 if any failed, and otherwise 0."""
    # Whatever the machine's parts would log is among the findings.
    logging.getLogger("labpod_spawner").setLevel(logging.CRITICAL)
    if options.fit:
        return _fit(options)
    findings = []
    for finding in _check_all(options.config, [folder.resolve() for folder in options.cdi_dir]):
        findings.append(finding)
        if not options.json:
            fix = f"\n{'':8}Fix: {finding.fix}" if finding.fix else ""
            print(f"{finding.status:8}{finding.name}: {finding.detail}{fix}", flush=True)
    statuses = [finding.status for finding in findings]
    if options.json:
        print(json.dumps({"ok": "failed" not in statuses, "checks": list(map(asdict, findings))}, indent=2))
    else:
        print(", ".join(f"{statuses.count(each)} {each}" for each in STATUSES if each in statuses))
    return int("failed" in statuses)


def _fit(options: argparse.Namespace) -> int:
    count, size = parse_fit(*options.fit)
    from .config import load

    settings = load(options.config)
    if (inventory := GpuReader().inventory(0)).fault or not inventory.cards:
        raise CommandError(f"{inventory.fault or 'No NVIDIA GPU was found'}. Check that nvidia-smi works.")
    found = answer(count, size, inventory, settings.labpod.policy(), settings.spawner._defaults())
    print(json.dumps(found, indent=2) if options.json else found["message"])
    return int(not found["ok"])


def _check_all(config: Path, cdi_dirs: Sequence[Path]) -> Iterator[Finding]:
    # These import the Hub, which takes seconds that the other commands need not wait for.
    from .config import Unusable, check_proxy, check_settings, load
    from .mail import check_mail
    from .trials import Trials, opened

    try:
        settings = load(config)
    except Unusable as error:
        yield error.finding
        return
    yield from check_settings(settings)
    yield from check_proxy(settings)
    if settings.mail:
        yield check_mail(settings.mail)
    policy, inventory = settings.labpod.policy(), GpuReader().inventory(0)
    yield from check_driver(inventory, policy)
    try:
        info = Podman(settings.spawner.podman_url).info()
    except Unavailable as error:
        yield Finding("podman", "failed", "It does not answer, so no container was tried.", error.detail)
        return
    yield from check_podman(info)
    pool = Pool(inventory, replace(policy, mig_profiles=None))
    specs = cdi.read_specs([*cdi.SPEC_DIRS, *cdi_dirs])
    yield from check_cdi(pool, settings.spawner.cdi_kind, specs, info)
    try:
        with opened(settings) as (allocator, host):
            trials = Trials(settings, allocator, host)
            yield from trials.run(with_gpus=not inventory.fault)
            yield check_selinux(trials.container_label)
            yield from check_storage(host, settings.spawner._plain_launch())
            yield from check_mounts([host.home_places.root, Path(info.storage_dir)], settings.path)
    except LabPodError as error:
        yield Finding("table", "failed", "The containers could not all be tried.", error.detail)
