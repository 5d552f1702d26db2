"""Makes the page of an app that takes itself to be at / work below a prefix."""

from __future__ import annotations

import html
import re
from urllib.parse import unquote

from tornado.web import RequestHandler

# Below the server's own path.
SCRIPT_PATH = "labpod/below-prefix.js"
# It moves the addresses that a page's own scripts use, by the rule of `Prefix.moved`.
_SCRIPT = """\
(() => {
  const { prefix, server, hub } = document.currentScript.dataset;
  const plain = (path) => { try { return decodeURIComponent(path); } catch { return path; } };
  function moved(address) {
    let url;
    try { url = new URL(address, document.baseURI); } catch { return address; }
    const isMeant = [server, hub].some((each) => plain(url.pathname + "/").startsWith(each));
    if (url.host !== location.host || isMeant) return address;
    url.pathname = prefix + url.pathname;
    return url.href;
  }
  const withMoved = (values, at) => values.map((each, index) => (index === at ? moved(each) : each));

  const send = window.fetch;
  window.fetch = async (target, options) => {
    if (!(target instanceof Request)) return send(moved(target), options);
    if (moved(target.url) === target.url) return send(target, options);
    const { method, headers, credentials, signal } = (target = new Request(target, options));
    const body = ["GET", "HEAD"].includes(method) ? undefined : await target.blob();
    return send(moved(target.url), { method, headers, credentials, signal, body });
  };
  const open = XMLHttpRequest.prototype.open;
  XMLHttpRequest.prototype.open = function (...values) { return open.apply(this, withMoved(values, 1)); };
  for (const name of ["WebSocket", "EventSource"]) {
    window[name] = new Proxy(window[name], {
      construct: (kind, values, made) => Reflect.construct(kind, withMoved(values, 0), made),
    });
  }
  const inTag = (value) => (["/", location.origin].some((it) => String(value).startsWith(it)) ? moved(value) : value);
  const kinds = {
    src: [HTMLScriptElement, HTMLImageElement, HTMLIFrameElement, HTMLMediaElement, HTMLSourceElement],
    href: [HTMLAnchorElement, HTMLLinkElement],
    action: [HTMLFormElement],
  };
  const setAttribute = Element.prototype.setAttribute;
  Element.prototype.setAttribute = function (name, value) {
    return setAttribute.call(this, name, Object.keys(kinds).includes(name) ? inTag(value) : value);
  };
  for (const name of Object.keys(kinds)) {
    for (const { prototype } of kinds[name]) {
      const { set } = Object.getOwnPropertyDescriptor(prototype, name);
      Object.defineProperty(prototype, name, { set(value) { set.call(this, inTag(value)); } });
    }
  }
})();
"""
# A comment, or a tag with what it holds if that is no HTML. Each may be cut short, so no search goes over a page twice.
_MARKUP = re.compile(
    rb"<!--.*?(?:-->|\Z)|(<(script|style|textarea)\b[^>]*)(.*?(?:</\2|\Z))|(<[a-z][^>]*)", re.I | re.S
)
_ADDRESS = re.compile(rb"""(\s(?:src|href|action|poster)\s*=\s*["']?)(/[^\s"'>]*)""", re.I)
# What must stay ahead of our script: a doctype that is not first changes how the page is drawn.
_OPENING = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|<!--.*?-->|<\?xml[^>]*>|<!doctype[^>]*>|<html\b[^>]*>|<head\b[^>]*>)*",
    re.I | re.S,
)
_AS_IT_IS = ("utf-8", "surrogateescape")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


class Prefix:
    """The path at which the browser finds an app, and the paths beside it that an app can mean as they are."""

    def __init__(self, server_path: str, hub_path: str, port: str) -> None:
        self._path = f"{server_path}proxy/{port}"
        self._server_path = server_path
        self._meant = {"server": unquote(server_path), "hub": unquote(hub_path)}

    def moved(self, address: str) -> str:
        """Returns the address below the prefix, if it begins at / and the app did not allow for the prefix."""
        is_meant = unquote(f"{address}/").startswith(tuple(self._meant.values()))
        return self._path + address if re.match("/(?!/)", address) and not is_meant else address

    def page(self, page: bytes) -> bytes:
        """Returns a page with the addresses in its tags moved, and with the script that moves the others."""
        if page.startswith(_UTF_16):
            return page
        page = _MARKUP.sub(self._moved_tag, page)
        values = {"prefix": self._path, **self._meant}
        data = "".join(f' data-{name}="{html.escape(value)}"' for name, value in values.items())
        tag = f'<script src="{self._server_path}{SCRIPT_PATH}"{data}></script>'
        opening = _OPENING.match(page)
        at = opening.end() if opening else 0
        return page[:at] + tag.encode("ascii", "xmlcharrefreplace") + page[at:]

    def _moved_tag(self, found: re.Match[bytes]) -> bytes:
        if not (tag := found[1] or found[4]):
            return found[0]
        tag = _ADDRESS.sub(lambda it: it[1] + self.moved(it[2].decode(*_AS_IT_IS)).encode(*_AS_IT_IS), tag)
        return tag + (found[3] or b"")


class PrefixScript(RequestHandler):
    """The script. It is the same for everyone, so it needs no login."""

    def get(self) -> None:
        """Answers with it."""
        self.set_header("Content-Type", "text/javascript")
        self.finish(_SCRIPT)
