"""What is held, reserved and kept over time, and the room that this leaves for a waiter.

It turns a stretch of time into a `Pool`, so placement and the limits know nothing of time.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from ..derived import derived
from ..errors import Busy
from ..limits.admission import Admission, admit
from ..limits.policy import Policy, Raised
from ..placement.grant import Defaults, Grant
from ..placement.inventory import Inventory
from ..placement.load import NOTHING, Load, load_of, on_devices, peak_of
from ..placement.pool import Pool
from ..placement.steps import NO_STEPS, K, Steps, steps_of
from ..reservations.calendar import Calendar, Held
from ..wording.reasons import because
from .waiter import Booking, Waiter

# A load is on a device, by its UUID, or on one of these.
Key = str | tuple[str, ...]
EVERYONE: Key = ("everyone",)
Stretch = tuple[Key, float, float, Load]


def user_key(name: str) -> Key:
    """Returns the key of what counts against one user's limits."""
    return "user", name


class Timeline:
    """The cards, with the calendar's grants and seats, and what is `kept` for tickets. It never changes.

    `defaults` are the hub's own. `seated` has the seats that tickets have been given, each after its user.
    What is `borrowed` takes no room in it, since it can be had back.
    """

    def __init__(self, inventory: Inventory, calendar: Calendar, defaults: Defaults) -> None:
        self.inventory, self.calendar, self.defaults, self.now = inventory, calendar, defaults, calendar.now
        self.kept: tuple[Booking, ...] = ()
        self.seated: tuple[tuple[str, Grant], ...] = ()
        self.answers: dict[object, Any] = {}
        self.borrowed = tuple(each for each in calendar.holders if each.grant.borrowed)
        held = [it for each in calendar.holders if not each.grant.borrowed for it in self._stretches(each)]
        self._steps, self._with_seats = steps_of(held), _added(calendar.seat_steps, held)
        # The timeline that this one comes from, and an earlier one with the same loads on the devices. Neither is
        # ever this one itself: the estimates make a thousand, and each must be freed as soon as it is done with.
        self._first: Timeline | None = None
        self._same_room: Timeline | None = None

    def _stretches(self, held: Held) -> Iterator[Stretch]:
        calendar, user, end = self.calendar, held.user, held.ends_at
        # A seat counts against nobody's limits, and is left alone while its reservation lasts.
        if seated := calendar.seated.get(held.id):
            user, end = "", max(end, seated.end + calendar.closing_s)
        end = end if end > self.now else self.now + calendar.handover_s + 1
        for key, load in _loads(user, held.grant, load_of(held.grant, held.limits, is_job=held.is_job)):
            yield key, -math.inf, end, load

    def steps(self, key: Key) -> Steps:
        """Returns what is held and kept there over time. Free seats are not in it."""
        return self._steps.get(key, NO_STEPS)

    def with_seats(self, uuid: str) -> Steps:
        """Returns what is held and kept on a device over time, with its free seats."""
        return self._with_seats.get(uuid) or self.steps(uuid)

    # Other timelines

    def keeping(self, booking: Booking) -> "Timeline":
        """Returns it with a booking for a ticket. One for a seat takes no further room."""
        waiter, grant = booking.waiter, booking.grant
        if grant.seat:
            return self._but(seated=(*self.seated, (waiter.user, grant)))
        loads = _loads(waiter.user, grant, load_of(grant, booking.limits, is_job=waiter.is_job))
        return self._plus([(key, booking.start, booking.end, load) for key, load in loads], booking)

    @derived
    def keeping_once(self, booking: Booking) -> "Timeline":
        """Returns the same as `keeping`, and the same object to each pass that asks again."""
        return self.keeping(booking)

    def counting(self, booking: Booking) -> "Timeline":
        """Returns it with a booking that counts against its owner's limits, and keeps nothing from anyone else."""
        load = load_of(booking.grant, booking.limits, is_job=booking.waiter.is_job)
        other = self._plus([(user_key(booking.waiter.user), booking.start, booking.end, load)])
        other._same_room = self._same_room or self
        return other

    def beside(self, borrowers: Sequence[Held]) -> "Timeline":
        """Returns it with the room that these borrowers take now. They are in the way of nothing that comes later."""
        loads = (
            it
            for each in borrowers
            for it in _loads("", each.grant, load_of(each.grant, each.limits, is_job=True))
        )
        other = self._plus([(key, -math.inf, self.now + 1, load) for key, load in loads])
        other.borrowed = ()
        return other

    @derived
    def as_it_is(self) -> "Timeline":
        """Returns it beside all borrowers."""
        return self.beside(self.borrowed)

    @derived
    def owning(self, loan: Held) -> "Timeline":
        """Returns it with a borrower's devices as its own."""
        other = self._plus(list(self._stretches(loan)))
        other.borrowed = tuple(each for each in self.borrowed if each.id != loan.id)
        return other

    @derived
    def _without(self, run_id: str) -> "Timeline":
        own = (it for held in self.calendar.holders if held.id == run_id for it in self._stretches(held))
        return self._plus([(key, start, end, load.negated()) for key, start, end, load in own])

    def _plus(self, stretches: list[Stretch], *kept: Booking) -> "Timeline":
        steps = _added({key: NO_STEPS for key, *_ in stretches} | self._steps, stretches)
        return self._but(
            _steps=steps, _with_seats=_added(self._with_seats, stretches), kept=(*self.kept, *kept)
        )

    def _but(self, **changes: object) -> "Timeline":
        other = copy(self)
        vars(other).update(changes, answers={}, _first=self._first or self, _same_room=None)
        return other

    @property
    def emptied(self) -> "Timeline":
        """The same with no grants and no outside programs. Faults, reservations and workspaces' RAM stay."""
        return (self._first or self)._emptied()

    @derived
    def _emptied(self) -> "Timeline":
        unused, seats = self.inventory.unused(), self.calendar.seat_steps
        return self._but(inventory=unused, _steps={}, _with_seats=seats, borrowed=())

    # Room

    def admit(self, waiter: Waiter, start: float, clear_until: float | None = None) -> Admission:
        """Returns what a waiter would get at this time, or raises Refused or Busy."""
        pool, defaults = self.pool(waiter, start, clear_until), waiter.defaults or self.defaults
        if waiter.budget_back_at <= start or not waiter.request.wants_gpu:
            return admit(waiter.request, pool, defaults)
        with suppress(Busy):  # What can never be granted is refused as usual.
            admit(waiter.request, pool, defaults)
        back_at = waiter.budget_back_at if waiter.budget_back_at < math.inf else None
        raise Busy(because("own_budget", hours=pool.policy.max_gpu_hours, at=back_at), own_limit=True)

    def policy_of(self, waiter: Waiter) -> Policy:
        """Returns the policy for a waiter's owner."""
        return self.calendar.policy.for_groups(waiter.groups, waiter.raised)

    def clear_for_s(self, waiter: Waiter) -> float:
        """Returns how long a start must keep clear of seats. A workspace can leave for them, after its warning."""
        return waiter.runs_for_s if waiter.is_job else self.calendar.closing_s + 1

    def pool(self, waiter: Waiter, start: float, clear_until: float | None = None) -> Pool:
        """Returns the room that stays free for as long as the waiter may run.

        A workspace keeps clear of the seats that are needed before `clear_until`.
        """
        if waiter.instead_of:
            return self._without(waiter.instead_of).pool(waiter._replace(instead_of=None), start, clear_until)
        # The RAM that jobs will take later must not keep anyone from opening an editor.
        end = start + waiter.runs_for_s if waiter.is_job or waiter.request.wants_gpu else start
        # Loads rise only where something begins. So a stretch may run on to there, and many waiters share one pool.
        kept_until = min((each.start for each in self.kept if each.start >= end > start), default=math.inf)
        seats_until = self.calendar.next_start(clear_until or start + self.clear_for_s(waiter))
        whose = waiter.groups, waiter.raised
        room = (self._same_room or self)._room(whose, start, kept_until, seats_until, waiter.is_job)
        counts_ram = self.inventory.ram or room.policy.memory_overcommit
        everyones = self.steps(EVERYONE).peak(start, end) if counts_ram else NOTHING
        return room.as_seen_by(
            self.steps(user_key(waiter.user)).peak(start, end), everyones, is_job=waiter.is_job
        )

    @derived
    def _room(
        self,
        whose: tuple[tuple[str, ...], Raised],
        start: float,
        end: float,
        seats_until: float,
        is_job: bool,
    ) -> Pool:
        """Returns each device at its fullest: with what is held and kept until `end`, and seats until `seats_until`."""
        calendar = self.calendar
        kept = [each for each in self.kept if each.start < end and each.end > start]
        # A share that stays through a class must not take the room that a ticket is due beside that class.
        later = () if is_job else sorted((it for it in kept if it.start > start), key=lambda it: it.end)
        due_until = {uuid: each.end for each in later for uuid in each.grant.cards}
        loads = {key: steps.peak(start, end) for key, steps in self._steps.items() if isinstance(key, str)}
        for uuid, steps in self._with_seats.items():
            until = min(end, max(seats_until, due_until.get(uuid, start)))
            loads[uuid] = peak_of([loads.get(uuid, NOTHING), steps.peak(start, until)])
        kept_for = {uuid: None for each in kept for uuid in each.grant.cards} | {
            uuid: each.reservation
            for each in reversed(calendar.during(start, seats_until))
            for uuid in each.loads
        }
        held = [each.grant for each in calendar.held if not each.grant.borrowed] if self._steps else []
        return Pool(self.inventory, calendar.policy.for_groups(*whose), held, loads=loads, kept_for=kept_for)


def _added(steps: dict[K, Steps], stretches: list[Stretch]) -> dict[K, Steps]:
    """Returns the steps with those of the stretches whose key is among them."""
    found: dict[Any, Steps] = dict(steps)
    for key, start, end, load in stretches:
        if key in found:
            found[key] = found[key].plus(start, end, load)
    return found


def _loads(user: str, grant: Grant, load: Load) -> list[tuple[Key, Load]]:
    return [(EVERYONE, load), (user_key(user), load), *on_devices(grant)]
