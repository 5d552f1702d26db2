"""Where a GPU cannot safely leave a live container, the engine says why."""

import json
import os

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import NO_LIMITS, Defaults
from labpod_spawner.engines.podman.client import PodmanInfo
from labpod_spawner.engines.podman.engine import PodmanEngine
from labpod_spawner.gpu import cdi
from labpod_spawner.hub.service_settings import ServiceSettings
from labpod_spawner.store.records import NO_GRANT, ContainerLocation, Run

CARD = {"deviceNodes": [{"path": "/dev/nvidia0"}], "additionalGids": [44], "hooks": []}


@pytest.fixture
def engine_on(tmp_path, monkeypatch):
    def make(*, uid=0, network=None, capabilities=(), version="0.5.0", control="/dev/nvidiactl", card=CARD):
        spec = {
            "cdiVersion": version,
            "kind": "a.b/gpu",
            "containerEdits": {"deviceNodes": [{"path": control}] if control else []},
            "devices": [{"name": "GPU-1", "containerEdits": card}],
        }
        (tmp_path / "gpu.json").write_text(json.dumps(spec))
        monkeypatch.setattr(cdi, "SPEC_DIRS", (tmp_path,))
        monkeypatch.setattr(os, "geteuid", lambda: uid)
        settings = ServiceSettings(
            policy=Policy(),
            defaults=Defaults("image", 1024),
            state_dir=tmp_path,
            podman_url="unix:///nowhere",
            cdi_kind="a.b/gpu",
            capabilities=capabilities,
        )
        engine = PodmanEngine(settings)
        engine.host.info = PodmanInfo((), network, "", (4, 3, 1))
        return engine

    return make


@pytest.fixture
def why(engine_on):
    return lambda **machine: engine_on(**machine).why_gpus_stay()


def test_a_container_of_an_earlier_release_is_told_to_start_again(engine_on):
    run = Run("1", None, "running", NO_GRANT, NO_LIMITS, ContainerLocation("1", 1, 1))
    with pytest.raises(Refused, match="devices cannot be changed until it is stopped and started again"):
        engine_on().device_control(run)


def test_they_move_under_root_with_capabilities_that_reach_no_node(why):
    assert why() is why(capabilities=["sys_ptrace", "CAP_IPC_LOCK"]) is None


@pytest.mark.parametrize(
    ("machine", "told"),
    [
        ({"network": "pasta", "uid": 1000}, "Rootless Podman"),
        ({"uid": 1000}, "a Hub that runs as root"),
        ({"control": "/dev/dxg"}, "WSL"),
        ({"control": None}, "no control nodes"),
        ({"version": "0.7.0"}, "in a version that its Podman reads"),
        ({"card": {**CARD, "env": ["ONLY=at a start"]}}, "more than its device nodes"),
        *(
            ({"capabilities": ["NET_RAW", f"cap_{name.lower()}"]}, f"With {name} in")
            for name in (
                "ALL",
                "MKNOD",
                "DAC_OVERRIDE",
                "FOWNER",
                "CHOWN",
                "SETUID",
                "SYS_ADMIN",
                "SYS_CHROOT",
            )
        ),
    ],
)
def test_elsewhere_they_stay(why, machine, told):
    assert told in why(**machine)
