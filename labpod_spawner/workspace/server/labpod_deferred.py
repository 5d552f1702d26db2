"""Puts off the server's slowest imports until their first use, which in most servers never comes.

Only the modules in `_DEFERRED` are given a stand-in. Anyone else who imports the same package gets the real one.
"""

from __future__ import annotations

import builtins
import gc
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import LazyLoader, find_spec
from types import ModuleType
from typing import Any

# JupyterHub's server imports the Hub's own database models, with Alembic, and uses none of them.
HUB_MODELS = "jupyterhub.orm"
# More than a boot makes. Nearly all of those live on, so to look for garbage among them is wasted.
FIRST_COLLECTION_AFTER_OBJECTS = 400_000


class _StandIn:
    """Has the names that it is given. For any other, it makes the real thing and asks that."""

    def __init__(self, make: Callable[[], object], /, **names: object) -> None:
        self._real = lru_cache(maxsize=None)(make)
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)


def _is_valid_syntax(*arguments: Any, **keywords: Any) -> Any:
    try:
        from rfc3987_syntax import is_valid_syntax  # type: ignore[import-not-found,import-untyped,unused-ignore]
    except ImportError:  # jsonschema would have left these formats unchecked.
        return True
    return is_valid_syntax(*arguments, **keywords)


def _client(package: str, **settings: Any) -> _StandIn:
    return _StandIn(lambda: import_module(package).AsyncClient(**settings))


# By the importer: what it imports, as it writes that, with the names that it can have without the import.
_DEFERRED: dict[str, dict[str, dict[str, object]]] = {
    # It compiles dozens of grammars, for the formats iri and iri-reference. No Jupyter schema has those.
    # https://github.com/python-jsonschema/jsonschema/blob/v4.26.0/jsonschema/_format.py
    "jsonschema._format": {"rfc3987_syntax": {"is_valid_syntax": _is_valid_syntax}},
    # These two classes are only looked for, and only the Hub's own process has such a handler or error.
    # https://github.com/jupyterhub/jupyterhub/blob/6.1.1/jupyterhub/log.py, and `catch_db_error` in utils.py
    "jupyterhub.log": {"handlers.pages": {"HealthCheckHandler": type("HealthCheckHandler", (), {})}},
    "jupyterhub.utils": {"sqlalchemy.exc": {"SQLAlchemyError": type("SQLAlchemyError", (Exception,), {})}},
    "jupyterhub.scopes": {"sqlalchemy": {}},
    "jupyterhub.roles": {"sqlalchemy": {"func": _StandIn(lambda: import_module("sqlalchemy").func)}},
    # The extension manager's clients are used only once someone searches for an extension.
    # https://github.com/jupyterlab/jupyterlab/blob/v4.7.0/jupyterlab/extensions/pypi.py
    "jupyterlab.extensions.pypi": {it: {"AsyncClient": partial(_client, it)} for it in ("httpx", "httpx2")},
    "jupyterlab_server.listings_handler": {"requests": {}},
}


class _Loader(SourceFileLoader):
    """Runs one of the importers, with an `__import__` of its own meanwhile."""

    def exec_module(self, module: ModuleType) -> None:
        own = vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        super().exec_module(module)
        own["__import__"] = builtins.__import__

    def _import(self, name: str, outer: Any, inner: Any, wanted: Any, level: int) -> object:
        real = partial(builtins.__import__, name, outer, inner, wanted, level)
        names = _DEFERRED[self.name].get(name)
        # What is not installed must fail as usual.
        if names is None or not (level or find_spec(name.partition(".")[0])):
            return real()
        return _StandIn(real, **names)


class _Finder:
    """Gives the importers their loader, and loads the Hub's models at their first use."""

    def find_spec(self, name: str, path: Any = None, *_: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _DEFERRED or name == HUB_MODELS else None
        if not (spec and isinstance(spec.loader, SourceFileLoader)):
            return None
        spec.loader = LazyLoader(spec.loader) if name == HUB_MODELS else _Loader(name, spec.loader.path)
        return spec


def _put_off_the_first_collection() -> None:
    usual = gc.get_threshold()

    def restore(*_: Any) -> None:
        if gc.get_threshold()[0] == FIRST_COLLECTION_AFTER_OBJECTS:
            gc.set_threshold(*usual)
        gc.callbacks.remove(restore)

    gc.set_threshold(FIRST_COLLECTION_AFTER_OBJECTS)
    gc.callbacks.append(restore)


def install() -> None:
    """Defers the imports, in this process alone."""
    sys.meta_path.insert(0, _Finder())
    _put_off_the_first_collection()
