"""Why something waits or ended, and each notice, as a value. Words are made from it for whoever reads it.

No code reads those words. It branches on `code`, and a time stays a time until a page or a terminal shows it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from string import Formatter
from typing import Any, Union

from . import figures as shown
from .sentences import NOTICE_KINDS, SENTENCES

Figure = Union[bool, int, float, str, None, "Reason", tuple[Union["Reason", str, None], ...]]
Parts = list[str | float]

_BETWEEN = {"": " ", "and": " and ", "list": ", and ", "commas": ", "}
_FORMS: dict[str, Callable[[Any], str]] = {
    "mb": shown.mb,
    "gb": shown.gb,
    "duration": shown.duration,
    "is": lambda count: "are" if count > 1 else "is",
}


@dataclass(frozen=True)
class Reason:
    """One of `SENTENCES`, with its figures. It is stored as JSON, so a released code and its figures stay."""

    code: str
    figures: Mapping[str, Figure] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return in_words(self)

    @property
    def kind(self) -> str | None:
        """The kind of notice that it is, if it is one."""
        return NOTICE_KINDS.get(self.code)

    def adding(self, **figures: Figure) -> "Reason":
        """Returns it with more figures."""
        return Reason(self.code, {**self.figures, **figures})


def because(code: str, **figures: Figure) -> Reason:
    """Returns a reason. A figure may be another reason, or several."""
    return Reason(code, figures)


def figure_in(said: object, name: str) -> Figure:
    """Returns the first figure of that name that is set, in these reasons or those inside them."""
    if isinstance(said, Reason):
        return said.figures.get(name) or figure_in(tuple(said.figures.values()), name)
    return (
        next(filter(None, (figure_in(each, name) for each in said)), None)
        if isinstance(said, tuple)
        else None
    )


def voice(owner: str | None) -> dict[str, Figure]:
    """Returns the words for the owner: "you" and "your" for themselves, or their name for any other reader."""
    whose = owner and f"{owner}'s"
    words = {"you": owner or "you", "You": owner or "You", "your": whose or "your", "Your": whose or "Your"}
    return {**words, "own": not owner}


def in_parts(said: Figure, owner: str | None = None, *, brief: bool = False) -> Parts:
    """Returns the words of a reason, or of several: pieces of text, and Unix times for the reader's own time zone.

    They speak to the owner. For any other reader, pass the `owner`'s name. `brief` keeps them to one line.
    """
    parts: Parts = []
    _add(parts, said, {**voice(owner), "full": not brief})
    return parts


def in_words(said: Figure, owner: str | None = None, *, brief: bool = False) -> str:
    """Returns `in_parts` as plain text, with times in ISO 8601."""
    parts = in_parts(said, owner, brief=brief)
    return "".join(part if isinstance(part, str) else shown.moment(part) for part in parts)


def for_a_terminal(said: Figure) -> str:
    """Returns one line for the owner, with times as this machine's clock shows them."""
    return "".join(
        part if isinstance(part, str) else shown.clock_time(part) for part in in_parts(said, brief=True)
    )


def in_json(said: Figure, owner: str | None = None, *, brief: bool = False) -> list[str | dict[str, str]]:
    """Returns `in_parts` as JupyterLab and terminals take them, with each time as {"time": ISO 8601}."""
    parts = in_parts(said, owner, brief=brief)
    return [part if isinstance(part, str) else {"time": shown.moment(part)} for part in parts]


def _add(parts: Parts, said: Figure, reader: Mapping[str, Figure], between: str = " ") -> None:
    if isinstance(said, Reason):
        _fill(parts, SENTENCES[said.code], {**said.figures, **reader}, reader)
    elif isinstance(said, tuple):
        for index, each in enumerate(filter(None, said)):
            _join(parts, between if index else "")
            _add(parts, each, reader)
    elif said is not None:
        _join(parts, str(said) if reader["full"] else str(said).split("\n", 1)[0])


def _fill(parts: Parts, sentence: str, figures: Mapping[str, Any], reader: Mapping[str, Figure]) -> None:
    for text, name, form in _pieces(sentence):
        _join(parts, text)
        value = figures.get(name)
        if form in _BETWEEN:
            _add(parts, value, reader, _BETWEEN[form])
        elif form.startswith("?"):
            _fill(parts, _choices(form[1:])[not value], figures, reader)
        elif form.startswith("#"):
            _join(parts, shown.counted(value or 0, form[1:]))
        elif form == "time":
            parts.append(float(value or 0))
        else:
            _join(parts, _FORMS[form](value or 0) if form in _FORMS else format(value or 0, form))


def _join(parts: Parts, text: str) -> None:
    if parts and isinstance(parts[-1], str):
        parts[-1] += text
    elif text:
        parts.append(text)


@cache
def _pieces(sentence: str) -> list[tuple[str, str, str]]:
    return [(text, name or "", form or "") for text, name, form, _ in Formatter().parse(sentence)]


@cache
def _choices(both: str) -> tuple[str, str]:
    """Splits at the first bar that is outside all braces."""
    bars = (
        at for at, it in enumerate(both) if it == "|" and both.count("{", 0, at) == both.count("}", 0, at)
    )
    at = next(bars, len(both))
    return both[:at], both[at + 1 :]
