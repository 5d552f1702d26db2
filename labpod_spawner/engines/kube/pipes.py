"""Runs a program in a live pod, with pipes to it. Each message of the apiserver's begins with its stream's number.

https://github.com/kubernetes/apimachinery/blob/master/pkg/util/remotecommand/constants.go
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from aiohttp import ClientError, WSMsgType, WSServerHandshakeError
from kubernetes_asyncio.client import CoreV1Api
from kubernetes_asyncio.stream import WsApiClient
from kubespawner.clients import load_config

from ...core.errors import Unavailable
from ...core.wording.reasons import because
from ...hub.service_settings import ClusterSettings
from ...scheduling.engine import Pipe
from .api import CALL_TIMEOUT_S, UNREACHABLE, not_answering

NO_RIGHT = "Kubernetes does not let the Hub into pods. Please ask your admin to give it pods/exec."
_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"


class _Channels(Pipe):
    def __init__(self, websocket: Any) -> None:
        self._websocket = websocket

    async def read(self) -> bytes:
        while (message := await self._websocket.receive()).type == WSMsgType.BINARY:
            stream, data = message.data[:1], bytes(message.data[1:])
            if stream == _STDERR:
                self.note_errors(data)
            elif stream == _STDOUT and data:
                return data
        return b""

    async def write(self, data: bytes) -> None:
        with suppress(OSError, ClientError):
            await self._websocket.send_bytes(_STDIN + data)


@asynccontextmanager
async def open_pipe(settings: ClusterSettings, pod: Any, command: Sequence[str]) -> AsyncIterator[Pipe]:
    """Yields the pipes of a new program in the pod's own container."""
    await asyncio.to_thread(load_config, **settings.connection)
    where = {key: pod["metadata"][key] for key in ("name", "namespace")}
    streams = {"stdin": True, "stdout": True, "stderr": True, "tty": False}
    async with AsyncExitStack() as stack:
        api: Any = CoreV1Api(await stack.enter_async_context(WsApiClient()))
        try:
            connecting = await api.connect_get_namespaced_pod_exec(
                **where, **streams, container="notebook", command=list(command), _preload_content=False
            )
            websocket = await asyncio.wait_for(stack.enter_async_context(connecting), 3 * CALL_TIMEOUT_S)
        except UNREACHABLE as error:
            if isinstance(error, WSServerHandshakeError) and error.status == 403:
                raise Unavailable(because("fault", text=NO_RIGHT), NO_RIGHT) from error
            raise not_answering(f"An exec failed: {str(error) or type(error).__name__}") from error
        yield _Channels(websocket)
