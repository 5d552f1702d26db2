"""A user whose first ticket is stuck still has turns for the next, and no more than anyone else."""

import pytest

from labpod_spawner.scheduling.reconciler import LIST_AT_LEAST_EVERY_S

from .lab import CPU, whole

BIG_SLICE = {"gpu_mode": "mig", "mig_profile": "3g.40gb"}


def turns(lab, count):
    """Ends the job on a whole card that began first, again and again. Returns whose jobs began, in order."""
    seen = []
    while len(seen) < count:
        lab.tick(), lab.tick()
        running = sorted(
            (it for it in lab.table.live() if it.workload.is_job and it.grant.mode == "whole"),
            key=lambda run: run.created_at,
        )
        seen += [run for run in running if run.id not in {it.id for it in seen}]
        lab.end_job(running[0].workload.job_id)
    return [run.workload.account.name for run in seen[:count]]


def waits_for_a_slice(lab):
    lab.start("holder", BIG_SLICE)
    lab.submit("ann", BIG_SLICE)


def waits_at_own_limit(lab):
    for _ in range(5):
        lab.submit("ann", CPU)


@pytest.mark.parametrize("stuck", [waits_for_a_slice, waits_at_own_limit])
def test_the_next_takes_turns_with_other_peoples_sweeps(lab, stuck):
    lab.start("most", whole(2))
    stuck(lab)
    lab.tick()
    for user in ("bob", "cy", "ann") * 4:
        lab.submit(user, whole())
    order = turns(lab, 8)
    had_s = [lab.standing(user).use.week_s for user in ("ann", "bob", "cy")]
    assert ("ann" in order[:3], max(had_s) - min(had_s) <= 2 * LIST_AT_LEAST_EVERY_S + 0.1) == (True, True), (
        order,
        had_s,
    )


def test_a_large_one_is_protected_until_it_starts(lab):
    waits_for_a_slice(lab)
    for user in ("bob", "cy") * 6:
        lab.submit(user, whole())
    lab.submit("ann", whole(3))
    assert "ann" in turns(lab, 8)


@pytest.mark.parametrize("kind", ["workspace", "job"])
def test_cpu_jobs_do_not_use_up_the_turn_that_their_owner_needs_for_a_card(lab, kind):
    lab.start("most", whole(2))
    for _ in range(6):
        lab.submit("bob", whole())
    lab.tick()
    for _ in range(12):
        lab.submit("ann", CPU)
    lab.tick()
    (lab.submit if kind == "job" else lab.join_queue)("ann", whole())
    for _ in range(3):
        for user in ("ann", "bob"):
            jobs = [it for it in lab.table.live() if it.workload.is_job and it.workload.account.name == user]
            for run in [it for it in jobs if bool(it.grant.devices) == (user == "bob")][:1]:
                lab.end_job(run.workload.job_id)
            lab.tick(), lab.tick()
    assert any(run.grant.devices for run in lab.table.live() if run.workload.account.name == "ann")
