"""The first program in every workspace. It prepares the home and the way to the Hub, then becomes the server.

It runs on the image's own Python, 3.8 or newer, so it uses only the standard library.
"""

from __future__ import annotations

import glob
import os
import shutil
import signal
import site
import socket
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit

NO_COMMAND = 127
NO_DEVICE = "labpod: a granted GPU is not in the container."
NO_GUARD = "labpod: the guard did not load."


def keep_installs_in_home(home: str) -> None:
    """The container is thrown away at each stop, and only the home lasts."""
    os.environ["PATH"] = f"{home}/.local/bin:{os.environ.get('PATH', os.defpath)}"
    os.environ.setdefault("CONDA_ENVS_DIRS", f"{home}/.conda/envs")
    user_packages = site.getusersitepackages()
    # Python leaves a missing folder off its path, so a first install would need a kernel restart.
    with suppress(OSError):
        os.makedirs(user_packages, exist_ok=True)
    # This file binds only the image's own Python. PIP_USER would also break every venv in the home.
    # Where it cannot be written, neither can the packages be, and pip turns to the home by itself.
    with suppress(OSError), open(os.path.join(sys.prefix, "pip.conf"), "x") as config:
        if sys.prefix == sys.base_prefix:
            config.write("[install]\nuser = true\n")
        else:
            # A venv refuses --user and does not look there.
            config.write(f"[install]\nprefix = {site.getuserbase()}\n")
            with open(os.path.join(site.getsitepackages()[0], "labpod-home.pth"), "w") as path_file:
                path_file.write(f"import site; site.addsitedir({user_packages!r})\n")


def relay_hub(socket_path: str) -> None:
    """Offer the Hub's unix socket on loopback, which every version of JupyterHub can use."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    for name in ("JUPYTERHUB_API_URL", "JUPYTERHUB_ACTIVITY_URL"):
        if name in os.environ:
            os.environ[name] = f"http://{address}{urlsplit(os.environ[name]).path}"
    for name in ("no_proxy", "NO_PROXY"):
        if name in os.environ or "http_proxy" in os.environ:
            os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1"]))
    if os.fork():
        listener.close()
        return
    # The server may still need the Hub while it shuts down. The container's end takes this process along.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        with suppress(OSError, RuntimeError):
            threading.Thread(target=_relay, args=(listener.accept()[0], socket_path), daemon=True).start()


def _relay(client: socket.socket, socket_path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as hub, suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        hub.connect(socket_path)
        answers = threading.Thread(target=_copy, args=(hub, client), daemon=True)
        answers.start()
        _copy(client, hub)
        answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def require_guard(folder: str) -> None:
    """A loader that cannot use /etc/ld.so.preload, such as musl's, goes on without it."""
    with open("/proc/self/maps") as maps:
        if f"{folder}/" not in maps.read():
            sys.exit(NO_GUARD)


def require_cards(count: int) -> None:
    """Some versions of Podman drop a device that they cannot resolve, and say nothing."""
    # WSL has one node for all its cards.
    if len(glob.glob("/dev/nvidia[0-9]*")) < count and not os.path.exists("/dev/dxg"):
        sys.exit(NO_DEVICE)


def main(command: list[str]) -> None:
    # Looked up before the home joins the path: a broken install there must not stop the server.
    program = shutil.which(command[0])
    if program is None:
        print(f"labpod: {command[0]} is not in this image.", file=sys.stderr)
        sys.exit(NO_COMMAND)
    require_cards(int(os.environ.pop("LABPOD_CARDS", 0)))
    if umask := os.environ.pop("LABPOD_UMASK", None):
        os.umask(int(umask, 8))
    if guard_folder := os.environ.pop("LABPOD_GUARD", None):
        require_guard(guard_folder)
    keep_installs_in_home(os.environ["HOME"])
    extensions = os.path.join(os.path.dirname(__file__), "jupyter")
    os.environ["JUPYTER_PATH"] = ":".join(filter(None, [os.environ.get("JUPYTER_PATH"), extensions]))
    if socket_path := os.environ.pop("LABPOD_HUB_SOCKET", None):
        relay_hub(socket_path)
    os.execv(program, command)


if __name__ == "__main__":
    main(sys.argv[1:])
