"""Puts the home's packages after the image's, and defers a slow import, in the server alone.

Its kernels and terminals have the usual Python. Python imports this at start-up, because the launcher puts its folder
first on the server's PYTHONPATH.
"""

import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any


def _main() -> None:
    import_module("labpod_deferred").install()

    here = os.path.dirname(__file__)
    home = os.path.expanduser("~/")
    sys.path[:] = sorted((path for path in sys.path if path != here), key=lambda path: path.startswith(home))

    given = os.environ.pop("PYTHONPATH", "")
    if others := [path for path in given.split(":") if path not in (here, "")]:
        os.environ["PYTHONPATH"] = ":".join(others)

    # This process may be a start script, which is about to become the server.
    execv = os.execv
    pid = os.getpid()

    def exec_server(*arguments: Any) -> None:
        if os.getpid() == pid:
            os.environ["PYTHONPATH"] = given
        execv(*arguments)

    os.execv = exec_server  # type: ignore[assignment]

    # The image may have a module of this name too.
    ours = sys.modules.pop("sitecustomize")
    with suppress(ModuleNotFoundError):
        import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


_main()
