import itertools

import pytest

from labpod_spawner.gpu import faults
from labpod_spawner.gpu.faults import DRAINED, Faults
from labpod_spawner.gpu.xids import Xid


@pytest.fixture
def reboot(tmp_path, monkeypatch):
    boots = itertools.count()
    monkeypatch.setattr(faults, "_BOOT_ID", tmp_path / "boot_id")
    (tmp_path / "boot_id").write_text("first")
    return lambda: (tmp_path / "boot_id").write_text(str(next(boots)))


@pytest.mark.parametrize("events", [(DRAINED, "Xid 79"), ("Xid 79", DRAINED)])
def test_a_drain_lasts_until_an_admin_ends_it_and_a_fault_until_a_reboot(tmp_path, reboot, events):
    cards = Faults(tmp_path / "faults")
    for what in events:
        cards.record("GPU-drained", what)
    cards.record("GPU-faulty", "Xid 79")
    assert cards.reasons() == {"GPU-drained": DRAINED, "GPU-faulty": "Xid 79"}
    reboot()
    assert cards.reasons() == {"GPU-drained": DRAINED}
    cards.clear("GPU-drained")
    assert cards.reasons() == {}


@pytest.mark.parametrize(
    ("action", "codes"),
    [
        ("ignore", (43, 63, 92, 93, 121)),
        ("restart the program", (8, 11, 13, 31, 32, 45, 68, 69, 94, 109)),
        ("take out of service", (48, 62, 64, 74, 79, 95, 119, 120, 140, 999)),
    ],
)
def test_each_xid_gets_the_action_in_nvidias_catalogue(action, codes):
    assert {Xid("card", code).action for code in codes} == {action}
