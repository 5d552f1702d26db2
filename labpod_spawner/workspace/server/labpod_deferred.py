"""Puts off the server's slowest import until its first use, which in most servers never comes.

jsonschema imports rfc3987_syntax to check the formats iri and iri-reference, which no Jupyter schema has. That import
compiles dozens of grammars, and is about half of a server's boot. Anyone else who imports it gets the real module.
https://github.com/python-jsonschema/jsonschema/blob/v4.26.0/jsonschema/_format.py
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

SLOW = "rfc3987_syntax"
IMPORTER = "jsonschema._format"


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


def install() -> None:
    """Defers the import, in this process alone."""
    sys.meta_path.insert(0, _Finder())
