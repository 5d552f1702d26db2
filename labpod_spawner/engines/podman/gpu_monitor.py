"""Has the sampler read the cards twice a second, and acts on it: for the guard, the watchdog and lost cards."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from ...core.limits.policy import names_device
from ...core.placement.inventory import Inventory, Process
from ...core.sharing.watchdog import AT_ONCE_MB, CLOSE_LOOK_S, Usage, Watchdog
from ...core.status.workload import GpuUse, Refusal
from ...core.wording.figures import MB
from ...core.wording.reasons import because
from ...gpu import cdi
from ...gpu.forks import has_ended, heirs_of
from ...gpu.processes import started_at_uptime_s
from ...guard.files import GuardFiles, Ledger
from ...guard.measure import MONITOR_EVERY_S, record_overheads
from ...guard.pacer import PacedShare, Pacer
from ...scheduling.allocator import Allocator
from ...scheduling.sampler import Sampler
from ...store.records import ContainerLocation, Run
from .engine import PodmanEngine
from .fault_monitor import tell_holder

STARVED_FOR_S = 5

log = logging.getLogger(__name__)


class GpuMonitor:
    """Keeps the pacer's shares current, ends what passes its cap, and tells owners of lost cards."""

    def __init__(self, engine: PodmanEngine, allocator: Allocator, sampler: Sampler, pacer: Pacer) -> None:
        self._engine = engine
        self._table = allocator.table
        self._sampler = sampler
        self._pacer = pacer
        self._unchecked_exclusions = allocator.policy.exclude_gpus
        self._shares: dict[str, PacedShare] = {}
        self._watchdog = Watchdog()
        self._beyond_reach: set[str] = set()
        self._lost: set[str] = set()
        # What the last look saw. Most looks see the same again.
        self._measured: dict[str, tuple[Ledger, GpuUse]] = {}

    def look(self) -> float:
        """Takes one sample, and acts on it. Returns the seconds until the next."""
        self._check_exclusions()
        live = {run.id: run for run in self._table.live() if run.grant.devices}
        self._follow_shares(live)
        ledgers = {run_id: share.files.read() for run_id, share in self._shares.items()}
        now_s = time.monotonic()
        refusals = {run_id: _refusal(each, now_s) for run_id, each in ledgers.items() if each.refused_ns}
        # What was refused before a resize says nothing of the new size.
        refusals = {
            run_id: each
            for run_id, each in refusals.items()
            if each.age_s < time.time() - live[run_id].grant_began_at
        }
        snapshot = self._sampler.sample(refusals)
        if snapshot.allocations:
            self._report_lost_devices(live, snapshot.allocations.inventory)

        usages, measured = {}, {}
        for run_id, share in self._shares.items():
            if (use := snapshot.gpu_use.get(run_id)) and use.vram_used_mb is not None:
                measured[run_id] = ledgers[run_id], use
                if measured[run_id] != self._measured.get(run_id):
                    by_pid = {
                        it.inner_pid: it.used_mb for it in use.processes or () if it.inner_pid and it.used_mb
                    }
                    record_overheads(share.files, ledgers[run_id], by_pid)
                starved = abs(now_s - ledgers[run_id].starved_ns / 1e9) < STARVED_FOR_S
                cap_mb = live[run_id].grant.vram_limit_mb or 0
                way_over = use.processes if use.vram_used_mb > cap_mb + AT_ONCE_MB else None
                ended_mb = sum(each.used_mb or 0 for each in way_over or () if has_ended(each.pid))
                usages[run_id] = Usage(share.card, cap_mb, use.vram_used_mb, starved, ended_mb)
        self._measured = measured
        self._beyond_reach &= {run_id for run_id, usage in usages.items() if usage.excess_mb > 0}
        for run_id in self._watchdog.offenders(usages, now_s):
            self._end_largest(live[run_id], snapshot.gpu_use[run_id].processes or [], usages[run_id])
        is_urgent = self._watchdog.needs_a_close_look(now_s) and not self._beyond_reach
        return CLOSE_LOOK_S if is_urgent else MONITOR_EVERY_S

    def _check_exclusions(self) -> None:
        for entry in self._unchecked_exclusions:
            if not any(names_device(entry, device) for _, device in self._engine.gpus.inventory(1).devices()):
                log.warning("c.LabPod.exclude_gpus has %r, which matches no card or slice here.", entry)
        self._unchecked_exclusions = ()

    def _report_lost_devices(self, live: dict[str, Run], inventory: Inventory) -> None:
        if inventory.fault:  # With no answer from the driver, nothing is known of any one card.
            return
        present = {
            device.uuid for card, device in inventory.devices() if card.processes is not None or card.healthy
        }
        lost = {run_id for run_id, run in live.items() if not present.issuperset(run.grant.devices)}
        for run_id in lost - self._lost:
            gone = ", ".join(sorted(set(live[run_id].grant.devices) - present))
            log.error(
                "%s is granted but no longer answers. Check `nvidia-smi -L` and `dmesg`. After a change of "
                "the MIG layout, run `%s`.",
                gone,
                cdi.generate_command(),
            )
            tell_holder(self._table, live[run_id], because("gpu_missing"), is_lost=True)
        self._lost = lost

    def _follow_shares(self, live: dict[str, Run]) -> None:
        shares = {}
        for run_id, run in live.items():
            grant = run.grant
            if grant.compute_percent and run.location:
                with suppress(FileNotFoundError):  # It was released a moment ago.
                    share = self._shares.get(run_id)
                    # A run may have given its share back, and taken one on another card.
                    if share is None or share.card != grant.cards[0]:
                        files = GuardFiles(self._engine.host.guard_dir / run_id)
                        share = PacedShare(run_id, grant.cards[0], files, grant.compute_percent)
                    share.percent = grant.compute_percent
                    shares[run_id] = share
        self._shares = shares
        self._pacer.set_shares(shares.values())

    def _end_largest(self, run: Run, processes: Sequence[Process], usage: Usage) -> None:
        location = run.location
        assert location is not None
        excess = {"used_mb": usage.used_mb, "cap_mb": usage.cap_mb}
        of_server = [
            each for each in processes if not run.workload.job_id and _is_of_the_server(each, location)
        ]
        victim = next((each for each in processes if each not in of_server), None)
        # Ending a small kernel would not help while the server itself is over the cap.
        server_mb = sum(each.used_mb or 0 for each in of_server)
        if victim is None or server_mb > usage.cap_mb:
            if run.id not in self._beyond_reach:
                self._beyond_reach.add(run.id)
                tell_holder(self._table, run, because("server_over_cap", **excess))
        elif self._kill_with_heirs(victim, processes, location):
            tell_holder(
                self._table,
                run,
                because(
                    "process_over_cap",
                    name=victim.name,
                    pid=victim.inner_pid,
                    its_mb=victim.used_mb,
                    **excess,
                ),
            )

    def _kill_with_heirs(
        self, victim: Process, processes: Sequence[Process], location: ContainerLocation
    ) -> bool:
        """Ends the process and the children that would keep its memory. Returns whether any was there to end."""
        heirs = heirs_of(victim.pid, location.pid, {each.pid for each in processes})
        kill = self._engine.host.kill
        killed = [not has_ended(victim.pid) and kill(location, victim.pid, victim.inner_pid)]
        return any(killed + [kill(location, pid) for pid in heirs])


def _is_of_the_server(process: Process, location: ContainerLocation) -> bool:
    """Tells whether it ran before the server first answered. Unlike a name, that cannot be put on later."""
    ready_s = location.ready_uptime_s
    started_s = started_at_uptime_s(process.pid)
    return ready_s is None or (not process.ended and (started_s or 0) < ready_s)


def _refusal(ledger: Ledger, now_s: float) -> Refusal:
    asked_mb, left_mb = -(-ledger.refused_bytes // MB), ledger.refused_left_bytes // MB
    return Refusal(asked_mb, left_mb, max(0.0, now_s - ledger.refused_ns / 1e9), ledger.refused_ns)
