"""Share one machine's GPUs on JupyterHub. These four names are the whole Python interface."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .engines.kube.spawner import LabPodKubeSpawner as LabPodKubeSpawner
    from .engines.podman.spawner import LabPodSpawner
    from .hub.settings import LabPod
    from .hub.setup import use_labpod

__all__ = ["LabPod", "LabPodSpawner", "use_labpod"]


def __getattr__(name: str) -> Any:
    """Importing the Hub takes seconds, and the service and the commands do without it."""
    if name == "LabPodKubeSpawner":  # Not in __all__, so that `import *` works without the extra.
        if find_spec("kubespawner") is None:
            raise ImportError("The kubernetes engine needs KubeSpawner. Install labpod-spawner[kubernetes].")
        return import_module(".engines.kube.spawner", __name__).LabPodKubeSpawner
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".hub.setup", __name__), name)
