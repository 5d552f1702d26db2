"""Puts off the server's slowest imports until their first use, which in most servers never comes.

jsonschema imports rfc3987_syntax to check the formats iri and iri-reference, which no Jupyter schema has. That import
compiles dozens of grammars, and is about half of a server's boot. Anyone else who imports it gets the real module.
https://github.com/python-jsonschema/jsonschema/blob/v4.26.0/jsonschema/_format.py

JupyterHub's server imports the Hub's own database models and pages, with Alembic, and uses none of them.
https://github.com/jupyterhub/jupyterhub/blob/6.1.1/jupyterhub/log.py
"""

from __future__ import annotations

import gc
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader, find_spec
from types import ModuleType
from typing import Any

SLOW = "rfc3987_syntax"
IMPORTER = "jsonschema._format"
HUB_MODELS = "jupyterhub.orm"
HUB_LOG = "jupyterhub.log"
HUB_PAGES = "jupyterhub.handlers.pages"
# More than a boot makes. Nearly all of those live on, so to look for garbage among them is wasted.
FIRST_COLLECTION_AFTER_OBJECTS = 400_000


def _is_valid_syntax(*arguments: Any, **keywords: Any) -> Any:
    try:
        from rfc3987_syntax import is_valid_syntax  # type: ignore[import-not-found,import-untyped,unused-ignore]
    except ImportError:  # jsonschema would have left these formats unchecked.
        return True
    return is_valid_syntax(*arguments, **keywords)


class _StandIn(ModuleType):
    """Is the module until one name has been taken from it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(SLOW) is self:
            del sys.modules[SLOW]
        return _is_valid_syntax if name == "is_valid_syntax" else getattr(import_module(SLOW), name)


class _Finder:
    """Gives the stand-in to jsonschema, if the module is installed and nobody has imported it before."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != SLOW:
            return None
        # A new list, since the import that called this is going through the old one.
        sys.meta_path = [each for each in sys.meta_path if each is not self]
        caller = sys._getframe(1)
        while caller.f_back and "importlib" in caller.f_code.co_filename:
            caller = caller.f_back
        is_for_jsonschema = caller.f_globals.get("__name__") == IMPORTER
        return ModuleSpec(SLOW, self) if is_for_jsonschema and find_spec(SLOW) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _HubPagesStandIn(ModuleType):
    """Gives JupyterHub's log the one class that it wants, to ask whether a handler is the Hub's health check."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(HUB_PAGES) is self:
            del sys.modules[HUB_PAGES]
        if name == "HealthCheckHandler" and sys._getframe(1).f_globals.get("__name__") == HUB_LOG:
            return type(name, (), {})  # No handler in a user's server is one.
        return getattr(import_module(HUB_PAGES), name)


class _HubFinder:
    """Loads the Hub's models at their first use, and keeps its log from importing its pages."""

    def find_spec(self, name: str, path: Any = None, *_: Any) -> ModuleSpec | None:
        if name == HUB_LOG:
            sys.modules.setdefault(HUB_PAGES, _HubPagesStandIn(HUB_PAGES))
        if name == HUB_MODELS and (spec := PathFinder.find_spec(name, path)) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            return spec
        return None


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
    sys.meta_path[:0] = [_Finder(), _HubFinder()]
    _put_off_the_first_collection()
