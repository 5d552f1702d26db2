"""How figures and lists read in messages and pages."""

import re
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches

MB = 1024 * 1024
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def mb(amount_mb: int) -> str:
    """Returns an exact size, such as "8,192 MB"."""
    return f"{amount_mb:,} MB"


def gb(amount_mb: int) -> str:
    """Returns a size to read at a glance, such as "1.5 GB".

    Limits that a user may type back use `mb`, which is exact.
    """
    if amount_mb < 1024:
        return mb(amount_mb)
    return f"{amount_mb / 1024:,.1f}".removesuffix(".0") + " GB"


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun, such as "1 card" or "2 cards"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: Iterable[str]) -> str:
    """Joins the names with commas, or returns "nothing" if there are none."""
    return ", ".join(names) or "nothing"


def quoted(value: object) -> str:
    """Returns someone's input in a form that is short enough to repeat in a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def suggestion(typed: str, names: Iterable[str]) -> str:
    """Returns " Did you mean NAME?" for the nearest name, or an empty string if none is near."""
    close = get_close_matches(typed, list(names), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def moment(at: float) -> str:
    """Returns a Unix time in ISO 8601, to the minute."""
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="minutes")


def clock_time(at: float) -> str:
    """Returns a Unix time for a person to read, such as "Mon 14:05"."""
    return datetime.fromtimestamp(at).astimezone().strftime("%a %H:%M")


def ago(age_s: float) -> str:
    """Returns an age in words, rounded down, such as "3 hours ago"."""
    for unit, length_s in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if age_s >= length_s:
            return f"{counted(int(age_s // length_s), unit)} ago"
    return "just now"


def duration(length_s: float) -> str:
    """Returns a length of time in words, such as "90 minutes" or "2 days"."""
    for unit, unit_s in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if length_s >= 2 * unit_s or length_s == unit_s:
            return counted(round(length_s / unit_s), unit)
    return counted(max(0, round(length_s)), "second")


def time_left(length_s: float) -> float:
    """Rounds a countdown as `duration` shows it, so that a notice changes only when its words do."""
    unit_s = next((each for each in (86400, 3600, 60) if length_s >= 2 * each), 1)
    return max(0, round(length_s / unit_s)) * unit_s


def gpu_time(length_s: float) -> str:
    """Returns an amount of GPU time in the largest unit of which it is at least one, such as "12.5 GPU-minutes"."""
    for unit, unit_s in (("hours", 3600), ("minutes", 60)):
        if length_s >= unit_s:
            return f"{length_s / unit_s:,.{2 if unit == 'hours' else 1}f} GPU-{unit}"
    return "under 0.1 GPU-seconds" if 0 < length_s < 0.1 else f"{length_s:.1f} GPU-seconds"


def as_hours(length_s: float) -> float:
    """Returns a length in hours, to two digits, or in whole hours if those have more."""
    hours = length_s / 3600
    return round(hours) if hours >= 10 else round(float(f"{hours:.2g}"), 4)


def without_escape_codes(output: str) -> str:
    """Returns a program's output without the codes that colour it or move a terminal's cursor."""
    return _ESCAPE_CODE.sub("", output)
