"""A class on MIG slices, where no student's mistake can reach another's work."""

from labpod_spawner import use_labpod

c = get_config()  # noqa: F821 (JupyterHub supplies it)

use_labpod(c)
c.Authenticator.allow_all = True

c.LabPodSpawner.image = "quay.io/jupyter/pytorch-notebook:cuda12-latest"
c.LabPodSpawner.mem_limit = "8G"
c.LabPodSpawner.cpu_limit = 2

c.LabPod.gpu_modes = ["none", "mig"]
c.LabPod.mig_profiles = ["1g.10gb"]
c.LabPod.max_mig_slices = 1
# The driver cannot tell whether a slice is idle, so turns are timed. One can be renewed while nobody waits.
c.LabPod.max_lease = "2h"
c.LabPod.idle_gpu_warning = "10 min"
c.LabPod.queue_timeout = "3h"

# To be sure of seats at a fixed time, book them for this group on the Calendar page: see docs/reservations.md.
# With one card of seven slices, that is up to 7 seats of "A MIG slice". Whoever has a slice then is warned
# idle_gpu_warning ahead, and gets this long to save their work. Members keep their seats until the class is over.
c.JupyterHub.load_groups = {"students": {}}  # Add them on the Hub's admin page, or here as {"users": [...]}.
c.LabPodSpawner.stop_grace = "2 min"
