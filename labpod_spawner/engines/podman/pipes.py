"""Runs a program in a live container, with pipes to it. podman-py blocks, and cannot write to one.

https://docs.podman.io/en/v4.3/_static/api.html#tag/exec
"""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import unquote, urlsplit

from ...scheduling.engine import Pipe
from .client import CALL_TIMEOUT_S, Podman, PodmanDown, PodmanRefused

# More than a window of messages. While its output is unread, conmon does not reap the program, and the container
# cannot end.
BUFFER_BYTES = 2**20
_STDOUT = 1


class _Attached(Pipe):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self) -> bytes:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                header = await self._reader.readexactly(8)
                data = await self._reader.readexactly(int.from_bytes(header[4:], "big"))
                if header[0] != _STDOUT:
                    self.note_errors(data)
                elif data:
                    return data
        return b""

    async def write(self, data: bytes) -> None:
        with suppress(OSError):
            if not self._writer.is_closing():
                self._writer.write(data)
                await self._writer.drain()


@asynccontextmanager
async def open_pipe(podman: Podman, container_id: str, command: Sequence[str]) -> AsyncIterator[Pipe]:
    """Yields the pipes of a new program in the container."""
    exec_id, body = await asyncio.to_thread(podman.create_exec, container_id, command), json.dumps({})
    path = unquote(urlsplit(podman.url).path)
    try:
        reader, writer = await asyncio.open_unix_connection(path, limit=BUFFER_BYTES)
    except OSError as error:
        raise PodmanDown(podman.url) from error
    with closing(writer):
        writer.write(
            f"POST /v4.0.0/libpod/exec/{exec_id}/start HTTP/1.1\r\nHost: podman\r\n"
            "Connection: Upgrade\r\nUpgrade: tcp\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        try:
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CALL_TIMEOUT_S)
        except (OSError, asyncio.IncompleteReadError, asyncio.TimeoutError) as error:
            raise PodmanDown(podman.url) from error
        if head.split()[1] not in (b"101", b"200"):
            raise PodmanRefused(f"An exec's start got {head.splitlines()[0].decode()}.")
        yield _Attached(reader, writer)
