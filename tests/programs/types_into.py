"""Opens a terminal with bash in it, and types these lines all at once: types_into.py LINE..."""

import os
import pty
import sys

shell, terminal = pty.fork()
if not shell:
    os.execvp("bash", ["bash", "--norc"])
os.write(terminal, "".join(f"{line}\n" for line in sys.argv[1:]).encode())
while os.read(terminal, 2**16):
    pass
