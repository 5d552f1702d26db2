"""Compares NVML with the grants twice a second: for the guard, the watchdog and the detail page."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from ..core.inventory import Inventory, Process
from ..core.status import Refusal
from ..core.watchdog import Usage, Watchdog
from ..core.wording import mb, moment
from ..guard.files import GuardFiles, Ledger
from ..guard.measure import record_overheads
from ..guard.pacer import Pacer, Tenant
from ..host import cdi
from ..host.container import MB
from ..host.processes import kill_in_container, started_at_uptime_s
from ..host.xids import Xid
from ..store.records import Holding, Placed
from .machine import Machine
from .tracker import Tracker

MONITOR_EVERY_S = 0.5
STARVED_FOR_S = 5

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, machine: Machine, pacer: Pacer) -> None:
        self._machine, self._pacer = machine, pacer
        self._tenants: dict[str, Tenant] = {}
        self._tracker = Tracker(machine)
        self._watchdog = Watchdog()
        self._beyond_reach: set[str] = set()
        self._lost: set[str] = set()
        # What the last look saw. Most looks see the same again.
        self._holdings: list[Holding] | None = None
        self._inventory = Inventory()
        self._ledgers: dict[str, Ledger] = {}

    def look(self) -> None:
        holdings = self._machine.table.live()
        live = {holding.id: holding for holding in holdings if holding.grant.devices}
        if holdings is not self._holdings:
            self._follow_tenants(live)
        ledgers = {name: tenant.files.read() for name, tenant in self._tenants.items()}
        inventory = self._machine.inventory(holdings, max_age_s=0) if live else Inventory()
        before, now_s = self._tracker.statuses, time.monotonic()
        if holdings is not self._holdings or inventory is not self._inventory:
            self._report_lost_devices(live, inventory)
            self._tracker.see(live, inventory)
        statuses, self._holdings, self._inventory = self._tracker.statuses, holdings, inventory
        self._tracker.step({name: _refusal(each, now_s) for name, each in ledgers.items() if each.refused_ns})

        usages = {}
        for name, tenant in self._tenants.items():
            used_mb, processes = statuses[name].vram_used_mb, statuses[name].processes or ()
            if used_mb is not None:
                if ledgers[name] is not self._ledgers.get(name) or statuses[name] is not before.get(name):
                    by_pid = {
                        each.inner_pid: each.used_mb for each in processes if each.inner_pid and each.used_mb
                    }
                    record_overheads(tenant.files, ledgers[name], by_pid)
                starved = abs(now_s - ledgers[name].starved_ns / 1e9) < STARVED_FOR_S
                usages[name] = Usage(tenant.card, live[name].grant.vram_limit_mb or 0, used_mb, starved)
        self._ledgers = ledgers
        self._beyond_reach &= {name for name, usage in usages.items() if usage.excess_mb > 0}
        for name in self._watchdog.offenders(usages, now_s):
            self._end_largest(live[name], statuses[name].processes or [], usages[name])

    def _report_lost_devices(self, live: dict[str, Holding], inventory: Inventory) -> None:
        if inventory.fault:  # With no answer from the driver, nothing is known of any one card.
            return
        present = {
            device.uuid for card, device in inventory.devices() if card.processes is not None or card.healthy
        }
        lost = {name for name, holding in live.items() if not present.issuperset(holding.grant.devices)}
        for name in lost - self._lost:
            gone = ", ".join(sorted(set(live[name].grant.devices) - present))
            log.error(
                "%s is granted but no longer answers. Check `nvidia-smi -L` and `dmesg`. After a change of "
                "the MIG layout, run `%s`.",
                gone,
                cdi.generate_command(),
            )
            self._tell(
                live[name],
                "your GPU went missing. Save your work, then restart this workspace.",
            )
        self._lost = lost

    def _follow_tenants(self, live: dict[str, Holding]) -> None:
        tenants = {}
        for name, holding in live.items():
            grant = holding.grant
            if grant.compute_percent and holding.placed:
                with suppress(FileNotFoundError):  # It was released a moment ago.
                    tenants[name] = self._tenants.get(name) or Tenant(
                        name,
                        grant.cards[0],
                        GuardFiles(self._machine.guard_dir / name),
                        grant.compute_percent,
                    )
        self._tenants = tenants
        self._pacer.set_tenants(tenants.values())

    def _end_largest(self, holding: Holding, processes: Sequence[Process], usage: Usage) -> None:
        placed = holding.placed
        assert placed is not None
        excess = f"held {mb(usage.used_mb)} of VRAM with a cap of {mb(usage.cap_mb)}"
        victim = next((each for each in processes if not _is_of_the_server(each, placed)), None)
        # Ending a small kernel would not help while the server itself is over the cap.
        server_mb = sum(each.used_mb or 0 for each in processes if _is_of_the_server(each, placed))
        if victim is None or server_mb > usage.cap_mb:
            if holding.id not in self._beyond_reach:
                self._beyond_reach.add(holding.id)
                self._tell(holding, f"this workspace {excess}, in its server itself. Please stop it.")
        elif self._kill(victim, placed):
            self._tell(
                holding,
                f"this workspace {excess}, so its largest GPU process was ended: {victim.name} "
                f"(PID {victim.inner_pid}, {mb(victim.used_mb or 0)}). Use less, or start with a larger share.",
            )

    def _kill(self, process: Process, placed: Placed) -> bool:
        try:
            return kill_in_container(process.pid, placed.container_id, placed.pid)
        except OSError:  # A Hub that is not root cannot signal into a rootful container.
            if process.inner_pid:
                self._machine.podman.kill_inside(placed.container_id, process.inner_pid)
            return process.inner_pid is not None

    def report_faults(self, xids: Sequence[Xid]) -> None:
        for xid in xids:
            cause = "a program on it made an error" if xid.by_a_program else "the card itself may be failing"
            log.warning("%s reported Xid %d: %s. `dmesg` has the details.", xid.card, xid.code, cause)
            if not xid.by_a_program:
                path = self._machine.faults.record(xid.card, f"Xid {xid.code}")
                log.error(
                    "%s is granted to nobody until a reboot, or until you put it back on the GPUs page or delete %s",
                    xid.card,
                    path,
                )
            for holding in self._machine.table.live():
                # A program's fault stays within its own slice, and NVML names only the card.
                if xid.card in holding.grant.cards and not (xid.by_a_program and holding.grant.mode == "mig"):
                    self._tell(
                        holding,
                        f"your GPU reported a fault (Xid {xid.code}): {cause}. Work that was running then may "
                        "have stopped or given wrong results. Restart its kernel and run it again.",
                    )

    def _tell(self, holding: Holding, what: str) -> None:
        message = f"At {moment(time.time())} {what}"
        log.warning("Told %r: %r", holding.workspace.account.name, message)
        self._machine.table.tell(holding.workspace, message)


def _is_of_the_server(process: Process, placed: Placed) -> bool:
    """Whatever ran before the server first answered. Unlike a name, that cannot be put on later."""
    return placed.ready_uptime_s is None or (started_at_uptime_s(process.pid) or 0) < placed.ready_uptime_s


def _refusal(ledger: Ledger, now_s: float) -> Refusal:
    asked_mb, left_mb = -(-ledger.refused_bytes // MB), ledger.refused_left_bytes // MB
    return Refusal(asked_mb, left_mb, max(0.0, now_s - ledger.refused_ns / 1e9), ledger.refused_ns)
