"""Tells an ssh client why it cannot come in. The Hub uses this too, for a workspace that is not running."""

from __future__ import annotations

import asyncio
import json
import struct
from typing import Any

from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import WebSocketHandler

# Below a server's own path.
SSH_PATH = "labpod/ssh"
READ_WITHIN_S = 5
NO_ANSWER = "The Hub's GPU service is not answering. Try again in a moment."
_DISCONNECT = 1
_SERVICE_NOT_AVAILABLE = 7


def refuse(socket: WebSocketHandler, why: str) -> None:
    """Sends the one packet whose text ssh prints before a login. An HTTP error's would never reach its user.

    https://www.rfc-editor.org/rfc/rfc4253, sections 6 and 11.1
    """
    text = why.encode()
    payload = struct.pack(f">BII{len(text)}sI", _DISCONNECT, _SERVICE_NOT_AVAILABLE, len(text), text, 0)
    padding = 4 + -(len(payload) + 9) % 8
    packet = struct.pack(">IB", 1 + len(payload) + padding, padding) + payload + bytes(padding)
    socket.write_message(b"SSH-2.0-labpod\r\n" + packet, binary=True)
    # A client that still writes when the line closes reports that, and not the text.
    asyncio.get_running_loop().call_later(READ_WITHIN_S, socket.close)


async def ask_service(url: str, ssh_token: str, own_token: str = "") -> tuple[int, dict[str, Any]]:
    """Returns the status and the JSON with which the service answers a login. A refusal has a `message`."""
    try:
        answer = await AsyncHTTPClient().fetch(
            url,
            method="POST",
            body=json.dumps({"token": ssh_token[:200]}),
            headers={"Authorization": f"token {own_token}"} if own_token else {},
            raise_error=False,
        )
        return answer.code, json.loads(answer.body)
    except Exception:  # Which errors Tornado raises depends on the client that the process has chosen.
        return 503, {"message": NO_ANSWER}


class SshRefusal(WebSocketHandler):
    """A websocket that gives every client the same reason."""

    def initialize(self, why: str = "") -> None:
        """Takes the reason."""
        self._why = why

    async def open(self, *names: str, **named: str) -> None:
        """Refuses the client."""
        refuse(self, await self.reason(*names))

    async def reason(self, *names: str) -> str:
        """Returns what the client is told."""
        return self._why

    def on_message(self, message: str | bytes) -> None:
        """Drops what the client sends meanwhile."""
