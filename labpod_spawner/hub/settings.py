"""`c.LabPod`: what the spawner and the service share."""

from dataclasses import fields
from typing import Any

from traitlets.config import Configurable

from ..core import typed
from ..core.frozen import from_json
from ..core.policy import Policy
from ..core.request import MIN_CPUS, MIN_MEMORY_GB, MIN_SHARE_MB, MODES
from .traits import Setting, host_path, image_name, list_of, optional


def _count(value: Any) -> int:
    return typed.whole_number(value, least=0)


def _device(value: Any) -> str:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return str(value)
    if isinstance(value, str) and typed.text(value):
        return typed.text(value)
    raise ValueError("a UUID, an index or a pattern for a card's name")


def _port(value: Any) -> int:
    if (port := _count(value)) > 65535:
        raise ValueError("a port from 1 to 65535, or 0 for any free one")
    return port


class LabPod(Configurable):
    gpu_modes = Setting(
        list_of(lambda value: typed.one_of(value, MODES), may_be_empty=False),
        list(Policy.gpu_modes),
        help="The modes that users may choose, out of none, whole, shared and mig.",
    )
    max_gpu_count = Setting(
        optional(_count),
        None,
        help="Whole cards that one user may hold over all their workspaces, such as 2.",
    )
    max_mig_slices = Setting(
        optional(_count), None, help="MIG slices that one user may hold over all their workspaces, such as 1."
    )
    max_gpu_memory_mb = Setting(
        optional(lambda value: typed.megabytes(value, MIN_SHARE_MB)),
        None,
        help="The most that the VRAM caps of one user's running shares may add up to, such as '40 GB'.",
    )
    max_compute_percent = Setting(
        optional(lambda value: typed.percent(value, most=None)),
        Policy.max_compute_percent,
        help="The most that the compute percentages of one user's running shares may add up to.",
    )
    shared_fractions = Setting(
        list_of(typed.fraction, may_be_empty=False),
        list(Policy.shared_fractions),
        help="The parts of a card that the picker gives as shares: Light the smallest, Medium the largest.",
    )
    compute_overcommit = Setting(
        lambda value: typed.number(value, 0.01),
        Policy.compute_overcommit,
        help="What the compute shares on one card may add up to, in cards. With 2, they may reach 200%.",
    )
    exclude_gpus = Setting(
        list_of(_device),
        [],
        help="Cards and slices never granted: UUIDs, indices or name patterns, such as [0, 'T400*'].",
    )
    max_memory_gb = Setting(
        optional(lambda value: typed.gigabytes(value, MIN_MEMORY_GB)),
        None,
        help="If set, users may choose their workspace's RAM up to this, such as 128.",
    )
    max_cpus = Setting(
        optional(lambda value: typed.number(value, MIN_CPUS)),
        None,
        help="If set, users may choose their workspace's CPUs up to this, such as 16.",
    )
    images = Setting(
        list_of(image_name), [], help="Images that users may choose besides `c.LabPodSpawner.image`."
    )
    state_dir = Setting(
        host_path,
        "labpod-state",
        help="The allocation table's folder. Keep it on a local disk. Move it only while nothing runs.",
    )
    service_port = Setting(_port, 0, help="The service's port on loopback. With 0 it takes any free one.")

    def policy(self) -> Policy:
        return from_json(Policy, {field.name: getattr(self, field.name) for field in fields(Policy)})
