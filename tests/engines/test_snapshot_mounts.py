"""Which snapshots a submission may name, and how each engine mounts one."""

import pytest

from labpod_spawner.core.errors import Refused, StartFailed
from labpod_spawner.core.jobs.job import parse_job
from labpod_spawner.core.jobs.snapshot import CodeSnapshot
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.engines.kube import snapshots as on_kubernetes
from labpod_spawner.engines.podman import snapshots as on_podman
from labpod_spawner.engines.podman.spec import bind

DATA = {"name": "data", "mountPath": "/home/ann/data", "readOnly": True}


@pytest.mark.parametrize(
    "wrong",
    [
        {"snapshot": True},
        {"snapshot": {"folder": "/home/ann"}},
        *(
            {"snapshot": {"folder": "/home/ann", "copy": it}}
            for it in ("a", "/home/ann/../bob", "//a", "/a/", "/\n", 1)
        ),
        {"code": ["train.py"]},
        {"code": {"root": "/a", "checksums": {"a\0": 1}, "is_whole": True}},
        {"code": {"root": "/a", "checksums": {"a" * 70_000: 1}, "is_whole": True}},
    ],
)
def test_a_wrong_snapshot_or_wrong_checksums_are_refused(wrong):
    with pytest.raises(Refused, match=r"snapshot|checksums"):
        parse_job({"command": ["true"], **wrong}, Policy())


def test_a_job_that_is_run_again_keeps_its_snapshot_and_not_its_checksums():
    code = {"root": "/a", "checksums": {"b.py": 1}, "is_whole": True}
    first = parse_job(
        {"command": ["true"], "code": code, "snapshot": {"folder": "/a", "copy": "/b"}}, Policy()
    )
    again = parse_job(first.to_body(), Policy())
    assert (first.private.code, again.private.code, again.snapshot) == (code, None, CodeSnapshot("/a", "/b"))


@pytest.mark.parametrize(
    ("own", "inside"),
    [
        ({}, {"subPath": "$(A)/code"}),
        ({"subPath": "ann"}, {"subPath": "ann/$(A)/code"}),
        ({"subPathExpr": "$(USER)"}, {"subPathExpr": "$(USER)/$$(A)/code"}),
    ],
)
def test_a_pod_has_the_copy_as_a_part_of_the_homes_volume(own, inside):
    home = {"name": "home", "mountPath": "/home/ann/", **own}
    assert on_kubernetes.with_snapshot([DATA, home], CodeSnapshot("/home/ann", "/home/ann/$(A)/code")) == [
        {**home, **inside, "mountPath": "/home/ann"},
        DATA,
        {**home, "mountPath": "/run/labpod-live/home/ann"},
    ]


@pytest.mark.parametrize(
    "paths", [("/etc", "/home/ann/a"), ("/home/ann", "/home/anna"), ("/home/ann/data", "/home/ann/data/a")]
)
def test_both_paths_must_be_in_one_mount_that_the_job_can_write(paths):
    with pytest.raises(StartFailed, match="must both be in your home"):
        on_kubernetes.with_snapshot([DATA, {"name": "home", "mountPath": "/home/ann"}], CodeSnapshot(*paths))
    mounts = [bind("/srv/ann", "/home/ann", read_only=False), bind("/srv/data", "/home/ann/data")]
    with pytest.raises(StartFailed, match="must both be in your home"):
        on_podman.with_snapshot(mounts, CodeSnapshot(*paths))
