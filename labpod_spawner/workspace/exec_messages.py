"""The messages between `labpod exec` and the program that runs its command in a job. docs/api.md describes them.

A message's first byte is its kind. Each side confirms the data that it has passed on, and never sends more than a
window ahead. So nothing in between ever has to stop reading, and neither a Ctrl-C nor a job's end waits behind data.
"""

from __future__ import annotations

START, INPUT, RESIZE, INTERRUPT = b"s", b"i", b"w", b"c"
OUTPUT, ERRORS, EXIT = b"o", b"e", b"x"
CONFIRM = b"a"
# From the service, which shows that the caller is still there.
ALIVE = b"p"
ALIVE_EVERY_S = 5
MOST_DATA_BYTES = 32 * 1024
MOST_MESSAGE_BYTES = 256 * 1024
WINDOW_MESSAGES = 16
LENGTH_BYTES = 4


def with_length(message: bytes) -> bytes:
    """Returns a message as it goes through a pipe."""
    return len(message).to_bytes(LENGTH_BYTES, "big") + message
