"""Reads dates, times and time zones as people type them. Each raises ValueError with what it allows."""

from contextlib import suppress
from datetime import date, datetime, time, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from dateutil.parser import isoparse

from . import typed


def time_zone(value: object) -> ZoneInfo:
    """Reads a zone's name, in any case."""
    by_lower = {name.lower(): name for name in available_timezones()}
    if name := by_lower.get(typed.text(value).lower().replace(" ", "_")):
        return ZoneInfo(name)
    raise ValueError("a time zone's name, such as Europe/Berlin or UTC")


def moment(value: object, zone: tzinfo | None) -> float:
    """Reads a time in ISO 8601, and returns it as Unix time. One with no offset is in the `zone`."""
    try:
        found = isoparse(typed.text(value).upper())
        if found.year < 1971 or found.year > 9000:
            raise OverflowError
    except (ValueError, OverflowError):
        raise ValueError("a time such as 2030-01-31T10:00+01:00") from None
    if found.tzinfo is None:
        if zone is None:
            raise ValueError("a time with an offset, such as +01:00, unless you give a timezone")
        found = found.replace(tzinfo=zone)
        if found.astimezone(timezone.utc).astimezone(zone) != found:
            raise ValueError("a time that exists. The clocks skip this one")
    return found.replace(microsecond=0).timestamp()


def last_moment(value: object, zone: tzinfo) -> float:
    """Reads a time, or a date that stands for the end of that day."""
    with suppress(ValueError):
        value = datetime.combine(date.fromisoformat(typed.text(value)), time.max).isoformat()
    return moment(value, zone)
