"""A lab whose students get less than its staff. Add people to the groups on the Hub's admin page."""

from labpod_spawner import use_labpod

c = get_config()  # noqa: F821 (JupyterHub supplies it)

use_labpod(c)
c.Authenticator.allow_all = True
c.JupyterHub.allow_named_servers = True
c.JupyterHub.load_groups = {"staff": {"users": []}, "deadline": {"users": []}}

c.LabPodSpawner.image = "quay.io/jupyter/pytorch-notebook:cuda12-latest"
c.LabPodSpawner.home_root = "/srv/labpod/homes"
c.LabPod.images = ["quay.io/jupyter/tensorflow-notebook:cuda-latest"]

# What everyone gets.
c.LabPod.gpu_modes = ["none", "shared", "mig"]
c.LabPod.max_gpu_memory_mb = "40 GB"
c.LabPod.max_mig_slices = 1
c.LabPod.idle_gpu_timeout = "2h"
c.LabPod.idle_only_when_waiting = True

every_mode = ["none", "whole", "shared", "mig"]
c.LabPod.group_policies = {
    "staff": {"gpu_modes": every_mode, "max_gpu_count": 2, "max_lease": "3 days"},
    "deadline": {"gpu_modes": every_mode, "max_gpu_count": 4, "max_lease": "7 days"},
}
