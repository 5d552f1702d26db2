"""The Kubernetes demo on a machine where User-mode Linux does not boot, as on a processor with AMX."""

import os

import psutil

from labpod_spawner.cli.demo.qemu import PROGRAM

from ..stack.cluster import WITH_KUBELET, ClusterDemo


def test_the_node_falls_back_to_qemu_by_itself(tmp_path, monkeypatch):
    (tmp_path / "linux.uml").write_text("#!/bin/sh\necho Kernel panic; exit 1\n")
    (tmp_path / "linux.uml").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with ClusterDemo(tmp_path / "demo", command=WITH_KUBELET) as hub:
        assert psutil.Process(hub.pid("kubernetes/node")).cmdline()[0] == PROGRAM
        user = hub.add_tiny_user()
        hub.start(user, {"gpu_mode": "whole"})
        assert hub.request("GET", f"/user/{user}/write=thesis").text == "thesis"
