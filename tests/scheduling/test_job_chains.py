"""Jobs that wait for others, sweeps, and jobs that are tried again."""

from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.jobs.job import parse_job
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.hub import blocking
from labpod_spawner.service.models import job_model
from labpod_spawner.store import jobs
from labpod_spawner.store.owners import HomeInUse, give_home

from .lab import CPU, DEFAULTS, whole

ALL = whole(3)


def shown(lab, job_id, user="ann"):
    return job_model(lab.service.jobs.find(user, job_id))


def running(lab):
    return sorted(run.workload.job_id for run in lab.table.live() if run.workload.is_job)


def finish(lab, *ids, exit_code=0):
    for each in ids:
        lab.end_job(each, exit_code)
    for _ in range(4):
        lab.tick(1)


def again(lab, job_id, **how):
    job = lab.job(job_id)
    request = parse_job(lab.service.jobs.body_of(job, **how), lab.policy)
    return lab.service.jobs.submit(job.workload.account, request, DEFAULTS, job).job


# One after another


def test_a_job_waits_for_all_that_it_names_and_holds_no_card_and_no_place_meanwhile(lab):
    first, second = lab.submit("ann", whole()), lab.submit("ann", whole())
    last = lab.submit("ann", ALL, after=[first], after_any=[second])
    lab.tick()
    assert (shown(lab, last)["message"], lab.waiting()) == (f"It waits for jobs {first}, {second}.", [])
    lab.start("bob", whole())
    lab.stop("bob")
    finish(lab, first)
    assert (shown(lab, last)["waits_for"], running(lab)) == ([second], [second])
    finish(lab, second, exit_code=3)
    assert running(lab) == [last]


def test_it_then_has_the_place_of_its_sending_among_its_owners_jobs(lab):
    train = lab.submit("ann", ALL)
    evaluation, _ = lab.submit("ann", ALL, after=train), lab.submit("ann", ALL)
    lab.tick()
    finish(lab, train)
    assert running(lab) == [evaluation]


def test_a_failure_cancels_a_chain_of_any_length_and_each_names_its_cause(make_lab):
    lab = make_lab(max_queued=None)
    chain = [lab.submit("ann", CPU)]
    for _ in range(350):
        chain.append(lab.submit("ann", CPU, after=chain[-1]))
    clean_up = lab.submit("ann", CPU, after_any=chain[-1])
    lab.tick()
    finish(lab, chain[0], exit_code=1)
    assert [shown(lab, each)["message"] for each in chain[1:3]] == [
        "It was cancelled, because job 1 failed.",
        "It was cancelled, because job 2 was cancelled.",
    ]
    assert (lab.job(chain[-1]).state, running(lab)) == ("cancelled", [clean_up])


def test_a_job_that_has_ended_decides_at_once(lab):
    good, bad = lab.submit("ann", CPU), lab.submit("ann", CPU)
    lab.tick()
    finish(lab, good)
    finish(lab, bad, exit_code=1)
    sent = [lab.submit("ann", CPU, **how) for how in ({"after": good}, {"after_any": bad}, {"after": bad})]
    lab.tick()
    assert [lab.job(each).state for each in sent] == ["running", "running", "cancelled"]


def test_an_unknown_job_and_someone_elses_get_the_same_refusal_and_nothing_is_added(lab):
    bobs, sweep = lab.submit("bob", CPU), lab.submit("ann", CPU, array="0-3")
    for other in (bobs, "77", f"{sweep}_4", f"{bobs}_0"):
        with pytest.raises(Refused, match=f"There is no job '{other}' of ann's"):
            lab.submit("ann", CPU, after=[sweep, other])
    assert len(lab.table.jobs.listed(None)) == 2


def test_one_that_waits_for_another_counts_against_the_limit_and_can_be_cancelled(make_lab):
    lab = make_lab(max_queued=1)
    first = lab.submit("ann", CPU)
    lab.tick()
    second = lab.submit("ann", CPU, after=first)
    with pytest.raises(Refused, match="You may have 1"):
        lab.submit("ann", CPU)
    lab.cancel(second)
    finish(lab, first)
    assert (lab.job(second).state, lab.holds_nothing()) == ("cancelled", True)


def test_run_again_follows_the_job_that_was_sent_in_the_place_of_the_one_it_needed(lab):
    train = lab.submit("ann", CPU)
    evaluation = lab.submit("ann", CPU, after=train)
    lab.tick()
    finish(lab, train, exit_code=1)
    with pytest.raises(Refused, match=f"Run that one again first, with: labpod again {train}$"):
        lab.service.jobs.check_needed(lab.job(evaluation), [train])
    retrained = again(lab, train)
    assert again(lab, evaluation).waits_for == (retrained.id,)


def test_two_presses_of_the_same_run_again_make_one_job(lab):
    first = lab.submit("ann", CPU)
    lab.cancel(first)
    seen = lab.job(first)
    request = lab.table.jobs.whole_request(seen)
    sent = {lab.service.jobs.submit(seen.workload.account, request, DEFAULTS, seen).job.id for _ in range(2)}
    assert (sent, again(lab, first).id) == ({"2"}, "3")


# Sweeps


def test_a_sweep_of_ten_thousand_is_one_row_one_ticket_and_one_against_the_limit(make_lab):
    lab = make_lab(max_queued=2)
    sweep = lab.submit("ann", whole(), array="0-9999")
    finish(lab)
    assert (running(lab), lab.waiting()) == (["1_0", "1_1", "1_2"], ["ann"])
    (listed,) = map(job_model, lab.service.jobs.listed("ann"))
    assert (listed["id"], listed["state"], len(listed["devices"]), listed["queue_position"]) == (
        sweep,
        "running",
        3,
        1,
    )
    assert listed["message"].startswith("10,000 tasks: 3 running, 9,997 queued. The next one waits.")
    assert shown(lab, "1_9999")["message"] == "It waits for the tasks before it."
    lab.submit("ann", CPU)
    with pytest.raises(Refused, match="You may have 2"):
        lab.submit("ann", CPU, array="1")


def test_others_and_its_owners_later_jobs_take_turns_with_a_sweep(lab):
    lab.submit("ann", ALL, array="0-99")
    lab.tick()
    anns, bobs, order = lab.submit("ann", ALL), lab.submit("bob", ALL), []
    for _ in range(4):
        finish(lab, *running(lab))
        order += running(lab)
    assert order == [bobs, "1_1", anns, "1_2"]


def test_no_more_run_at_once_than_it_says_and_its_end_is_one_notice_with_counts(lab):
    sweep = lab.submit("ann", CPU, array="1,3,5-7%2")
    evaluation, report = (lab.submit("ann", CPU, **{key: sweep}) for key in ("after", "after_any"))
    after_one = lab.submit("ann", CPU, after=f"{sweep}_7")
    finish(lab)
    assert running(lab) == ["1_1", "1_3"]
    lab.cancel("1_6")
    finish(lab, "1_3", exit_code=4)
    assert running(lab) == ["1_1", "1_5"]
    finish(lab, "1_1", "1_5")
    assert (running(lab), lab.notices) == (["1_7"], [])
    finish(lab, "1_7")
    assert shown(lab, sweep)["message"] == (
        "5 tasks: 3 succeeded, 1 failed, 1 cancelled. The first to fail was 1_3. It ended with exit code 4."
    )
    assert (lab.job(evaluation).state, running(lab)) == ("cancelled", [report, after_one])
    assert len(lab.notices) == 2  # The sweep's, and that of the job that it cancelled.
    assert again(lab, sweep, failed=True).request.array == "3,6%2"


def test_cancelling_a_sweep_stops_its_tasks_and_makes_no_more(lab):
    sweep = lab.submit("ann", whole(), array="0-999")
    needs_the_last = lab.submit("ann", CPU, after=f"{sweep}_999")
    finish(lab)
    finish(lab, "1_0")
    lab.cancel(sweep)
    finish(lab)
    job = lab.job(sweep)
    assert (job.state, job.counts["succeeded"], job.counts["cancelled"]) == ("cancelled", 1, 999)
    assert [lab.job(each).state for each in ("1_1", "1_500", needs_the_last)] == ["cancelled"] * 3
    assert (lab.holds_nothing(), lab.waiting(), len(lab.machine.runs)) == (True, [], 4)


def test_a_sweep_whose_tasks_cannot_start_ends_after_a_few(lab):
    sweep = lab.submit("ann", whole(), "crash", array="0-9999")
    lab.wait(600)
    job = lab.job(sweep)
    assert (job.state, job.workload.reason.code, job.tally.made < 5) == ("failed", "failed_starts", True)
    assert (len(lab.notices), len(again(lab, sweep, failed=True).request.indices)) == (1, 10_000)


def test_a_deleted_users_sweeps_and_chains_end(lab):
    sweep = lab.submit("ann", whole(), array="0-999")
    later = lab.submit("ann", CPU, after_any=sweep)
    finish(lab)
    lab.table.rename_user(lab.accounts.pop("ann"), None)
    finish(lab)
    assert ([lab.job(each).state for each in (sweep, later)], len(lab.machine.runs)) == (["cancelled"] * 2, 3)


def test_old_sweeps_go_with_their_tasks_and_files(lab, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_ENDED_TASKS", 3)
    for _ in range(3):
        lab.submit("ann", CPU, array="0-1")
        finish(lab)
        finish(lab, *running(lab))
    kept = {path.name.partition(".")[0] for path in lab.folder.glob("jobs/[0-9]*")}
    assert (lab.job("1_0"), kept) == (None, {"2", "2_0", "2_1", "3", "3_0", "3_1"})


# Attempts


def test_a_job_waits_again_after_its_limit_until_its_attempts_are_used_up(lab):
    job_id = lab.submit("ann", ALL, time_limit=600, requeue=2)
    later = lab.submit("ann", CPU, after_any=job_id)
    lab.tick()
    lab.join_queue("bob", ALL)
    lab.tick(700)
    found = shown(lab, job_id)
    assert (lab.running(), found["state"], found["attempt"], found["exit_code"]) == (
        ["bob"],
        "queued",
        2,
        None,
    )
    assert (found["message"].startswith("Attempt 2 of 3 waits."), found["devices"], lab.notices) == (
        True,
        [],
        [],
    )
    lab.stop("bob")
    lab.wait(1500)
    found = shown(lab, job_id)
    assert [each["end_reason"] for each in found["attempts"]] == ["time_limit"] * 3
    assert (found["state"], found["attempt"], lab.machine.runs[job_id]) == ("failed", 3, 3)
    assert "That was the last of its 3 attempts." in found["message"]
    assert (running(lab), lab.notices) == ([later], [("ann", "job")])


@pytest.mark.parametrize(
    ("exit_code", "state"), [(0, "succeeded"), (1, "failed"), (137, "failed"), (143, "failed")]
)
def test_a_programs_own_end_is_its_last(lab, exit_code, state):
    job_id = lab.submit("ann", ALL, requeue=5)
    lab.tick()
    finish(lab, job_id, exit_code=exit_code)
    assert (lab.job(job_id).state, lab.machine.runs[job_id]) == (state, 1)


@pytest.mark.parametrize("looks", [0, 1], ids=["while it is stopped", "while it waits again"])
def test_a_cancel_is_for_good(lab, looks):
    job_id = lab.submit("ann", ALL, requeue=5)
    lab.tick()
    lab.table.runs.order_stop(lab.job(job_id).workload, because("card_lost"))
    for _ in range(looks):
        lab.service.run_monitor.look(list)
    lab.cancel(job_id)
    finish(lab)
    assert (lab.job(job_id).state, lab.machine.runs[job_id], lab.holds_nothing()) == ("cancelled", 1, True)


def test_each_task_has_its_own_attempts(lab):
    sweep = lab.submit("ann", whole(), array="0-1", time_limit=600, requeue=1)
    finish(lab)
    finish(lab, "1_0")
    lab.tick(700)
    finish(lab)
    finish(lab, "1_1")
    assert (lab.job(sweep).state, dict(lab.machine.runs)) == ("succeeded", {"1_0": 1, "1_1": 2})


def test_a_backup_with_no_journal_runs_no_attempt_task_or_follower_again(lab):
    trainer = lab.submit("ann", whole(), time_limit=600, requeue=3)
    sweep = lab.submit("ann", whole(), array="0-3%1")
    follower = lab.submit("ann", CPU, after_any=trainer)
    finish(lab)
    restore = lab.back_up()
    finish(lab, "2_0")
    lab.tick(700)
    finish(lab)
    finish(lab, trainer)
    finish(lab, follower)
    before = dict(lab.machine.runs)
    restore()
    lab.table.database.journal.file.remove()
    lab.wait(300)
    assert (dict(lab.machine.runs), running(lab)) == (before, ["2_1"])
    finish(lab, "2_1")
    assert {lab.job(each).workload.reason.code for each in (trainer, sweep, follower)} == {"from_a_backup"}


def test_a_task_that_runs_comes_back_as_a_job_if_table_and_journal_are_lost(lab):
    lab.submit("ann", whole(), array="4-5")
    finish(lab)
    lab.lose_table_and_journal()
    finish(lab)
    assert (lab.running_jobs(), lab.agrees()) == (["1_4", "1_5"], True)
    finish(lab, "1_4", "1_5")
    assert [job.state for job in lab.table.jobs.listed("ann")] == ["succeeded"] * 2


def test_a_job_whose_defaults_changed_gives_them_to_its_later_tickets(lab):
    sweep = lab.submit("ann", ALL, array="0-5")
    lab.table.jobs.set_defaults(lab.job("1_0"), own := replace(DEFAULTS, memory_mb=2048))
    lab.tick()
    assert [each.defaults for each in lab.table.tickets.all()] == [own] == [lab.job(sweep).defaults]


@pytest.mark.parametrize("how", ["cancelled", "owner_deleted", "owner_blocked"])
def test_what_runs_on_after_a_backup_can_still_be_ended_and_says_why(lab, how):
    sent = lab.submit("ann", whole()), lab.submit("ann", whole(), array="0-3%1")
    finish(lab)
    restore = lab.back_up()
    lab.submit("bob", CPU, after=lab.submit("bob", CPU))
    restore()
    lab.table.database.journal.file.remove()
    finish(lab)
    assert running(lab) == ["1", "2_0"]
    if how == "cancelled":
        for each in sent:
            lab.cancel(each)
    elif how == "owner_deleted":
        lab.table.rename_user(lab.accounts.pop("ann"), None)
    else:
        blocking.end_work(lab.table, {"ann"})
        assert lab.table.jobs.open_of({"ann"}) == []
    finish(lab)
    assert (running(lab), {lab.job(each).workload.reason.code for each in ("1", "2_0")}) == ([], {how})


def test_a_renamed_user_keeps_their_sweep_and_chain_and_no_home_is_given_meanwhile(lab):
    lab.cancel(lab.submit("old", CPU))
    lab.table.rename_user(lab.accounts.pop("old"), None)
    sweep = lab.submit("ann", CPU, array="0-1%1")
    last = lab.submit("ann", CPU, after=sweep)
    finish(lab)
    lab.table.rename_user(lab.account("ann"), "anna")
    lab.accounts["anna"] = replace(lab.accounts.pop("ann"), name="anna")
    for each in (f"{sweep}_0", f"{sweep}_1", last):
        with pytest.raises(HomeInUse), lab.table.database.writing() as connection:
            give_home(connection, "old", "anna")
        finish(lab, each)
    assert shown(lab, last, "anna")["state"] == "succeeded"
