"""A file is replaced whole, or not at all."""

import errno
import os

import pytest

from labpod_spawner.store.files import write_durably


@pytest.mark.parametrize(("umask", "mode"), [(0o077, 0o755), (0, 0o600)])
def test_a_replaced_file_has_its_mode_whatever_the_umask_and_its_readers_keep_the_old(tmp_path, umask, mode):
    (path := tmp_path / "file.json").write_bytes(b"old")
    before = os.umask(umask)
    try:
        with path.open("rb") as reader:
            write_durably(path, b"new", mode)
            assert reader.read() == b"old"
    finally:
        os.umask(before)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "file.json").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(OSError, match="No space"):
        write_durably(path, b"new")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"old"}


def test_two_files_of_one_job_can_be_written_at_once(tmp_path, monkeypatch):
    def write_the_other(descriptor):
        monkeypatch.undo()
        write_durably(tmp_path / "1.course", b"figures")

    monkeypatch.setattr(os, "fsync", write_the_other)
    write_durably(tmp_path / "1.output", b"log")
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {
        "1.course": b"figures",
        "1.output": b"log",
    }
