"""Passes the `labpod` command's calls on to our service. A workspace can reach only the Hub's API."""

import asyncio
import io

import aiohttp
from tornado.web import RequestHandler
from yarl import URL

from .links import MAX_BODY_BYTES, MAX_JOB_BODY_BYTES, SERVICE_NAME

PATH = "/api/labpod/"
TIMEOUT = aiohttp.ClientTimeout(total=50)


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
            async with aiohttp.request(
                request.method or "",
                url,
                data=io.BytesIO(request.body),
                headers=headers,
                allow_redirects=False,
                timeout=TIMEOUT,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, asyncio.TimeoutError):
            return self._refuse(503, "The Hub's GPU service is not answering. Try again in a moment.")
        self.set_status(response.status)
        for name in ("Content-Type", "X-Content-Type-Options", "Cache-Control"):
            self.set_header(name, response.headers.get(name, ""))
        self.finish(content or None)
        return None

    post = patch = delete = get

    def _refuse(self, status: int, message: str) -> None:
        self.set_status(status)
        self.finish({"status": status, "message": message})
