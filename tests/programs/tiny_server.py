"""Stands in for JupyterLab where a test is about the container around it. The user's name says how it behaves."""

import os
import signal
import socket
import sys
import time

user = os.environ["JUPYTERHUB_USER"]
if user.startswith("crash"):
    sys.exit(f"No module named 'broken'. The token was {os.environ['JUPYTERHUB_API_TOKEN']}")


def leave(*_):
    open("got-sigterm", "w").close()
    sys.exit()


def miss_one(*_):
    signal.signal(signal.SIGTERM, leave)


signal.signal(signal.SIGTERM, miss_one if user.startswith("tiny-stubborn") else leave)
time.sleep(1000 if user.startswith("mute") else 1 if user.startswith("slow") else 0)
listener = socket.create_server(("", 8888))
while True:
    with listener.accept()[0] as client:
        try:
            words = client.recv(65536).decode().split()
            action, _, name = words[1].rpartition("/")[2].partition("=")
            if action == "eat":
                eaten = [b"x" * 2**24 for _ in range(10**4)]
            if action == "flood":
                print(("x" * 1000 + "\n") * 40000, flush=True)
            if action == "write":
                open(name.replace("+", "/"), "w").close()
            body = " ".join(sorted(os.listdir())).encode()
            if "limited" in user and action.startswith(("kernels", "terminals")):
                body = b"[]"
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            if user.startswith("brief"):
                os._exit(1)
            if action == "quit":
                os._exit(0)
        except (OSError, IndexError):
            continue
