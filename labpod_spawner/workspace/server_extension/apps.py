"""Tells acting in an app behind jupyter-server-proxy from a tab that only polls.

Requests cannot, so each of the app's pages gets a script that reports keys, clicks and scrolling.
"""

from __future__ import annotations

import secrets
import time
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
        if "text/html" not in request.headers.get("Accept", "") or request.method != "GET":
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
        is_page = headers.get("Content-Type", "").startswith("text/html") and status_code == 200
        is_plain = headers.get("Content-Encoding", "identity") == "identity"
        if self._tag and finishing and is_page and is_plain and "Content-Disposition" not in headers:
            chunk += self._tag
            headers["Content-Length"] = str(len(chunk))
            headers["Cache-Control"] = "no-cache"
        return status_code, headers, chunk
