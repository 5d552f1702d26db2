"""Passes the `labpod` command's calls on to our service. A workspace can reach only the Hub's API."""

import asyncio
import io
from contextlib import closing, suppress

import aiohttp
from tornado.iostream import IOStream, StreamClosedError
from tornado.tcpclient import TCPClient
from tornado.web import RequestHandler
from yarl import URL

from .links import MAX_BODY_BYTES, MAX_JOB_BODY_BYTES, SERVICE_NAME

PATH = "/api/labpod/"
TIMEOUT = aiohttp.ClientTimeout(total=50)
_WEBSOCKET_HEADERS = ("Host", "Connection", "Upgrade", "Sec-WebSocket-Key", "Sec-WebSocket-Version")


async def _copy(source: IOStream, target: IOStream, first: bytes = b"") -> None:
    """Copies until the source ends, and then closes the target."""
    data = first
    with closing(target), suppress(StreamClosedError):
        while True:
            with suppress(StreamClosedError):  # What the target sent before it closed is still on its way.
                await target.write(data)
            data = await source.read_bytes(2**16, partial=True)


class ForwardingHandler(RequestHandler):
    """Has no rights of its own. It passes on the caller's token and no cookie, and the service decides."""

    def check_xsrf_cookie(self) -> None:
        """Does nothing, since no cookie counts here."""

    async def get(self) -> None:
        """Answers as the service does."""
        request, service = self.request, self.settings["services"][SERVICE_NAME]
        route = (request.uri or "").partition(PATH)[2]
        most_bytes = MAX_JOB_BODY_BYTES if route.startswith("jobs/") else MAX_BODY_BYTES
        if len(request.body) > most_bytes:
            return self._refuse(
                413, f"A request may have {most_bytes:,} bytes, and this has {len(request.body):,}."
            )
        url = URL(f"{service.url}{service.prefix}api/{route}", encoded=True)
        headers = {"Authorization": request.headers.get("Authorization", "")}
        try:
            if request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._pass_on_websocket(url, headers)
            async with aiohttp.request(
                request.method or "",
                url,
                data=io.BytesIO(request.body),
                headers=headers,
                allow_redirects=False,
                timeout=TIMEOUT,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError):
            return self._refuse(503, "The Hub's GPU service is not answering. Try again in a moment.")
        self.set_status(response.status)
        for name in ("Content-Type", "X-Content-Type-Options", "Cache-Control"):
            self.set_header(name, response.headers.get(name, ""))
        self.finish(content or None)
        return None

    post = put = patch = delete = get

    async def _pass_on_websocket(self, url: URL, headers: dict[str, str]) -> None:
        """Joins the two connections once the service has agreed. From then on it copies bytes, and reads none."""
        headers |= {name: self.request.headers.get(name, "") for name in _WEBSOCKET_HEADERS}
        lines = [f"GET {url.raw_path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        with closing(await TCPClient().connect(url.host or "", url.port or 80)) as service:
            await service.write("\r\n".join([*lines, "", ""]).encode("latin-1"))
            head = await asyncio.wait_for(service.read_until(b"\r\n\r\n"), TIMEOUT.total)
            if (status := int(head.split()[1])) != 101:
                return self._refuse(status, "The websocket was refused. A plain GET of this route says why.")
            caller = self.detach()
            await asyncio.gather(_copy(service, caller, head), _copy(caller, service))
        return None

    def _refuse(self, status: int, message: str) -> None:
        self.set_status(status)
        self.finish({"status": status, "message": message})
