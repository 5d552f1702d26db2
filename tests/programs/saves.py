"""A job that takes some seconds to write its checkpoint when it gets SIGTERM: saves.py NAME SECONDS."""

import os
import signal
import sys
import time

name, seconds = sys.argv[1:]


def save(*_):
    time.sleep(float(seconds))
    print("saving", flush=True)
    open(f"{name}.saved", "w").close()
    os._exit(0)


signal.signal(signal.SIGTERM, save)
open(f"{name}.running", "w").close()
time.sleep(1000)
