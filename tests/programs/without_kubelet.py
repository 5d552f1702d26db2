"""`labpod-spawner`, but the demo's node is only declared. The scheduler binds pods to it, and none runs."""

import sys

from labpod_spawner.cli.demo import command
from labpod_spawner.cli.demo.cluster.settings import NODE
from labpod_spawner.cli.main import main


def declare_node(plane, podman, image):
    has = {"memory": "512Gi", "cpu": "64", "pods": "110"}
    status = {"capacity": has, "allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": NODE, "labels": {"kubernetes.io/hostname": NODE}}
    plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})


command.start_node = declare_node
command.check_requirements = command.prepare_guest = lambda: None  # Nor does it need containerd.
sys.exit(main())
