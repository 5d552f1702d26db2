"""Needs what a trainer needs in order to save at SIGTERM, and starts in no time: keeps_a_worker.py [NAME].

It makes NAME.running. It writes NAME.saved only if its worker still answers, and all that it prints is taken.
That file has the number of signals that it got.
"""

import os
import signal
import socket
import sys
import time


def main(name="model"):
    ours, workers = socket.socketpair()
    if not os.fork():
        ours.close()
        while question := workers.recv(1):
            workers.send(question)
        os._exit(0)
    workers.close()
    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    open(f"{name}.running", "w").close()
    while not signals:
        time.sleep(0.05)
    time.sleep(0.3)
    # More than a pipe or a terminal holds.
    print(("x" * 99 + "\n") * 1000, end="", flush=True)
    ours.send(b"?")
    assert ours.recv(1)
    with open(f"{name}.saved", "w") as file:
        file.write(str(len(signals)))
    print("the last line", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
