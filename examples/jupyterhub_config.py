"""A lab's hub. Run it with: jupyterhub -f jupyterhub_config.py

docs/settings.md lists every setting.
"""

from labpod_spawner import use_labpod

c = get_config()  # noqa: F821 (JupyterHub supplies it)

use_labpod(c)

# People log in with their accounts on this machine. Any other JupyterHub authenticator works too.
c.Authenticator.allow_all = True
c.JupyterHub.allow_named_servers = True
# Put a web server with HTTPS in front of this, or set c.JupyterHub.ssl_cert and ssl_key and listen openly.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"

c.LabPod.gpu_modes = ["none", "whole", "shared", "mig"]
c.LabPod.max_gpu_count = 2
c.LabPod.max_gpu_memory_mb = "40 GB"

c.LabPodSpawner.image = "quay.io/jupyter/pytorch-notebook:cuda12-latest"
