"""What NVIDIA's device plugin, its feature discovery and HAMi call things. Memory is in MiB throughout."""

import re

PREFIX = "nvidia.com/"
GPU = "nvidia.com/gpu"
MIG = "nvidia.com/mig-"
PRODUCT = "nvidia.com/gpu.product"
CARD_MEMORY = "nvidia.com/gpu.memory"
REPLICAS = "nvidia.com/gpu.replicas"
HOSTNAME = "kubernetes.io/hostname"

# HAMi's resources are for each of a container's cards.
MEMORY = "nvidia.com/gpumem"
MEMORY_PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
REGISTERED = "hami.io/node-nvidia-register"
CORDONED = "hami.io/device-cordon"
ALLOCATED = "hami.io/vgpu-devices-allocated"
AVOID_CARDS = "nvidia.com/nouse-gpuuuid"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
WEBHOOK = "hami.io/webhook"


def slice_resource(profile: str) -> str:
    """Returns the Kubernetes resource for a MIG profile. A resource's name cannot hold a plus."""
    return MIG + profile.replace("+", ".")


def slice_profile(resource: str) -> str | None:
    """Returns the MIG profile that a resource names, or None if it is not an isolated slice.

    Compute instances and time-sliced copies share their memory, so they are not isolated.
    """
    found = re.fullmatch(rf"{re.escape(MIG)}(\d+g\.\d+gb)([.-].+)?", resource)
    if found is None or resource.endswith(".shared"):
        return None
    return found[1] + re.sub(r"^\.", "+", found[2] or "")
