"""How the `labpod` command calls the service, and prints what it answers."""

from __future__ import annotations

import argparse
import http.client
import json
import os
import re
import socket
import ssl
import sys
import unicodedata
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from typing import Any, Callable, Iterator, NamedTuple
from urllib.parse import quote, urlsplit

TIMEOUT_S = 60
# Below the Hub's API.
SERVICE = "labpod/"
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)")


class Failure(Exception):
    """What the user is told. `status` is the HTTP status, or 0 if the Hub gave no answer. `answer` is its JSON."""

    def __init__(self, message: str, status: int = 400, answer: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.answer = answer or {}


class Unsafe(Failure):
    """Nothing was sent, since someone other than the Hub could have read it."""


class Login(NamedTuple):
    """How to reach the Hub, and as whom. A `certificate`, in PEM, is trusted in place of the system's."""

    api_url: str
    token: str
    user: str
    server: str = ""
    certificate: str | None = None

    @property
    def url(self) -> str:
        """The hub's own address, with no slash at the end."""
        return self.api_url[: -len("/hub/api")]


_laptops_login: Callable[[], Login] | None = None


def use_laptops_login(read: Callable[[], Login]) -> None:
    """Makes every call go by this login, and not by a workspace's variables."""
    global _laptops_login
    _laptops_login = read


def on_a_laptop() -> bool:
    """Tells whether the command runs outside the hub, where neither the home nor the image is at hand."""
    return _laptops_login is not None


def own_login() -> Login:
    """Returns the laptop's login, or the workspace's."""
    if _laptops_login:
        return _laptops_login()
    if not (token := os.environ.get("JUPYTERHUB_API_TOKEN")):
        raise Failure(
            "This works only in a workspace. A job, or a shell with no environment, has no Hub token."
        )
    user, server = (os.environ.get(f"JUPYTERHUB_{name}", "") for name in ("USER", "SERVER_NAME"))
    return Login(os.environ["JUPYTERHUB_API_URL"], token, user, server)


def is_loopback(host: str) -> bool:
    """Tells whether a host is certainly this computer."""
    return bool(re.fullmatch(r"localhost|::1|127(\.\d{1,3}){3}", host))


def _connect(login: Login) -> http.client.HTTPConnection:
    url = urlsplit(login.api_url)
    if url.scheme == "https":
        trust = ssl.create_default_context(cadata=login.certificate)
        return http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT_S, context=trust)
    if on_a_laptop() and not is_loopback(url.hostname or ""):
        raise Unsafe(
            f"Over plain HTTP, anyone on the way to {url.hostname} could read your token. Use https://, or if "
            "the hub has none, an ssh tunnel to localhost."
        )
    connection = http.client.HTTPConnection(url.netloc, timeout=TIMEOUT_S)
    # Only a process that the launcher did not start has this variable.
    if not on_a_laptop() and (socket_path := os.environ.get("LABPOD_HUB_SOCKET")):
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(TIMEOUT_S)
        connection.sock.connect(socket_path)
    return connection


@contextmanager
def requested(
    login: Login, method: str, path: str, body: object = None, **headers: str
) -> Iterator[tuple[http.client.HTTPConnection, http.client.HTTPResponse, bytes]]:
    """Calls a route of the Hub's API, and yields the open connection with its answer. It follows no redirect."""
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(closing(_connect(login)))
            content = None if body is None else json.dumps(body)
            headers.update({"Authorization": f"token {login.token}"} if login.token else {})
            connection.request(method, f"{urlsplit(login.api_url).path}/{path}", content, headers)
            response = connection.getresponse()
            answer = response.read()
        except ssl.SSLCertVerificationError as error:
            raise Unsafe(
                f"The hub's certificate is not accepted: {error.verify_message.rstrip('.')}. If the hub has one "
                "of its own, get its file from your admin, and run: labpod login URL --certificate hub.crt"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise Failure(f"The Hub is not answering ({error}). Try again in a moment.", 0) from error
        yield connection, response, answer


def ask_hub(method: str, path: str, body: object = None, login: Login | None = None) -> bytes:
    """Calls a route of the Hub's API."""
    with requested(login or own_login(), method, path, body) as (_, response, answer):
        if response.status < 300:
            return answer
    said = _as_object(answer).get("message")
    said = said if said and isinstance(said, str) else _in_words(response)
    if response.status == 403 and on_a_laptop() and not login and not _is_known(own_login()):
        said = f"Your login has expired or was revoked. Run: labpod login {own_login().url}"
    raise Failure(said, response.status, _as_object(answer))


def _is_known(login: Login) -> bool:
    with requested(login, "GET", "user") as (_, response, _):
        return response.status != 403


def call_hub(method: str, path: str, body: object = None, login: Login | None = None) -> Any:
    """Calls a route of the Hub's API that answers with a JSON object."""
    if model := _as_object(ask_hub(method, path, body, login)):
        return model
    raise Failure("Something other than the Hub answered. Try again in a moment, or tell your admin.", 0)


def ask(method: str, path: str, body: object = None) -> bytes:
    """Calls a route of the service. A workspace reaches only the Hub, which passes the call on."""
    return ask_hub(method, SERVICE + path, body)


def call(method: str, path: str, body: object = None) -> Any:
    """Calls a route of the service that answers with a JSON object."""
    return call_hub(method, SERVICE + path, body)


def _as_object(answer: bytes) -> dict[str, Any]:
    """Returns a JSON object, or an empty one for anything else. A proxy may answer with a page of its own."""
    with suppress(ValueError):
        if isinstance(model := json.loads(answer), dict):
            return model
    return {}


def _in_words(response: http.client.HTTPResponse) -> str:
    status = f"HTTP {response.status} {response.reason}".rstrip()
    if response.status >= 500:
        return f"The Hub is not answering ({status}). Try again in a moment."
    return f"The Hub, or a proxy before it, refused the request ({status}). Please tell your admin."


def route(*parts: str) -> str:
    """Returns the path of one of the user's own things, such as route("jobs", "12")."""
    named = (parts[0], own_login().user, *parts[1:])
    return "/".join(quote(part, safe="") for part in named if part)


def job_route(typed_id: str) -> str:
    """Returns a job's route. With an empty id it would be that of all jobs."""
    if not (typed_id.strip() and typed_id.strip().isprintable()):
        raise Failure(f"There is no job {typed_id!r}. Give an id that `labpod jobs` shows.")
    return route("jobs", typed_id)


def own_workspace(action: str = "workspaces") -> str:
    """Returns the route of this workspace, or of an action on it."""
    return route(action, own_login().server)


def printable(text: str) -> str:
    """Returns text with nothing in it that a terminal would act on, but for new lines and tabs."""
    plain = _ESCAPE_SEQUENCE.sub("", re.sub(r"\r\n?", "\n", text))
    return "".join(it for it in plain if it in "\n\t" or unicodedata.category(it) not in ("Cc", "Cf", "Cs"))


def show(options: argparse.Namespace, model: object, text: str) -> None:
    """Prints an answer, as JSON or in words."""
    print(json.dumps(model, indent=2) if options.json else printable(text), flush=True)


def tell(text: str) -> None:
    """Prints what is not the answer, on stderr."""
    print(printable(text), file=sys.stderr, flush=True)


def in_local_time(*parts: Any) -> str:
    """Joins the parts of a message. One that is {"time": ISO 8601} is written as people do, in this zone."""
    return "".join(
        it if isinstance(it, str) else f"{datetime.fromisoformat(it['time']).astimezone():%a %d %b %H:%M %Z}"
        for it in parts
    )


def describe_job(job: Any) -> str:
    """Returns one line on where a job stands."""
    return in_local_time(*job["summary_parts"])


def require_unit(name: str, length: str | None) -> None:
    """Refuses a time that is only a number. Slurm would read minutes, and the service seconds."""
    typed = unicodedata.normalize("NFKC", length or "").strip()
    if re.search(r"\d", typed) and not re.search(r"[^\W\d_]|\d[-:]\d", typed):
        raise Failure(f"Give {name} a unit, such as {typed}min or {typed}h.")
