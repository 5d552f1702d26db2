"""Share one machine's GPUs on JupyterHub. These three names are the whole Python interface."""

from .hub.settings import LabPod
from .hub.setup import use_labpod
from .hub.spawner import LabPodSpawner

__all__ = ["LabPod", "LabPodSpawner", "use_labpod"]
