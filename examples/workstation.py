"""A workstation with two cards and a handful of people, who log in with their accounts on it."""

from labpod_spawner import use_labpod

c = get_config()  # noqa: F821 (JupyterHub supplies it)

use_labpod(c)
c.Authenticator.allow_all = True

# Workspaces run as those accounts, in their usual homes.
c.LabPodSpawner.host_users = True
c.LabPodSpawner.image = "quay.io/jupyter/pytorch-notebook:cuda12-latest"

c.LabPod.gpu_modes = ["none", "whole", "shared"]
c.LabPod.max_gpu_count = 1
c.LabPod.show_holders = True
c.LabPod.idle_gpu_timeout = "4h"
c.LabPod.idle_only_when_waiting = True
