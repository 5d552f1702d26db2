"""How figures and lists read in messages and pages."""

from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches

MB = 1024 * 1024
MOMENT = r"\d{4}-\d\d-\d\dT\d\d:\d\d[+-]\d\d:\d\d"


def mb(amount_mb: int) -> str:
    return f"{amount_mb:,} MB"


def gb(amount_mb: int) -> str:
    """A size to read at a glance. Limits that a user may type back use `mb`, which is exact."""
    if amount_mb < 1024:
        return mb(amount_mb)
    return f"{amount_mb / 1024:,.1f}".removesuffix(".0") + " GB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def free_now(count: int) -> str:
    return "none is free" if count == 0 else f"{count} {'is' if count == 1 else 'are'} free"


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "nothing"


def quoted(value: object) -> str:
    """Someone's input, short enough to repeat in a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def suggestion(typed: str, names: Iterable[str]) -> str:
    close = get_close_matches(typed, list(names), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def moment(at: float) -> str:
    """A time inside a message. Pages find it by its shape, and show it in the browser's time zone."""
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="minutes")


def ago(age_s: float) -> str:
    for unit, length_s in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if age_s >= length_s:
            return f"{counted(int(age_s // length_s), unit)} ago"
    return "just now"


def duration(length_s: float) -> str:
    for unit, unit_s in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if length_s >= 2 * unit_s or length_s == unit_s:
            return counted(round(length_s / unit_s), unit)
    return counted(max(0, round(length_s)), "second")
