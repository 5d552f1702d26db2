import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

import labpod_spawner
from labpod_spawner.cli.main import COMMANDS, main
from labpod_spawner.cli.selftest import command
from labpod_spawner.core.grant import Grant, Limits
from labpod_spawner.store.records import Account
from labpod_spawner.store.table import AllocationTable

from ..hosts import host

# It stops at the choice of a card. By then it has imported everything, and has read the table and NVML.
START_UP = """
import sys
from labpod_spawner.cli.main import main
sys.exit(main(["selftest", "--gpu", "no-such-card"]))
"""
CARDS = host("lab").cards


def grant_card(table, user, card):
    workspace = table.save_request(Account(user, user), "", {"gpu_mode": "whole"})
    grant = Grant("whole", (card.uuid,), (card.uuid,))
    return table.reserve(workspace, lambda *_: (grant, Limits(1024, None, "image")))


def test_it_starts_from_a_bare_folder_with_only_pynvml(tmp_path):
    (tmp_path / "labpod_spawner").symlink_to(Path(labpod_spawner.__file__).parent)
    (tmp_path / "pynvml.py").symlink_to(pynvml.__file__)
    (tmp_path / "labpod-state").mkdir()
    grant_card(AllocationTable(tmp_path / "labpod-state/allocations.sqlite"), "ann", CARDS[0])
    # -S and -E hide every installed package, and our own metadata too.
    done = subprocess.run([sys.executable, "-SEBc", START_UP], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.startswith("labpod-spawner selftest: "), done.stderr
    assert "No NVIDIA GPU was found" in done.stderr or "names no card" in done.stderr


def test_only_live_grants_keep_it_off_a_card(tmp_path):
    folder = tmp_path / "100% odd?#"
    folder.mkdir()
    table = AllocationTable(folder / "allocations.sqlite")
    grant_card(table, "ann", CARDS[0])
    assert table.advance(grant_card(table, "bob", CARDS[1]), ["reserved"], "released")
    assert command._granted_cards(folder) == {CARDS[0].uuid}


@pytest.mark.parametrize("content", [b"", b"This is no database. " * 100])
def test_a_table_that_cannot_be_read_is_reported_and_left_alone(tmp_path, capsys, content):
    (tmp_path / "allocations.sqlite").write_bytes(content)
    assert main(["selftest", "--state-dir", str(tmp_path)]) == 1
    assert "allocations.sqlite cannot be read" in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_help_still_lists_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    said = " ".join(capsys.readouterr().out.split())
    assert "{" + ",".join(COMMANDS) + "}" in said
    assert command.SUMMARY in said
    assert "--version" in said
