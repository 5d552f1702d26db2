import itertools

import pytest

from labpod_spawner.gpu import faults
from labpod_spawner.gpu.faults import DRAINED, Faults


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
