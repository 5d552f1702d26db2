"""Share one machine's GPUs on JupyterHub. These four names are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .engines.choice import use_labpod
    from .engines.kube.spawner import LabPodKubeSpawner as LabPodKubeSpawner
    from .engines.podman.spawner import LabPodSpawner
    from .hub.settings import LabPod

# LabPodKubeSpawner is left out, so that `import *` works without the extra.
__all__ = ["LabPod", "LabPodSpawner", "use_labpod"]
_MODULES = {"LabPod": ".hub.settings", "use_labpod": ".engines.choice"}
_ENGINES = {"LabPodSpawner": "podman", "LabPodKubeSpawner": "kubernetes"}


def __getattr__(name: str) -> Any:
    """Imports a name at its first use. Importing the Hub takes seconds, and the service and commands do without it."""
    if name in _ENGINES:
        return import_module(".engines.choice", __name__).spawner_class_of(_ENGINES[name])
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
