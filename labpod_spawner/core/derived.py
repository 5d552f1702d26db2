"""The one rule for caches: what is derived from values that never change lives until those values are replaced.

The table's are replaced by its next commit (`Database.remembered`), and the devices when a reading differs.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def derived(function: F) -> F:
    """Keeps a function's answers in the `answers` of its first argument. The other arguments must be hashable."""

    @wraps(function)
    def remembering(value: Any, *arguments: Any) -> Any:
        key = function, arguments
        try:
            return value.answers[key]
        except KeyError:
            pass  # Outside the handler, so that an error in the answer does not hold on to this one.
        return value.answers.setdefault(key, function(value, *arguments))

    return cast(F, remembering)


class LastAnswer(Generic[T]):
    """Keeps one answer that is derived from several values. Callers who come together share the work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[object, T] | None = None

    def of(self, sources: object, work: Callable[[], T]) -> T:
        """Returns what `work` gave for equal sources, or else what it gives now."""
        with self._lock:
            if self._last is None or self._last[0] != sources:
                self._last = sources, work()
            return self._last[1]
