"""holds_ram.py WORKERS MB: each forked worker takes that much RAM at once. It answers each line with how many live."""

import os
import signal
import sys

workers, size_mb = map(int, sys.argv[1:])
done, tell_done = os.pipe()
for _ in range(workers):
    if not os.fork():
        held = b"x" * size_mb * 2**20
        os.close(tell_done)
        signal.pause()
os.close(tell_done)
os.read(done, 1)
print("held", flush=True)
for _ in sys.stdin:
    while workers and os.waitpid(-1, os.WNOHANG)[0]:
        workers -= 1
    print(workers, flush=True)
