"""Chooses ports for programs that listen only some seconds later."""

import random
import socket
from contextlib import suppress

# Linux gives out ports from 32768 up by itself, so any connection could take one of those meanwhile.
# Kubernetes keeps those from 30000, and its own programs listen below these.
_CHOICES = range(20000, 30000)
_untried = iter(random.SystemRandom().sample(_CHOICES, len(_CHOICES)))


def free_port(*taken: int) -> int:
    """Returns a port on which nothing listens, which this process has not chosen before, and is not `taken`."""
    for port in (each for each in _untried if each not in taken):
        with suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            return port
    raise OSError(f"No port from {_CHOICES.start} to {_CHOICES.stop} is free.")
