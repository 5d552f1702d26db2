"""`labpod-spawner status`: the admin's GPUs page, in a terminal."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from ..core.overview import CardView, card_views, in_line
from ..core.status import WorkspaceStatus
from ..core.wording import duration, mb
from ..hub.service_settings import FILE, ServiceSettings
from ..service.models import gpu_models, workspace_model
from ..service.workspaces import WorkspaceService
from . import flags
from .errors import CommandError

SUMMARY = "Show who holds each card, what they use, and who waits."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_state_dir(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def published_in(state_dir: Path) -> ServiceSettings:
    if not (state_dir / FILE).exists():
        raise CommandError(
            f"No hub has run with {state_dir}. Run this in the Hub's folder, or give --state-dir."
        )
    return ServiceSettings.from_json((state_dir / FILE).read_text())


def printable(line: str) -> str:
    """A name or a command may hold escape codes."""
    return "".join(char if char.isprintable() else "?" for char in line)


def run(options: argparse.Namespace) -> int:
    published = published_in(options.state_dir)
    if published.cluster:
        from ..engines.kube.__main__ import cluster_of

        desk = WorkspaceService(cluster_of(published))
    else:
        from ..engines.podman.__main__ import machine_of

        desk = WorkspaceService(machine_of(published))
    pool, workspaces = desk.pool(), desk.workspaces()
    cards = card_views(pool, workspaces, desk.drained())
    if options.json:
        gpus = [
            {
                **model,
                "out_of_service": view.out_of_service,
                "outside": [
                    {"pid": each.pid, "name": each.name, "used_mb": each.used_mb} for each in view.outside
                ],
            }
            for model, view in zip(gpu_models(pool), cards, strict=True)
        ]
        print(json.dumps({"gpus": gpus, "workspaces": list(map(workspace_model, workspaces))}, indent=2))
        return 0
    for line in filter(None, [pool.inventory.fault, *_lines(cards, workspaces)]):
        print(printable(line))
    return 0


def _lines(cards: list[CardView], workspaces: list[WorkspaceStatus]) -> Iterator[str]:
    for view in cards:
        card, state = view.card, view.out_of_service or view.state
        where = f"{card.node}, {card.index}" if card.node else card.index
        yield f"{where}  {card.name}  {state}  {_mb(card.used_mb)} of {_mb(card.memory_mb)}"
        for each in view.grants:
            idle_s = each.workspace.idle_s or 0
            idle = f"  idle for {duration(idle_s)}" if idle_s >= 60 else ""
            yield f"     {_name(each.workspace):24} uses {_mb(each.used_mb)} of {_mb(each.granted_mb)}{idle}"
        for process in view.outside:
            yield f"     outside the Hub: PID {process.pid} uses {_mb(process.used_mb)}  {process.name}"
        if view.free_slices:
            yield f"     free: {', '.join(view.free_slices)}"
    waiters = in_line(workspaces)
    yield "Queue:" if waiters else "Nobody is waiting."
    for waiter in waiters:
        if place := waiter.place:
            yield f"  {place.position}. {_name(waiter):24} {place.request.describe()}, for {duration(place.waited_s)}"


def _name(workspace: WorkspaceStatus) -> str:
    return f"{workspace.user}/{workspace.server}".rstrip("/")


def _mb(amount_mb: int | None) -> str:
    return "unknown" if amount_mb is None else mb(amount_mb)
