"""Limits that an admin raises for one user until a stated time. Every such exception is parsed here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from dateutil.tz import tzlocal

from .. import typed
from ..errors import Refused, WrongValue
from ..moments import last_moment, time_zone
from ..wording.figures import duration, listed, quoted, suggestion
from ..wording.reasons import Reason, because
from .policy import GPU_CAPS, Policy, Raised

LIMITS = (*GPU_CAPS, "max_gpu_hours", "max_job_time", "max_lease")
KEYS = ("user", "until", "timezone", "reason", *LIMITS)
FURTHEST_DAYS = 366
MAX_REASON = 200
# Of one user's, so many may hold at once.
MOST_EXCEPTIONS = 20
_NO_LIMIT = ("none", "no limit", "unlimited")
T = TypeVar("T")


@dataclass(frozen=True)
class LimitException:
    """`limits` are by their setting's name, and None is no limit. It was given `by` that admin."""

    id: str
    limits: dict[str, int | float | None]
    until: float
    reason: str
    by: str
    given_at: float

    @property
    def raised_to(self) -> tuple[Reason, ...]:
        """Each of its limits, to be put into words."""
        return tuple(
            because(f"raised_{name}", to=value, is_limited=value is not None)
            for name, value in self.limits.items()
        )

    @property
    def notice(self) -> Reason:
        """What its user is told."""
        return because("exception", at=self.until, limits=self.raised_to, note=self.reason)


def raised_at(exceptions: Iterable[LimitException], at: float) -> Raised:
    """Returns the limits of those exceptions that had not ended by this time."""
    return tuple(limit for each in exceptions if each.until > at for limit in each.limits.items())


def user_in(body: Mapping[str, Any]) -> str:
    """Returns the name of the user that an exception is for."""
    return _read(body, "user", typed.text)


def parse_exception(
    body: Mapping[str, Any],
    usual: Policy,
    read_limit: Callable[[str, object], Any],
    *,
    exception_id: str,
    by: str,
    now: float,
) -> LimitException:
    """Returns the exception in a body, or raises Refused naming what is wrong.

    `usual` is its user's policy, and `read_limit` reads a value as the setting of that name does.
    """
    for key in body.keys() - set(KEYS):
        raise Refused(f"An exception has no {quoted(key)}.{suggestion(key, KEYS)} It takes {listed(KEYS)}.")
    limits = {
        name: _limit(body, name, usual, read_limit) for name in LIMITS if str(body.get(name, "")).strip()
    }
    if not limits:
        raise Refused(f"An exception needs a limit to raise: one of {listed(LIMITS)}.")
    zone = _read(body, "timezone", time_zone) if body.get("timezone") else tzlocal()
    until = _read(body, "until", lambda value: last_moment(value, zone))
    if until <= now:
        raise _wrong(body, "until", f"It is in the past, by {duration(now - until)}.")
    if until > now + FURTHEST_DAYS * 86400:
        raise _wrong(body, "until", f"It may be {FURTHEST_DAYS} days ahead at most.")
    return LimitException(exception_id, limits, until, _read(body, "reason", _reason), by, now)


def _limit(
    body: Mapping[str, Any], name: str, usual: Policy, read_limit: Callable[[str, object], Any]
) -> Any:
    is_lifted = body[name] is None or str(body[name]).strip().lower() in _NO_LIMIT
    try:
        value = read_limit(name, None if is_lifted else body[name])
    except ValueError as allowed:
        raise _wrong(body, name, f"It must be {allowed}.") from None
    if (before := getattr(usual, name)) is None or (value is not None and value <= before):
        has = because(f"raised_{name}", to=before, is_limited=before is not None)
        raise _wrong(body, name, f"An exception only raises a limit, and this user may have {has} already.")
    return value


def _read(body: Mapping[str, Any], key: str, reader: Callable[[Any], T]) -> T:
    if body.get(key) is None or not str(body[key]).strip():
        raise WrongValue(f"An exception needs {quoted(key)}.", key, "It is needed.")
    try:
        return reader(body[key])
    except ValueError as allowed:
        raise _wrong(body, key, f"It must be {allowed}.") from None


def _wrong(body: Mapping[str, Any], key: str, problem: str) -> WrongValue:
    return WrongValue(f"{key} cannot be {quoted(body[key])}. {problem}", key, problem)


def _reason(value: object) -> str:
    if not (isinstance(value, str) and len(value) <= MAX_REASON and typed.text(value)):
        raise ValueError(f"text of at most {MAX_REASON} characters")
    return typed.text(value)
