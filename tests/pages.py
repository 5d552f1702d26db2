"""Reads the commands of a page in docs/, so that tests run them as they are written."""

import re
import textwrap
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, heading):
    """The shell blocks between that heading and the next."""
    return blocks_of((DOCS / page).read_text(), heading)


def blocks_of(text, heading):
    (section,) = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", text, re.M | re.S)
    return [textwrap.dedent(block).strip() for block in re.findall(r"```sh\n(.*?)```", section, re.S)]
