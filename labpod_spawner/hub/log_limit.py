"""Bounds what callers can make the Hub and the service write to their log. Most of them need no login for that."""

import logging
import re
import threading
import time
from collections import Counter

LINES_A_MINUTE = 30
LONGEST_LINE = 500


class LogLimit(logging.Filter):
    """Lets LINES_A_MINUTE through at each level, so that refusals do not crowd out errors, and cuts long ones.

    With `only`, lines that do not match it pass as they are.
    """

    def __init__(self, only: str = "") -> None:
        super().__init__()
        self._only = re.compile(only)
        self._counting = threading.Lock()
        self._minute = 0
        self._counts: Counter[int] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        """Tells whether the line is written. The last of a minute says that more are left out."""
        line = record.getMessage()
        if not self._only.search(line):
            return True
        with self._counting:
            if (minute := int(time.monotonic() // 60)) != self._minute:
                self._minute, self._counts = minute, Counter()
            self._counts[record.levelno] += 1
            count = self._counts[record.levelno]
        last = " (More lines like this are left out for up to a minute.)" if count == LINES_A_MINUTE else ""
        record.msg, record.args = line[:LONGEST_LINE] + last, ()
        return count <= LINES_A_MINUTE
