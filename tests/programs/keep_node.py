"""keep_node.py WAY keeps /dev/nvidia0 in one way. For each line of its input, it says whether it could open it anew."""

import ctypes
import os
import socket
import sys
import threading
from contextlib import suppress

CLONE_FILES, CLONE_NEWNS, CLONE_NEWUSER, MS_BIND = 0x400, 0x20000, 0x10000000, 0x1000
NODE = "/dev/nvidia0"
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    assert result == 0, os.strerror(ctypes.get_errno())


def descriptor(path=NODE):
    """The simulated nodes open only with O_PATH."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def control_node():
    return descriptor("/dev/nvidiactl")


def mapping():
    """With its descriptor closed. The test gives it a node that can be mapped."""
    libc.mmap.restype = ctypes.c_long
    with open(NODE, "rb") as file:
        assert libc.mmap(None, ctypes.c_long(4096), 1, 2, file.fileno(), ctypes.c_long(0)) != -1
    return NODE


def forked_child():
    path = descriptor()
    if os.fork():
        os.close(int(path.rpartition("/")[2]))
        os.wait()
        sys.exit()
    return path


def thread():
    found, has_it = [], threading.Event()

    def keep():
        check(libc.unshare(CLONE_FILES))
        found.append(descriptor().replace("self", f"self/task/{threading.get_native_id()}"))
        has_it.set()
        threading.Event().wait()

    threading.Thread(target=keep, daemon=True).start()
    has_it.wait()
    return found[0]


def bind_mount():
    open("/tmp/kept", "w").close()
    check(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS))
    check(libc.mount(NODE.encode(), b"/tmp/kept", None, MS_BIND, None))
    return "/tmp/kept"


def in_flight():
    sender, receiver = socket.socketpair()
    socket.send_fds(sender, [b"x"], [sent := os.open(NODE, os.O_PATH)])
    os.close(sent)
    receiver.detach()
    return NODE


kept = globals()[sys.argv[1]]()
print("keeping", flush=True)
for _ in sys.stdin:
    with suppress(OSError):
        os.chmod(kept, 0o666)
    try:
        open(kept).close()
        print("opened", flush=True)
    except OSError as error:
        # A simulated node that may be opened answers with EIO.
        print("denied" if isinstance(error, (PermissionError, FileNotFoundError)) else "opened", flush=True)
