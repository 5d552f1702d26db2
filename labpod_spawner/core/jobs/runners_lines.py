"""Finds the lines of a job's output that its message repeats."""

import re

from ..wording.figures import without_escape_codes

MAX_LINE_CHARS = 300
OUR_LINE = "labpod: "
OUR_NOTE = f"{OUR_LINE}note: "
MAX_NOTES = 4
LAST_BYTES = 4096
_AN_ERROR = re.compile(r"(?:Error|Exception|[Ee]rror|ERROR|[Ff]atal)(?::| in )|No such file|not found$")


def own_last_words(output: bytes) -> str:
    """Returns the last line of a job's output, if one of our programs wrote it."""
    lines = output.rstrip().decode(errors="replace").split("\n")
    line = next((each for each in reversed(lines) if not each.startswith(OUR_NOTE)), "")
    return _shown(line.removeprefix(OUR_LINE)) if line.startswith(OUR_LINE) else ""


def programs_last_words(output: bytes) -> str:
    """Returns the last line of a job's output that reads as an error, such as a traceback's end."""
    lines = re.split(r"[\r\n]", output[-LAST_BYTES:].decode(errors="replace"))
    return _shown(
        next((it for it in reversed(lines) if _AN_ERROR.search(it) and not it.startswith(OUR_LINE)), "")
    ).strip()


def runners_notes(output: bytes) -> list[str]:
    """Returns what a job's runner has noted in its output, such as a limit that it reached."""
    lines = output.decode(errors="replace").split("\n")
    notes = dict.fromkeys(_shown(each.removeprefix(OUR_NOTE)) for each in lines if each.startswith(OUR_NOTE))
    return list(notes)[-MAX_NOTES:]


def _shown(line: str) -> str:
    """Any program of a job can print such a line."""
    return "".join(filter(str.isprintable, without_escape_codes(line)))[:MAX_LINE_CHARS]
