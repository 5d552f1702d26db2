"""How the `labpod` command calls the service, and prints what it answers."""

from __future__ import annotations

import argparse
import http.client
import json
import os
import re
import socket
import sys
import unicodedata
from contextlib import closing, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

TIMEOUT_S = 60
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)")


class Failure(Exception):
    """What the user is told. `status` is the HTTP status, or 0 if the Hub gave no answer."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def ask(method: str, path: str, body: object = None) -> bytes:
    """Calls a route of the service. A workspace reaches only the Hub, which passes the call on."""
    if not (token := os.environ.get("JUPYTERHUB_API_TOKEN")):
        raise Failure(
            "This works only in a workspace. A job, or a shell with no environment, has no Hub token."
        )
    url = urlsplit(os.environ["JUPYTERHUB_API_URL"])
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(url.netloc, timeout=TIMEOUT_S)) as connection:
            # Only a process that the launcher did not start has this variable.
            if socket_path := os.environ.get("LABPOD_HUB_SOCKET"):
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(TIMEOUT_S)
                connection.sock.connect(socket_path)
            content = None if body is None else json.dumps(body)
            connection.request(
                method, f"{url.path}/labpod/{path}", content, {"Authorization": f"token {token}"}
            )
            response = connection.getresponse()
            answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Failure(f"The Hub is not answering ({error}). Try again in a moment.", 0) from None
    if response.status >= 300:
        said = _as_object(answer).get("message")
        raise Failure(said if said and isinstance(said, str) else _in_words(response), response.status)
    return answer


def call(method: str, path: str, body: object = None) -> Any:
    """Calls a route that answers with a JSON object."""
    if model := _as_object(ask(method, path, body)):
        return model
    raise Failure("Something other than the Hub answered. Try again in a moment, or tell your admin.", 0)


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
    named = (parts[0], os.environ.get("JUPYTERHUB_USER", ""), *parts[1:])
    return "/".join(quote(part, safe="") for part in named if part)


def job_route(typed_id: str) -> str:
    """Returns a job's route. With an empty id it would be that of all jobs."""
    if not (typed_id.strip() and typed_id.strip().isprintable()):
        raise Failure(f"There is no job {typed_id!r}. Give an id that `labpod jobs` shows.")
    return route("jobs", typed_id)


def own_workspace(action: str = "workspaces") -> str:
    """Returns the route of this workspace, or of an action on it."""
    return route(action, os.environ.get("JUPYTERHUB_SERVER_NAME", ""))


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
