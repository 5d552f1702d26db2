"""What an admin books, and the limits on it. Every booking is parsed here."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from .. import typed
from ..errors import Refused, WrongValue
from ..moments import last_moment, moment, time_zone
from ..placement.grant import Grant
from ..placement.load import Load, device_loads
from ..requests.request import Request, parse_request
from ..wording.figures import duration, listed, quoted, suggestion

DAY_S = 86400
WEEK_S = 7 * DAY_S
MOST_RESERVATIONS = 200
MOST_SEATS = 500
LONGEST_DAYS = 30
FURTHEST_DAYS = 366
MAX_NAME = 80
KEYS = ("name", "group", "options", "count", "start", "end", "weekly_until", "timezone", "cards")
T = TypeVar("T")


class Period(NamedTuple):
    """One of a reservation's times, in Unix time."""

    start: float
    end: float


@dataclass(frozen=True)
class Reservation:
    """`count` seats for a group. With no `group` it is maintenance of `cards`, or of all cards if it names none.

    `seats` are the devices that are kept for it. Just before a period they are chosen once more: `settled_for` is then
    that period's start, and `leaving` has the ids of the runs that must end for it.
    """

    id: str
    name: str
    group: str | None
    options: dict[str, Any]
    count: int
    start: float
    end: float
    weekly_until: float | None = None
    timezone: str | None = None
    cards: tuple[str, ...] = ()
    seats: tuple[Grant, ...] = ()
    settled_for: float | None = None
    leaving: tuple[str, ...] = ()
    booked_at: float = 0

    @cached_property
    def request(self) -> Request:
        """What one seat is."""
        return parse_request(self.options)

    @cached_property
    def periods(self) -> tuple[Period, ...]:
        """Each time that it holds, in order. A weekly one keeps its hours on the clocks of its zone."""
        if self.weekly_until is None:
            return (Period(self.start, self.end),)
        zone = ZoneInfo(self.timezone or "UTC")
        start, end = (datetime.fromtimestamp(at, zone) for at in (self.start, self.end))
        weeks = (timedelta(weeks=it) for it in range(int((self.weekly_until - self.start) / WEEK_S) + 2))
        every = (Period((start + it).timestamp(), (end + it).timestamp()) for it in weeks)
        found = [each for each in every if each.start <= self.weekly_until]
        # A start in the hour that the clocks skip can come out after its end.
        return tuple(
            it if it.end > it.start else Period(it.start, it.start + self.end - self.start) for it in found
        )

    def coming(self, now: float, until: float) -> tuple[Period, ...]:
        """Returns the period that is under way or comes next, and those after it that begin before `until`."""
        first = bisect_right(self.periods, now, key=attrgetter("end"))
        return self.periods[first : max(first + 1, bisect_left(self.periods, (until,)))]

    def next_period(self, now: float) -> Period | None:
        """Returns the period that is under way or comes next, or None once the last is over."""
        return next(iter(self.coming(now, now)), None)

    @cached_property
    def loads(self) -> dict[str, Load]:
        """What its seats come to on each device."""
        return device_loads(self.seats)

    def seat_tag(self, period: Period) -> str:
        """Returns what marks a grant as one of its seats, during that period alone."""
        return f"{self.id}@{period.start:.0f}"

    @property
    def title(self) -> str:
        """What a sentence calls it."""
        return f'the {"reservation" if self.group else "maintenance"} "{self.name}"'


def parse_reservation(body: Mapping[str, Any], reservation_id: str, now: float) -> Reservation:
    """Returns the reservation in a booking, with no seats yet, or raises Refused naming what is wrong."""
    for key in body.keys() - set(KEYS):
        raise Refused(f"A reservation has no {quoted(key)}.{suggestion(key, KEYS)} It takes {listed(KEYS)}.")
    given = {key: it for key, it in body.items() if it not in (None, [], {}) and str(it).strip()}

    def read(key: str, reader: Callable[[Any], T]) -> T:
        if key not in given:
            raise WrongValue(f"A reservation needs a {key}.", key, "It is needed.")
        try:
            return reader(given[key])
        except ValueError as allowed:
            raise _wrong(key, given[key], f"It must be {allowed}.") from None

    zone = read("timezone", time_zone) if "timezone" in given else None
    start, end = (read(key, lambda value: moment(value, zone)) for key in ("start", "end"))
    found = Reservation(
        reservation_id,
        read("name", _name),
        None,
        {},
        0,
        start,
        end,
        timezone=zone.key if zone else None,
        booked_at=now,
    )
    if "weekly_until" in given:
        if zone is None:
            problem = "A weekly reservation needs one, such as Europe/Berlin, to follow a change of clocks."
            raise WrongValue(f"timezone is missing. {problem}", "timezone", problem)
        found = replace(found, weekly_until=read("weekly_until", lambda value: last_moment(value, zone)))
    _check_times(found, given, now)
    if "group" not in given:
        for key in given.keys() & {"options", "count"}:
            problem = "Seats need a group. With none it is maintenance, which takes cards."
            raise WrongValue(f"{key} is given, and no group. {problem}", "group", problem)
        return replace(found, cards=read("cards", _cards) if "cards" in given else ())
    if "cards" in given:
        raise _wrong("cards", given["cards"], "Only maintenance names its cards. Seats go where they fit.")
    return replace(
        found, group=read("group", _group), options=read("options", _options), count=read("count", _count)
    )


def _wrong(key: str, value: object, problem: str) -> WrongValue:
    return WrongValue(f"{key} cannot be {quoted(value)}. {problem}", key, problem)


def _check_times(found: Reservation, given: Mapping[str, Any], now: float) -> None:
    longest_days = LONGEST_DAYS if found.weekly_until is None else 6
    until, furthest = found.weekly_until or found.start, now + FURTHEST_DAYS * DAY_S
    for key, is_wrong, problem in (
        ("start", found.start < now, f"It is in the past, by {duration(now - found.start)}."),
        ("end", found.end <= found.start, "It must be after the start."),
        ("end", found.end - found.start > longest_days * DAY_S, f"It may last {longest_days} days at most."),
        ("start", found.start > furthest, f"It may be {FURTHEST_DAYS} days ahead at most."),
        ("weekly_until", until < found.start, "It is before the start."),
        ("weekly_until", until > furthest, f"It may be {FURTHEST_DAYS} days ahead at most."),
    ):
        if is_wrong:
            raise _wrong(key, given[key], problem)


def _name(value: object) -> str:
    if not (isinstance(value, str) and len(value) <= MAX_NAME and typed.text(value)):
        raise ValueError(f"text of at most {MAX_NAME} characters")
    return typed.text(value)


def _group(value: object) -> str:
    """No group at all would make it maintenance, which stops everyone."""
    if not (name := typed.text(value)):
        raise ValueError("the name of a Hub group. This one has only invisible characters")
    return name


def _count(value: object) -> int:
    if (count := typed.whole_number(value)) > MOST_SEATS:
        raise ValueError(f"{MOST_SEATS} at most")
    return count


def _cards(value: object) -> tuple[str, ...]:
    entries = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    found = [typed.text(str(each) if type(each) is int else each) for each in entries]
    if not any(found):
        raise ValueError("a list of UUIDs, indices, models or nodes")
    return tuple(dict.fromkeys(filter(None, found)))


def _options(value: object) -> dict[str, Any]:
    if not (isinstance(value, dict) and (request := parse_request(value)).wants_gpu):
        raise ValueError('the options of a GPU, such as {"size": "light"}')
    return request.to_options()
