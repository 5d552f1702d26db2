import pytest

from ..engines.contract import DeviceContract, EngineContract
from .podman_rig import podman_rig


@pytest.fixture
def rig(hub, tmp_path):
    with podman_rig(hub, tmp_path) as rig:
        yield rig


class TestOnPodman(EngineContract, DeviceContract):
    pass
