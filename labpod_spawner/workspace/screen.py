"""Draws a program's output as a terminal would, so that a progress bar is one line, as it was last drawn.

It follows what progress bars use: carriage returns, backspaces, and the moves and erasures of ECMA-48.
"""

from __future__ import annotations

import re

# Moves of the cursor alone make no line longer than this.
MAX_COLUMNS = 200
_CONTROL = re.compile(
    r"\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\n-\x1f\x7f]"
)
_NEW_FRAME = re.compile(rb"[\r\n]")


class Screen:
    """Lines of any length, with a cursor."""

    def __init__(self, output: bytes) -> None:
        self.lines, self._row, self._column = [""], 0, 0
        text, at = output.decode(errors="replace"), 0
        for control in _CONTROL.finditer(text):
            self._print(text[at : control.start()])
            at, count = control.end(), (control[1] or "").partition(";")[0]
            self._act(control[2] or control[0], int(count[:4]) if count.isdecimal() else 0)
        self._print(text[at:])

    def text(self, most_lines: int) -> str:
        """Returns the last lines."""
        return "\n".join("\n".join(map(str.rstrip, self.lines)).rstrip().split("\n")[-most_lines:])

    @property
    def lines_below(self) -> int:
        """How many lines are below the cursor, as a nested bar is."""
        return len(self.lines) - 1 - self._row

    def redrawn(self) -> bytes:
        """Returns the least output that draws this, and leaves the cursor on the same line."""
        below = self.lines_below
        return ("\n".join(self.lines) + f"\x1b[{below}A" * (below > 0)).encode()

    def _print(self, text: str) -> None:
        if text:
            line, end = self.lines[self._row].ljust(self._column), self._column + len(text)
            self.lines[self._row], self._column = line[: self._column] + text + line[end:], end

    def _act(self, action: str, number: int) -> None:
        steps, line, last = number or 1, self.lines[self._row], len(self.lines) - 1
        if action == "\n":
            self.lines += [""] * (self._row == last)
            self._row, self._column = self._row + 1, 0
        elif action in "\r\bCDG":
            moves = {"\r": 0, "\b": self._column - 1, "C": self._column + steps, "D": self._column - steps}
            self._column = max(0, min(moves.get(action, steps - 1), max(len(line), MAX_COLUMNS)))
        elif action in "ABEF":
            self._row = max(0, self._row - steps) if action in "AF" else min(last, self._row + steps)
            self._column = min(self._column, MAX_COLUMNS) if action in "AB" else 0
        elif action == "K":
            self.lines[self._row] = [line[: self._column], " " * self._column + line[self._column :], ""][
                number % 3
            ]
        elif action == "J" and not number:
            self.lines[self._row :] = [line[: self._column]]


def split_off(output: bytes, last_bytes: int) -> tuple[bytes, bytes]:
    """Returns what comes before the output's end with each bar drawn once, and about that much of the end as it is."""
    if len(output) <= last_bytes:
        return b"", output
    frame = _NEW_FRAME.search(output, len(output) - last_bytes)
    at = frame.start() if frame else len(output) - last_bytes
    return Screen(output[:at]).redrawn()[-last_bytes:], output[at:]
