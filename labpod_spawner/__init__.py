"""Share one machine's GPUs on JupyterHub. These three names are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .hub.settings import LabPod
    from .hub.setup import use_labpod
    from .hub.spawner import LabPodSpawner

__all__ = ["LabPod", "LabPodSpawner", "use_labpod"]


def __getattr__(name: str) -> Any:
    """Importing the Hub takes seconds, and the service and the commands do without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".hub.setup", __name__), name)
