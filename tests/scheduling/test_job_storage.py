"""What is stored of a job, where, and for how long."""

import base64

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.jobs.job import KEPT_DAYS
from labpod_spawner.store import jobs

from .lab import CPU, whole

BODY = {
    "command": ["runs", "--token", "in-the-flag"],
    "environment": {"ANY": "in-a-variable \udcff", "GONE": None},
    "umask": "027",
    "stdin_base64": base64.b64encode(b"in-the-input").decode(),
}


def files_with(lab, text):
    folder = lab.table.database.path.parent
    found = [path for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]
    return sorted(str(path.relative_to(folder)) for path in found)


def cancelled(lab, user, **body):
    job_id = lab.submit(user, whole(), **body)
    lab.cancel(job_id)
    lab.tick()
    return job_id


def test_the_private_part_is_in_two_files_until_nobody_can_run_the_job_again(lab):
    first = cancelled(lab, "ann", **BODY)
    assert files_with(lab, b"in-") == [f"jobs/{first}.command", f"jobs/{first}.input"]
    assert (lab.table.database.path.with_name("jobs").stat().st_mode & 0o077) == 0
    again = lab.service.jobs.body_of(lab.job(first))
    assert {key: again[key] for key in BODY} == BODY
    lab.tick(KEPT_DAYS * 86400 + 3600)
    assert files_with(lab, b"in-") == []
    with pytest.raises(Refused, match="no longer stored"):
        lab.service.jobs.body_of(lab.job(first))

    cancelled(lab, "bob", **BODY)
    lab.table.rename_user(lab.account("bob"), None)
    lab.tick(3601)
    assert files_with(lab, b"in-") == []


def test_one_users_ended_jobs_are_bounded_in_number_and_size_and_push_out_nobody_elses(lab, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_ENDED", 3)
    monkeypatch.setattr(jobs, "MOST_ENDED_BYTES", 2500)
    kept = [cancelled(lab, "bob"), lab.submit("ann", CPU)]

    def stored():
        on_disk = {path.stem for path in lab.table.database.path.parent.glob("jobs/*.command")}
        assert [job.id for job in lab.table.jobs.listed(None)] == sorted(on_disk, key=int)
        return sorted(on_disk, key=int)

    # Each submission makes room, and its own job counts from the next.
    small = [cancelled(lab, "ann") for _ in range(5)]
    assert stored() == kept + small[-4:]
    large = [cancelled(lab, "ann", environment={"A": "x" * 1000}) for _ in range(4)]
    assert stored() == kept + large[-3:]
