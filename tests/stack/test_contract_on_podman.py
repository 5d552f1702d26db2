import json
from contextlib import contextmanager

import pytest

from labpod_spawner.engines.podman import kit
from labpod_spawner.engines.podman.engine import PodmanEngine
from labpod_spawner.engines.podman.spec import LaunchSettings
from labpod_spawner.hub.service_settings import ServiceSettings

from ..engines.contract import EngineContract, Rig
from .gate import Gate
from .harness import PROGRAMS, TINY


@pytest.fixture
def rig(hub, tmp_path):
    gate = Gate(tmp_path / "gate", hub.podman.url)
    demos = json.loads((hub.folder / "labpod-state/settings.json").read_text())
    ours, theirs = (
        PodmanEngine(ServiceSettings(**{**demos, "state_dir": tmp_path / name, "podman_url": gate.url}))
        for name in ("ours", "theirs")
    )
    kit.write_kit(ours.host.kit_dir)

    def spec_for(behaviour):
        environment = {"JUPYTERHUB_USER": behaviour, "JUPYTERHUB_API_TOKEN": "0123456789"}
        return LaunchSettings(
            TINY, environment, data_mounts={str(PROGRAMS): "/opt/programs"}, relay_hub=False
        )

    @contextmanager
    def outage():
        gate.is_open = False
        yield
        gate.is_open = True

    rig = Rig(ours, theirs, demos["defaults"]["image"], spec_for, outage)
    yield rig
    rig.tidy()


class TestOnPodman(EngineContract):
    pass
