"""Keeps a copy of every node and GPU pod, on a thread of its own. No page or start asks the apiserver for them."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from kubernetes_asyncio.client import ApiClient, CoreV1Api
from kubespawner.clients import load_config

from ...core.errors import StartFailed
from ...hub.service_settings import ClusterSettings
from .objects import Node, Pod, read_node, read_pod

FIRST_LIST_WITHIN_S = 10
RETRY_AFTER_S = 1
WATCH_FOR_S = 120
# Parsing one page holds the interpreter's lock, and so the Hub's event loop, for some milliseconds.
PAGE_SIZE = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class State:
    """Pods are by NAMESPACE/NAME."""

    nodes: Mapping[str, Node]
    pods: Mapping[str, Pod]


class _Refused(Exception):
    pass


class _Expired(Exception):
    """The apiserver no longer has the changes since our last one."""


class Watch:
    """While the apiserver is down it keeps what it last saw."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._connection = settings.connection
        self._read_node = partial(
            read_node, selector=settings.node_selector, tolerations=settings.tolerations
        )
        self._changed = threading.Condition()
        self._known: dict[str, dict[str, Any]] = {}
        self._state: State | None = None
        self._thread: threading.Thread | None = None
        self.problems: dict[str, str] = {}

    def state(self) -> State:
        """The same object for as long as nothing that matters changes."""
        with self._changed:
            if self._thread is None:
                self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)
                self._thread.start()
            if not self._changed.wait_for(
                lambda: len(self._known) == 2 or self.problems, FIRST_LIST_WITHIN_S
            ) or (len(self._known) < 2):
                detail = (
                    " ".join(self.problems.values()) or "The apiserver has not listed its nodes and pods yet."
                )
                raise StartFailed("Kubernetes is not answering. Please tell your admin.", detail)
            self._state = self._state or State(dict(self._known["nodes"]), dict(self._known["pods"]))
            return self._state

    async def _run(self) -> None:
        await asyncio.gather(
            self._follow("nodes", lambda api: api.list_node, self._read_node),
            self._follow("pods", lambda api: api.list_pod_for_all_namespaces, read_pod),
        )

    async def _follow(self, kind: str, method_of: Callable[[Any], Any], read: Callable[[Any], Any]) -> None:
        while True:
            try:
                load_config(**self._connection)
                async with ApiClient() as client:
                    method = partial(method_of(CoreV1Api(client)), _preload_content=False)
                    version = await self._list(kind, method, read)
                    self.problems = {key: said for key, said in self.problems.items() if key != kind}
                    while True:
                        version = await self._watch(kind, method, read, version)
            except _Expired:
                pass
            except Exception as error:
                fix = " Apply examples/kubernetes/rbac.yaml." if isinstance(error, _Refused) else ""
                problem = f"Cannot watch the cluster's {kind}: {str(error) or type(error).__name__}.{fix}"
                if self.problems.get(kind) != problem:
                    log.error("%s", problem)
                with self._changed:
                    self.problems = {**self.problems, kind: problem}
                    self._changed.notify_all()
            await asyncio.sleep(RETRY_AFTER_S)

    async def _list(self, kind: str, method: Any, read: Callable[[Any], Any]) -> str:
        found: dict[str, Any] = {}
        more = ""
        while True:
            async with await method(limit=PAGE_SIZE, _continue=more, _request_timeout=30) as response:
                page = await _checked(response).json()
            found |= {_key(raw): value for raw in page["items"] if (value := read(raw))}
            if not (more := page["metadata"].get("continue")):
                break
        with self._changed:
            self._known[kind], self._state = found, None
            self._changed.notify_all()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, kind: str, method: Any, read: Callable[[Any], Any], version: str) -> str:
        options = {"watch": True, "allow_watch_bookmarks": True, "timeout_seconds": WATCH_FOR_S}
        async with await method(
            resource_version=version, _request_timeout=WATCH_FOR_S + 10, **options
        ) as response:
            rest = b""
            async for chunk in _checked(response).content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise _Expired
                    raw = event["object"]
                    version = raw["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._note(kind, _key(raw), None if event["type"] == "DELETED" else read(raw))
        return version

    def _note(self, kind: str, key: str, value: object) -> None:
        with self._changed:
            known = self._known[kind]
            if known.get(key) != value:
                known.pop(key) if value is None else known.update({key: value})
                self._state = None


def _key(raw: Any) -> str:
    return "/".join(filter(None, [raw["metadata"].get("namespace"), raw["metadata"]["name"]]))


def _checked(response: Any) -> Any:
    if response.status == 410:
        raise _Expired
    if response.status != 200:
        raise (_Refused if response.status in (401, 403) else OSError)(
            f"the apiserver answered {response.status}"
        )
    return response
