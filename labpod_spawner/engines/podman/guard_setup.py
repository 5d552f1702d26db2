"""Decides which containers get the guard, and makes its files for one."""

from typing import NamedTuple

from ...core.errors import LabPodError
from ...core.placement.grant import Grant
from ...core.placement.pool import Pool
from ...core.requests.picker import pick
from ...core.requests.request import Request
from ...core.wording.reasons import because
from ...guard.files import GUARD_PATH, Promise, create_folder
from ...guard.gate import Gate
from ...store.records import Run
from .driver import Driver
from .failures import GuardFailed
from .host import PodmanHost
from .spec import Mount, bind, needs_guard


class GuardPlan(NamedTuple):
    """What a container's guard must be ready for: a share of any of `cards`, and the `promise` of a run on demand."""

    cards: list[str]
    promise: Promise | None = None


def plan_guard(
    host: PodmanHost, run: Run, request: Request, pool: Pool, driver: Driver | None
) -> GuardPlan | None:
    """Returns None if the guard would have no work in this run. With no `driver`, its devices are fixed."""
    cards = set(run.grant.cards if run.grant.mode == "shared" else ())
    if (
        driver
        and host.offers("shared")
        and (needs_guard(run) or run.limits.image not in host.unguarded_images)
    ):
        cards.update(driver.cards)
    return GuardPlan(sorted(cards), _promise(run, request, pool)) if cards or needs_guard(run) else None


def _promise(run: Run, request: Request, pool: Pool) -> Promise | None:
    if not run.is_on_demand:
        return None
    try:
        grant = pick(request.gpu_part(), pool.idle()).grant
    except LabPodError:  # As while the driver is down. Its programs hear why when they ask.
        return Promise(request.gpu_count or 1, 0)
    return Promise(len(grant.devices), (grant.vram_limit_mb or 0) // len(grant.devices))


def guard_mounts(host: PodmanHost, run: Run, plan: GuardPlan, context_mb: int | None) -> list[Mount]:
    """Makes the guard's files, set for the grant that the run starts with."""
    folder = host.guard_dir / run.id
    try:
        writable = create_folder(folder, host.cards_dir, plan.cards, plan.promise)
        if run.grant.devices:
            set_limits(gate := Gate(folder), run.grant, context_mb)
            gate.open()
    except OSError as error:
        raise GuardFailed(
            because("guard_failed"),
            f"{error}. Check that c.LabPod.state_dir has room, and reinstall labpod-spawner if its "
            "library is missing. It runs on x86-64 and aarch64.",
        ) from error
    return [
        bind(folder, GUARD_PATH),
        *(bind(folder / name, f"{GUARD_PATH}/{name}", read_only=False) for name in writable),
        # Unlike LD_PRELOAD, this survives `env -i`, sudo and ssh.
        bind(folder / "ld.so.preload", "/etc/ld.so.preload"),
    ]


def set_limits(gate: Gate, grant: Grant, context_mb: int | None) -> None:
    """Has the guard hold processes to this grant."""
    if grant.mode == "shared":
        gate.set_share(grant.vram_limit_mb or 0, grant.cards[0], context_mb)
    else:
        gate.set_whole()
