import pytest

from . import cases
from .harness import Demo, wait_for


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    with Demo(folder, cases.host_file(folder), cases.POLICY) as demo:
        yield demo


@pytest.fixture
def hub(machine):
    yield machine
    machine.stop_everything()
    wait_for(machine.holds_nothing)


class TestOnPodman(cases.WrongRequests, cases.OptionsAndPolicy, cases.Queue):
    pass
