"""Frozen values, back from the JSON that they were stored or sent as."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def from_json(kind: type[T], fields: Mapping[str, Any]) -> T:
    """JSON has no tuples, so each list becomes one again."""
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()})
