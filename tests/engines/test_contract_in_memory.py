from contextlib import contextmanager

import pytest

from ..hosts import host
from ..memory_engine import Machine, MemoryEngine
from .contract import EngineContract, Rig


@pytest.fixture
def rig():
    machine = Machine(host("lab"))

    @contextmanager
    def outage():
        machine.is_down = True
        yield

    return Rig(MemoryEngine(machine), MemoryEngine(machine, "theirs"), "image", str, outage)


class TestInMemory(EngineContract):
    pass
