"""Tells acting in an app behind jupyter-server-proxy from a tab that only polls.

Requests cannot, so each of the app's pages gets a script that reports keys, clicks and scrolling.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from tornado.httputil import HTTPHeaders, HTTPServerRequest
from tornado.web import OutputTransform, RequestHandler

from .signs import Signs

PROXY = "jupyter_server_proxy"
# Only the app's pages name it, so it needs no login of its own. That works in a frame and under any cookie rules.
INPUT_PATH = f"labpod/input/{secrets.token_urlsafe()}"
_SCRIPT = """\
(() => {
  const url = document.currentScript.src;
  let toldAt = -Infinity;
  function onInput(event) {
    if (!event.isTrusted || performance.now() - toldAt < 5000) return;
    toldAt = performance.now();
    fetch(url, { method: "POST", credentials: "omit" }).catch(() => {});
  }
  for (const name of ["keydown", "pointerdown", "wheel"]) {
    addEventListener(name, onInput, { capture: true, passive: true });
  }
})();
"""


def has_proxy(server: Any) -> bool:
    """Returns whether the server has jupyter-server-proxy turned on."""
    return bool(server.jpserver_extensions.get(PROXY))


def opens_a_page(request: HTTPServerRequest) -> bool:
    """Returns whether a browser asks in order to show the answer, and not for a script or to save it."""
    is_shown = request.headers.get("Sec-Fetch-Dest", "document") in ("document", "frame", "iframe")
    return request.method == "GET" and "text/html" in request.headers.get("Accept", "") and is_shown


def is_a_page(status: int, headers: Mapping[str, str]) -> bool:
    """Returns whether an answer is a whole page that we can read, and no download."""
    return (
        status != HTTPStatus.PARTIAL_CONTENT
        and headers.get("Content-Type", "").startswith("text/html")
        and headers.get("Content-Encoding", "identity") == "identity"
        and "attachment" not in headers.get("Content-Disposition", "")
    )


class InputScript(RequestHandler):
    """The script, and the route to which it reports."""

    def initialize(self, signs: Signs) -> None:
        """Takes the server's signs of use."""
        self._signs = signs

    def check_xsrf_cookie(self) -> None:
        """Does nothing, since no cookie counts here."""

    def get(self) -> None:
        """Answers with the script."""
        self.set_header("Content-Type", "text/javascript")
        self.finish(_SCRIPT)

    def post(self) -> None:
        """Notes that someone is there."""
        self._signs.note_use(time.time())
        self.set_status(204)


class ScriptAdder(OutputTransform):
    """Adds the script to a page that a browser opens through the proxy. Every other answer is left as it is."""

    def __init__(self, request: HTTPServerRequest, web_app: Any) -> None:
        self._tag = b""
        if not opens_a_page(request):
            return
        handler = web_app.find_handler(request).handler_class
        if any(each.__module__.startswith(PROXY) for each in handler.__mro__):
            self._tag = f'<script src="{web_app.settings["base_url"]}{INPUT_PATH}"></script>'.encode()
            # A page that is compressed, or that the browser has kept, could not get it.
            request.headers["Accept-Encoding"] = "identity"
            for name in ("If-None-Match", "If-Modified-Since"):
                request.headers.pop(name, None)

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        """Puts the script at the end of a whole page."""
        if self._tag and finishing and status_code == HTTPStatus.OK and is_a_page(status_code, headers):
            chunk += self._tag
            headers["Content-Length"] = str(len(chunk))
            headers["Cache-Control"] = "no-cache"
        return status_code, headers, chunk
