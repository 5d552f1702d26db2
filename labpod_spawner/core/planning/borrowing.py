"""What a preemptible job may borrow, who must give way for others, and when a loan becomes a job's own.

The pass plans as if no borrower were there, so borrowing never delays a turn by more than the time to stop a job.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..derived import derived
from ..errors import Busy, Refused
from ..limits.admission import Admission, admit
from ..limits.caps import check_held
from ..limits.policy import Raised
from ..placement.devices import fits
from ..placement.load import NOTHING
from ..reservations.calendar import Held
from ..wording.reasons import because
from .order import Standing, in_order
from .timeline import Timeline
from .turn import Turn, from_now
from .waiter import Waiter

# Nothing is lent that must be asked back sooner than this. The time of a pass can be 30 s behind.
SHORTEST_LOAN_S = 45


class Borrowed(Busy):
    """The room is there once the borrowers in `leaving` have gone. It then gets `admission`."""

    def __init__(self, admission: Admission, leaving: Sequence[Held]) -> None:
        super().__init__(because("borrowed", count=len(leaving)))
        self.admission, self.leaving = admission, leaving


def _shortest_loan_s(timeline: Timeline) -> float:
    """Returns for how long devices must be unwanted to be lent, with the time to get them back."""
    return SHORTEST_LOAN_S + timeline.calendar.handover_s


def borrow(spare: Timeline, waiter: Waiter) -> Admission:
    """Returns what a job can borrow now, whatever its owner's caps and budget, or raises as `admit` does."""
    if isinstance(found := _offer_to(spare, waiter), Admission):
        return found
    raise found.with_traceback(None)


def could_borrow(spare: Timeline, waiter: Waiter) -> bool:
    """Tells whether a job could borrow now."""
    return isinstance(_offer_to(spare, waiter), Admission)


def _offer_to(spare: Timeline, waiter: Waiter) -> Admission | Busy | Refused:
    """A loan depends on neither its owner's name nor a long time limit, so most jobs share one answer."""
    for_s = min(waiter.runs_for_s, _shortest_loan_s(spare))
    return _offer(
        spare, Waiter("", waiter.request, True, for_s, waiter.groups, waiter.defaults, raised=waiter.raised)
    )


@derived
def _offer(spare: Timeline, waiter: Waiter) -> Admission | Busy | Refused:
    def within(raised: Raised) -> Admission:
        pool = spare.pool(waiter._replace(raised=raised), spare.now)
        pool = pool.as_seen_by(NOTHING, pool.everyones, is_job=True)
        found = admit(waiter.request, pool, waiter.defaults or spare.defaults)
        return found._replace(grant=replace(found.grant, borrowed=True))

    try:
        with suppress(
            Refused
        ):  # First within the caps, so that a size is what it is when its owner does not borrow.
            return within(waiter.raised)
        return within((*waiter.raised, *spare.policy_of(waiter).lifted_for_borrowers))
    except (Busy, Refused) as obstacle:
        return obstacle.with_traceback(None)


def lend(first: Timeline, turns: list[tuple[Standing, Turn]]) -> tuple[dict[int, Turn], dict[int, Timeline]]:
    """Returns the turns that borrowing changes, and what was spare for each ticket that may borrow, by their ids."""
    waiting = {
        ticket.id: (ticket, turn)
        for ticket, turn in turns
        if ticket.waiter.may_borrow and turn.obstacle and not isinstance(turn.obstacle, Borrowed)
    }
    if not waiting:
        return {}, {}
    spare, soon = first.as_it_is(), first.now + _shortest_loan_s(first)
    for _, (obstacle, kept, _) in turns:
        if kept and (not obstacle or isinstance(obstacle, Borrowed) or first.now < kept.start < soon):
            spare = spare.keeping_once(kept)
    lent, offered = {}, {}
    for ticket in in_order((ticket for ticket, _ in waiting.values()), to_borrow=True):
        offered[ticket.id], found = spare, _offer_to(spare, ticket.waiter)
        if isinstance(found, Admission):
            loan = from_now(spare, ticket.waiter, found)
            lent[ticket.id], spare = Turn(None, loan), spare.keeping_once(loan)
        elif isinstance(found, Busy) and isinstance(waiting[ticket.id][1].obstacle, Refused):
            lent[ticket.id] = Turn(Busy(because("only_borrows"), own_limit=True))
    return lent, offered


@derived
def may_own(timeline: Timeline, waiter: Waiter, loan: Held) -> bool:
    """Tells whether a job could be started now on the devices that it borrows, as its own, for the time it has left."""
    now, ram = timeline.now, timeline.inventory.ram
    if loan.is_stopping or waiter.budget_back_at > now:
        return False
    pool = timeline.pool(waiter._replace(runs_for_s=max(1, loan.ends_at - now)), now)
    with suppress(Busy):
        check_held(pool, loan.grant, loan.limits)
        has_ram = not ram or pool.everyones.jobs_memory_mb + loan.limits.memory_mb <= ram.for_jobs_mb
        return has_ram and fits(pool, loan.grant)
    return False


def who_gives_way(timeline: Timeline, has_room: Callable[[Timeline], bool]) -> list[Held]:
    """Returns the borrowers without whom there is room. There must be room without them all.

    None of them could stay. Of such sets it prefers the fewest jobs, then the least GPU, and then the newest.
    """
    running = sorted((it for it in timeline.borrowed if not it.is_stopping), key=lambda it: it.since)
    stopping = [it for it in timeline.borrowed if it.is_stopping]
    neighbours = Counter(it.grant.cards for it in running)

    def spared(staying: list[Held], others: list[Held]) -> list[Held]:
        """Lets each stay in turn, if that leaves room. Trying half of them at once gives the same, sooner."""
        if has_room(timeline.beside([*staying, *others])):
            return [*staying, *others]
        half = len(others) // 2
        return spared(spared(staying, others[:half]), others[half:]) if half else staying

    def leaving(order: tuple[Held, ...]) -> list[Held]:
        staying = {it.id for it in spared(spared([], list(order)), stopping)}
        return [it for it in timeline.borrowed if it.id not in staying]

    def cost(chosen: list[Held]) -> tuple[float, ...]:
        new = [it for it in chosen if not it.is_stopping]
        return len(new), round(sum(it.grant.counts_as_cards for it in new), 2), -sum(it.since for it in new)

    orders = (
        running,
        sorted(running, key=lambda it: -it.grant.counts_as_cards),
        sorted(running, key=lambda it: -neighbours[it.grant.cards]),
    )
    return min(map(leaving, dict.fromkeys(map(tuple, orders))), key=cost)
