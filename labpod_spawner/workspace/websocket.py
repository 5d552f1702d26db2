"""The client's side of a websocket, for binary messages. The standard library has none.

https://www.rfc-editor.org/rfc/rfc6455#section-5.2
"""

from __future__ import annotations

import base64
import os
import socket
import struct

_CONTINUATION, _BINARY, _CLOSE, _PING, _PONG = 0, 2, 8, 9, 10
_LAST = _MASKED = 0x80


def upgrade_headers() -> dict[str, str]:
    """Returns the headers that ask for a websocket."""
    key = base64.b64encode(os.urandom(16)).decode()
    return {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": key,
    }


class WebSocket:
    """A connection that has been upgraded. Use it from one thread, since TLS allows no more."""

    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self._pieces = b""

    def send(self, data: bytes, opcode: int = _BINARY) -> None:
        """Sends one message."""
        count, mask = len(data), os.urandom(4)
        if count < 126:
            length = struct.pack("B", _MASKED | count)
        elif count < 2**16:
            length = struct.pack("!BH", _MASKED | 126, count)
        else:
            length = struct.pack("!BQ", _MASKED | 127, count)
        masked = int.from_bytes(data, "big") ^ int.from_bytes((mask * (count // 4 + 1))[:count], "big")
        self.line.sendall(bytes([_LAST | opcode]) + length + mask + masked.to_bytes(count, "big"))

    def receive(self) -> bytes:
        """Reads one frame, and returns the message that it completes, if any. Raises OSError at the line's end."""
        first, count = self._read(2)
        if count >= 126:
            count = int.from_bytes(self._read(2 if count == 126 else 8), "big")
        opcode, data = first & 0x0F, self._read(count)
        if opcode == _CLOSE:
            raise ConnectionError("it was closed")
        if opcode == _PING:
            self.send(data, _PONG)
        elif opcode in (_BINARY, _CONTINUATION):
            self._pieces += data
            if first & _LAST:
                message, self._pieces = self._pieces, b""
                return message
        return b""

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self.line.recv(count - len(data))):
                raise ConnectionError("it was closed")
            data += more
        return data
