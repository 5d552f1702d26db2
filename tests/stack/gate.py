"""Sits between the Hub and the real Podman socket, so that a test can stop a start or a stop at one step."""

import json
import re
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field


@dataclass
class Hold:
    request: bytes
    after: bool
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        self.reached.set()
        self.released.wait()


def _error(message):
    body = json.dumps({"cause": "refused", "message": message, "response": 500}).encode()
    return b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Gate:
    """`refusals` are pairs of a request and an error that Podman cannot be made to give at will, or None to hang up."""

    def __init__(self, path, podman_url):
        self.url, self._target = f"unix://{path}", podman_url.removeprefix("unix://")
        self.is_open = True
        self.requests = []
        self._hold = None
        self.refusals = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def holding(self, when, request):
        """Holds the next such request "before" Podman gets it, or its answer "after" Podman has done it."""
        self._hold = hold = Hold(request.encode(), when == "after")
        try:
            yield hold.reached
        finally:
            self._hold = None
            hold.released.set()

    def _accept(self):
        while True:
            threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        pending = []
        with client, socket.socket(socket.AF_UNIX) as podman, suppress(OSError):
            podman.connect(self._target)
            threading.Thread(target=self._answer, args=[podman, client, pending], daemon=True).start()
            while (data := client.recv(65536)) and self.is_open:
                if line := re.match(rb"(GET|POST|DELETE) \S+", data):
                    self.requests.append(line[0].decode())
                if (hold := self._hold) and re.match(hold.request, data):
                    self._hold = None
                    pending.append(hold) if hold.after else hold.wait()
                if self.refusals and re.match(self.refusals[0][0].encode(), data):
                    if (message := self.refusals.pop(0)[1]) is None:
                        break
                    client.sendall(_error(message))
                else:
                    podman.sendall(data)
            podman.shutdown(socket.SHUT_RDWR)

    def _answer(self, podman, client, pending):
        with suppress(OSError):
            while data := podman.recv(65536):
                if pending:
                    pending.pop().wait()
                client.sendall(data)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
