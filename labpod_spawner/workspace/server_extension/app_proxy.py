"""Carries requests to the app on a port, piece by piece. jupyter-server-proxy would hold each whole, up to 100 MB.

The login and the websockets are still that package's.
"""

from __future__ import annotations

import asyncio
import os
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from jupyter_server_proxy.handlers import LocalProxyHandler
from tornado.httpclient import HTTPClientError
from tornado.httputil import HTTPHeaders
from tornado.web import RequestHandler, stream_request_body
from yarl import URL

from .app_pages import Prefix
from .apps import is_a_page, opens_a_page
from .signs import Signs

# A body up to this size is kept, so that it can be sent a second time.
MAX_KEPT_BODY_BYTES = 2**20
# A larger page passes as it is.
MAX_PAGE_BYTES = 32 * 2**20
# One body of this size is a transfer, and so use. A tab that polls fetches less.
TRANSFER_BYTES = 32 * 2**20
MAX_HEADER_BYTES = 2**16
CONNECT_TIMEOUT_S = 30
# What apps answer to a Host or an Origin that they do not know.
_REFUSED = (400, 403, 421)
# https://www.rfc-editor.org/rfc/rfc9110#section-7.6.1. Tornado has answered an Expect already.
_FOR_ONE_HOP = (
    *("Connection", "Expect", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("Te", "Trailer", "Transfer-Encoding", "Upgrade"),
)
_NAME_THE_HUB = ("Forwarded", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Proto")
_NAME_THE_PREFIX = ("X-Forwarded-Context", "X-Forwarded-Prefix", "X-ProxyContextPath")
# The ports whose app has answered only as localhost, since its page was opened.
_wants_localhost: set[str] = set()


@stream_request_body
class AppProxy(LocalProxyHandler):  # type: ignore[misc]
    """The routes proxy/PORT/ and proxy/absolute/PORT/.

    Many apps answer only to a browser at localhost. One that refuses a request is asked again under that name.
    """

    def initialize(self, signs: Signs) -> None:
        """Takes the server's signs of use."""
        self._signs = signs
        self._pieces: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._relaying: asyncio.Task[None] | None = None
        self._as_localhost = False
        self._carried_bytes = 0

    def set_default_headers(self) -> None:
        """Says that a refusal ends the connection. The Hub's proxy would otherwise send another request on it."""
        super().set_default_headers()
        self.set_header("Connection", "close")

    async def prepare(self) -> None:
        """Checks the login, and then begins to pass the request on while its body is still arriving."""
        await super().prepare()
        if self.current_user:
            self.clear_header("Connection")
        self._port = self.path_args[0]
        self._prefix = Prefix(self.base_url, os.environ.get("JUPYTERHUB_BASE_URL", "/") + "hub/", self._port)
        if opens_a_page(self.request):
            _wants_localhost.discard(self._port)  # Another app may have the port by now.
        if self.current_user and self.request.headers.get("Upgrade", "").lower() != "websocket":
            self.request.connection.set_max_body_size(sys.maxsize)
            self._relaying = asyncio.create_task(self._relay())

    async def data_received(self, piece: bytes) -> None:
        """Takes a piece of the body. Tornado reads no more until the app has taken the one before."""
        if self._relaying and not self._relaying.done():
            self._note_carried(piece)
            await self._pieces.put(piece)

    async def proxy(self, port: str, path: str) -> None:
        """Ends the request's body, and waits until the answer has been passed on."""
        await self.data_received(b"")
        if self._relaying:
            with suppress(asyncio.CancelledError):
                await self._relaying

    def on_connection_close(self) -> None:
        """Hangs up on the app too."""
        super().on_connection_close()
        if self._relaying:
            RequestHandler.on_connection_close(self)
            self._relaying.cancel()

    async def open(self, port: str, path: str) -> None:
        """Opens a websocket to the app."""
        for way in (ways := self._ways()):
            self._as_localhost = way
            try:
                await super().open(port, path)
            except HTTPClientError as error:
                if error.code not in _REFUSED or way == ways[-1]:
                    raise
            else:
                return

    def proxy_request_headers(self) -> HTTPHeaders:
        """Returns the browser's headers, if need be as a browser at localhost would have sent them."""
        headers: HTTPHeaders = super().proxy_request_headers()
        if self._as_localhost:
            headers["Host"] = f"localhost:{self._port}"
            if "Origin" in headers:
                headers["Origin"] = f"http://localhost:{self._port}"
            for name in _NAME_THE_HUB:
                headers.pop(name, None)
        return headers

    def _ways(self) -> list[bool]:
        """Returns whether to ask as localhost, for each try. An app's check of another site's request must stand."""
        origin = self.request.headers.get("Origin")
        if origin is not None and urlsplit(origin).netloc.lower() != self.request.host.lower():
            return [False]
        return [True, False] if self._port in _wants_localhost else [False, True]

    async def _relay(self) -> None:
        has_begun = False
        try:
            async with aiohttp.ClientSession(
                auto_decompress=False,
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
                max_field_size=MAX_HEADER_BYTES,
            ) as client, await self._ask(client) as answer:
                start = await self._page_in(answer)
                has_begun = True
                await self._pass_on(answer, start)
        except (aiohttp.ClientError, OSError, ValueError, asyncio.TimeoutError) as error:
            if has_begun:
                # Any orderly end would make a part of a file look like all of it.
                self.request.connection.close()
                return
            self.set_status(502)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.finish(
                f"No web app answers on port {self._port} of this workspace. Is it running?\n\n{error}\n"
            )
        finally:
            # An app may answer before it has read the body, whose next piece then waits for this.
            with suppress(asyncio.QueueEmpty):
                self._pieces.get_nowait()

    async def _ask(self, client: aiohttp.ClientSession) -> aiohttp.ClientResponse:
        request, prefix = self.request, f"{self.base_url}proxy/{self._port}"
        # As the browser wrote it, so that %2F stays apart from a slash.
        path = request.uri if self.absolute_url else re.sub("^/?", "/", request.uri[len(prefix) :])
        size = int(request.headers.get("Content-Length", 0))
        body: Any = self._body()
        ways = self._ways()
        if size > MAX_KEPT_BODY_BYTES or "Transfer-Encoding" in request.headers:
            ways = ways[:1]
        else:
            body = b"".join([piece async for piece in body]) or None
        for way in ways:
            self._as_localhost = way
            headers = [each for each in self.proxy_request_headers().get_all() if each[0] not in _FOR_ONE_HOP]
            headers += [(name, prefix) for name in _NAME_THE_PREFIX if not self.absolute_url]
            url = URL(f"http://localhost:{self._port}{path}", encoded=True)
            answer = await client.request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            )
            if answer.status not in _REFUSED:
                if self._as_localhost:
                    _wants_localhost.add(self._port)
                break
        return answer

    async def _body(self) -> AsyncIterator[bytes]:
        while piece := await self._pieces.get():
            yield piece

    async def _page_in(self, answer: aiohttp.ClientResponse) -> bytes:
        """Reads an answer that is a page, as far as a page may go. Of any other it reads nothing."""
        page = bytearray()
        if opens_a_page(self.request) and is_a_page(answer.status, answer.headers):
            while len(page) <= MAX_PAGE_BYTES and (piece := await answer.content.readany()):
                page += piece
        return bytes(page)

    async def _pass_on(self, answer: aiohttp.ClientResponse, start: bytes) -> None:
        self._note_carried(start)
        self.set_status(answer.status, answer.reason or None)
        # Jupyter's own headers, such as its content security policy, are not the app's.
        self._headers = HTTPHeaders()
        for raw in answer.raw_headers:
            name, value = (each.decode("latin-1") for each in raw)
            if name.title() not in _FOR_ONE_HOP:
                self.add_header(name, self._location(value) if name.title() == "Location" else value)
        if 0 < len(start) <= MAX_PAGE_BYTES:
            self.clear_header("Content-Length")
            self.finish(start if self.absolute_url else self._prefix.page(start))
            return
        self.write(start)
        # The package's own `flush` does not return what to wait for.
        await RequestHandler.flush(self)
        async for piece in answer.content.iter_any():
            self._note_carried(piece)
            self.write(piece)
            await RequestHandler.flush(self)
        self.finish()

    def _location(self, address: str) -> str:
        """Returns where the browser must go for a redirect within the app."""
        hosts = "|".join(map(re.escape, [f"localhost:{self._port}", f"127.0.0.1:{self._port}"]))
        address = re.sub(rf"^https?://(?:{hosts}|{re.escape(self.request.host)})(?:/(?!/)|$)", "/", address)
        return address if self.absolute_url else self._prefix.moved(address)

    def _note_carried(self, piece: bytes) -> None:
        # As jupyter-server-proxy does, for Jupyter's own idea of activity.
        self.settings["labpod_apps_last_activity"] = datetime.now(timezone.utc)
        self._carried_bytes += len(piece)
        if self._carried_bytes >= TRANSFER_BYTES:
            self._signs.note_use(time.time())
