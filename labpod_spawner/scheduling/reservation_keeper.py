"""Books reservations, keeps their seats on cards that work, and has the seats free when each one begins."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.errors import Refused
from ..core.reservations.calendar import Departure
from ..core.reservations.reservation import MOST_RESERVATIONS, Reservation, parse_reservation
from ..core.reservations.seating import Seating
from ..core.wording.reasons import Figure, Reason, because
from ..store.clock import sure_time
from ..store.records import Run
from .allocations import AllocationSnapshot
from .allocator import Allocator
from .notices import departure_warning
from .sampler import Sampler

KEEP_EVERY_S = 1
MEND_EVERY_S = 5
MENDED_AT_ONCE = 5

log = logging.getLogger(__name__)


def new_reservation(body: Mapping[str, Any]) -> Reservation:
    """Returns the reservation in a booking, with a new id."""
    return parse_reservation(body, secrets.token_hex(4), time.time())


def shortfall(reservation: Reservation) -> Reason | None:
    """Tells the admin of seats that have no card any more."""
    if len(reservation.seats) >= reservation.count:
        return None
    period = reservation.next_period(time.time()) or reservation.periods[-1]
    seats, title = len(reservation.seats), reservation.title
    return because("seats_lost", seats=seats, count=reservation.count, title=title, at=period.start)


class ReservationKeeper:
    """Makes every change to the reservations. Methods block, and any of the service's threads may call them."""

    def __init__(self, allocator: Allocator, sampler: Sampler) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._sampler = sampler
        self._lock = threading.Lock()
        self._mend_at = 0.0
        self._mended_for: object = None
        self._to_mend: list[str] = []

    def book(self, new: Reservation, *, only_check: bool = False) -> tuple[Reservation, list[Run]]:
        """Returns the reservation with its seats, and whose work it would end as things are now."""
        with self._lock:
            others, allocations = self._table.reservations.all(), self._allocator.current(0)
            if len(others) >= MOST_RESERVATIONS:
                raise Refused(f"A hub may have {MOST_RESERVATIONS} reservations. Cancel one first.")
            changed = self._seating(allocations).book(new, others, self._allocator.defaults)
            if not only_check:
                self._table.reservations.change(
                    changed, [each.id for each in self._table.reservations.long_over()]
                )
        after = {each.id: each for each in (*others, *changed)}
        departures = replace(allocations.calendar, reservations=list(after.values())).departures(
            allocations.inventory
        )
        before = allocations.departures()
        ended = {
            name
            for name, each in departures.items()
            if name not in before or each.occurrence.reservation.id == new.id
        }
        return changed[0], [
            each for each in allocations.live if each.id in ended and not each.workload.preemptible
        ]

    def cancel(self, reservation_id: str) -> Reservation | None:
        """Removes a reservation, and returns it if there was one. Its seats become ordinary grants."""
        with self._lock:
            found = next((each for each in self._table.reservations.all() if each.id == reservation_id), None)
            if found:
                self._table.reservations.change(removed=[found.id])
            return found

    def _seating(self, allocations: AllocationSnapshot) -> Seating:
        now, calendar = time.time(), allocations.calendar
        idle_s = {name: now - at for name, at in self._sampler.latest.active_at.items()}
        holders = [each for each in calendar.holders if not each.grant.borrowed]
        return Seating(allocations.inventory, calendar.policy, now, holders, idle_s, calendar.closing_s)

    def look(self) -> None:
        """Keeps the seats, and warns and then stops those who must make way."""
        with self._lock:
            if reservations := self._table.reservations.all():
                self._keep_seats(reservations)
        self._sampler.warn("reservations", filter(None, map(shortfall, self._table.reservations.all())))
        if not reservations:
            return
        allocations = self._allocator.current()
        for run in allocations.live:
            if run.state != "stopping" and (departure := allocations.departures().get(run.id)):
                self._see_off(run, departure)

    def _keep_seats(self, reservations: Sequence[Reservation]) -> None:
        now, allocations = sure_time(), self._allocator.current()
        known = {each.id: each for each in reservations if each.next_period(time.time())}
        closing_s = allocations.calendar.closing_s
        for reservation in list(known.values()):
            period = reservation.next_period(now)
            if period and now >= period.start - closing_s and reservation.settled_for != period.start:
                known[reservation.id] = replace(
                    self._last_choice(reservation, known), settled_for=period.start
                )
                self._table.reservations.change([known[reservation.id]])
        # A few at each look, so that hundreds of them delay no stop.
        if not self._to_mend and now >= self._mend_at:
            facts = reservations, [card.without_use for card in allocations.inventory.cards]
            in_doubt = (it for it in known.values() if facts != self._mended_for or len(it.seats) < it.count)
            self._to_mend = [each.id for each in in_doubt]
            self._mend_at, self._mended_for = now + MEND_EVERY_S, facts
        for reservation in filter(None, map(known.get, self._to_mend[:MENDED_AT_ONCE])):
            if not self._seating(self._allocator.current()).is_whole(reservation, list(known.values())):
                known[reservation.id] = self._reseat(reservation, known, mend=True)
                if known[reservation.id] != reservation:
                    self._table.reservations.change([known[reservation.id]])
        del self._to_mend[:MENDED_AT_ONCE]

    def _last_choice(self, reservation: Reservation, known: Mapping[str, Reservation]) -> Reservation:
        """Moves its seats to where the fewest must leave, unless that would delay a protected ticket."""
        moved, allocations = self._reseat(reservation, known, mend=False), self._allocator.current()
        before, after = (
            allocations.protected_starts([*{**known, it.id: it}.values()]) for it in (reservation, moved)
        )
        delays = any(after.get(name, math.inf) > start for name, start in before.items())
        return self._reseat(reservation, known, mend=True) if delays else moved

    def _reseat(
        self, reservation: Reservation, known: Mapping[str, Reservation], *, mend: bool
    ) -> Reservation:
        """Chooses its seats again. Jobs, and workspaces from after the booking, stay if they were shown no end.

        Only a lost card can overrule that, and only while there is still time to warn them.
        """
        allocations, others = self._allocator.current(), list(known.values())
        if allocations.inventory.fault:  # With no answer from the driver, nothing is known of any one card.
            return reservation
        told = {
            it
            for it, each in allocations.departures().items()
            if each.occurrence.reservation.id == reservation.id
        }
        untold = [each for each in allocations.calendar.held if each.id not in told]
        seating, period = self._seating(allocations), reservation.next_period(time.time())
        if period and period.start == reservation.settled_for:
            return seating.seat(reservation, others, mend=mend, spared={each.id for each in untold})
        spared = {each.id for each in untold if each.is_job or each.since > reservation.booked_at}
        found = seating.seat(reservation, others, mend=mend, spared=spared)
        return found if len(found.seats) >= found.count else seating.seat(reservation, others, mend=mend)

    def _see_off(self, run: Run, departure: Departure) -> None:
        workload, left_s = run.workload, departure.stop_at - sure_time()
        occurrence = departure.occurrence
        # Until it has settled, others may yet be chosen.
        if not occurrence.has_settled and left_s > 0:
            return
        warning = departure_warning(departure, run)
        self._table.events.notify(workload.id, warning, once_for=f"{run.id} {occurrence.tag}")
        if left_s <= 0 and not (run.reason or run.release_reason):
            reservation = occurrence.reservation
            log.info(
                "Taking the GPU of %r's %s for %s.", workload.account.name, workload.kind, reservation.title
            )
            figures: dict[str, Figure] = {"name": reservation.name, "is_maintenance": not reservation.group}
            if workload.preemptible:
                self._table.runs.order_stop(workload, because("gave_way", title=reservation.title))
            elif run.takes_gpus and run.state == "running":
                self._table.runs.order_release(run, Reason("gpu_reserved", figures))
            else:
                self._table.runs.order_stop(workload, Reason("reservation", figures))
