"""Jobs take turns, end for a stated reason, and run at most once whatever fails when."""

import shutil
from contextlib import suppress
from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Cancelled, LabPodError, NoRoom, Outage, Refused, StartFailed
from labpod_spawner.core.jobs.job import KEPT_DAYS, MOST_CPU_JOBS
from labpod_spawner.core.wording.reasons import because, in_words
from labpod_spawner.store.database import TableError
from labpod_spawner.store.records import ContainerLocation

from ..memory_engine import MemoryEngine
from .lab import CPU, whole

ALL = whole(3)


def lose_table(lab):
    lab.table.database.path.unlink(missing_ok=True)


def test_a_sweep_delays_nobodys_notebook_by_more_than_one_job_not_even_its_owners(lab):
    first, second, *_ = [lab.submit("ann", ALL) for _ in range(20)]
    lab.tick()
    lab.join_queue("ann", ALL)
    lab.join_queue("bob", ALL)
    lab.end_job(first)
    lab.tick()
    assert (lab.job(first).state, lab.running(), lab.running_jobs()) == ("succeeded", ["bob"], [])
    lab.stop("bob")
    lab.tick()
    assert lab.running() == ["ann"]
    lab.stop("ann")
    lab.tick()
    assert lab.running_jobs() == [second]


def test_caps_count_jobs_and_workspaces_together(make_lab):
    lab = make_lab(max_gpu_count=2, max_queued=2)
    lab.start("ann", whole())
    first, second = lab.submit("ann", whole()), lab.submit("ann", whole())
    for one_more in (lab.submit, lambda *asked: lab.join_queue(*asked, server="other")):
        with pytest.raises(Refused, match="You may have 2 in the queue at once"):
            one_more("ann", whole())
    with pytest.raises(Refused, match="your limit is 2"):
        lab.submit("bob", ALL)
    lab.tick()
    assert lab.running_jobs() == [first]
    assert "you already hold 2 of your limit of 2" in lab.service.jobs.find("ann", second).message


def test_jobs_with_no_gpu_run_a_few_at_a_time_for_each_user(lab):
    anns, bobs = [lab.submit("ann", CPU) for _ in range(9)], lab.submit("bob", CPU)
    lab.wait(120)
    assert lab.running_jobs() == [*anns[:MOST_CPU_JOBS], bobs]


def test_only_its_time_limit_ends_an_idle_job_and_a_waiting_one_does_not_expire(make_lab):
    lab = make_lab(idle_gpu_timeout=600, max_lease=600, queue_timeout=600, unopened_timeout=60)
    first, second = lab.submit("ann", ALL, time_limit="2h"), lab.submit("ann", ALL)
    lab.wait(7200, 600)
    assert lab.running_jobs() == [first]
    lab.wait(2400, 600)
    job = lab.job(first)
    assert (job.state, job.attempt.exit_code, lab.running_jobs()) == ("failed", 143, [second])
    assert in_words(job.workload.said) == "It ran out of time, and was stopped. Its time limit was 2 hours."
    assert lab.notices == [("ann", "idle_job"), ("ann", "job")]
    (day,) = lab.table.usage.since("", daily=False)
    assert (day.user, day.seconds.granted_s > 3 * 7200) == ("ann", True)


@pytest.mark.parametrize(
    ("by_owner", "grace_s", "told"), [(True, 10, []), (False, None, [("ann", "job")] * 2)]
)
def test_a_cancelled_job_gets_its_grace_and_its_owner_is_told_unless_they_did_it(
    lab, by_owner, grace_s, told
):
    ids = lab.submit("ann", ALL), lab.submit("ann", ALL)
    lab.tick()
    for each in ids:
        lab.cancel(each, "someone", by_owner=by_owner)
    lab.wait(120)
    assert [(job.state, in_words(job.workload.said)) for job in map(lab.job, ids)] == [
        ("cancelled", f"It was cancelled by {'its owner, ' * by_owner}someone.")
    ] * 2
    assert bool(lab.table.jobs.news()) != by_owner
    assert (list(lab.machine.graces_s.values()), lab.notices, lab.holds_nothing()) == ([grace_s], told, True)


def test_a_job_that_cannot_start_is_tried_three_times(lab):
    job_id = lab.submit("ann", ALL, "crash")
    lab.wait(300)
    job = lab.job(job_id)
    assert (job.state, in_words(job.workload.said)) == (
        "failed",
        "It left the queue, because its start failed 3 times. Its image is broken.",
    )


def test_deleting_a_user_cancels_their_jobs_and_the_next_of_that_name_sees_none(lab):
    ids = lab.submit("ann", ALL), lab.submit("ann", ALL)
    lab.tick()
    lab.table.rename_user(lab.accounts.pop("ann"), None)
    new = lab.submit("ann", CPU)
    lab.wait(180)
    assert [job.state for job in map(lab.job, ids)] == ["cancelled"] * 2
    assert [each.job.id for each in lab.service.jobs.listed("ann")] == lab.running_jobs() == [new]
    assert lab.service.jobs.find("ann", ids[0]) is None


def test_a_renamed_user_keeps_their_jobs(lab):
    job_id = lab.submit("ann", ALL)
    lab.table.rename_user(lab.account("ann"), "anna")
    lab.tick()
    assert lab.service.jobs.find("anna", job_id).job.state == "running"


@pytest.mark.parametrize("fault", ["crash", "outage", "lost table"])
def test_a_fault_at_any_step_neither_loses_a_job_nor_runs_it_twice(make_lab, fault):
    def run_through(lab, job_id):
        lab.tick()
        with suppress(KeyError):
            lab.end_job(job_id)
        lab.tick()

    sample = make_lab()
    job_id = sample.submit("ann", ALL)
    sample.steps.clear()
    run_through(sample, job_id)
    for number in range(len(sample.steps)):
        lab = make_lab()
        job_id = lab.submit("ann", ALL)
        happen = {
            "crash": lambda process: setattr(process, "is_dead", True),
            "outage": lambda process, lab=lab: setattr(lab.machine, "is_down", True),
            "lost table": lambda process, lab=lab: lose_table(lab),
        }
        with lab.at(number, happen[fault]), suppress(LabPodError):
            run_through(lab, job_id)
        lab.machine.is_down = False
        for _ in range(2):
            run_through(lab, job_id)
        assert (lab.job(job_id).state, lab.machine.runs[job_id], lab.holds_nothing()) == (
            "succeeded",
            1,
            True,
        ), number


class PendingPod:
    """A job whose Hub died while its container waited to run, as a pod does for a node or an image."""

    def __init__(self, lab, monkeypatch):
        self.job_id = lab.submit("ann", ALL, time_limit="1h")
        with lab.at_each_step(lambda process, name: setattr(process, "is_dead", name == "confirmed")):
            lab.tick()
        self._machine, self._name = lab.machine, lab.job(self.job_id).attempt.id
        self._change(is_alive=True)
        monkeypatch.setattr(MemoryEngine, "resume", lambda engine, run, container, abort: self.then(abort))
        # A pod that is stopped is gone, with its exit code.
        monkeypatch.setattr(MemoryEngine, "terminate", lambda *_: lab.machine.containers.pop(self._name))

    def _change(self, **changes):
        self._machine.containers[self._name] = replace(self._machine.containers[self._name], **changes)

    def get_a_node(self):
        """From here on, nobody can be sure that its command has not begun."""
        self._machine.begun.add(self._name)

    def run(self):
        self.get_a_node()
        self._machine.runs[self.job_id] += 1
        self._change(location=(location := ContainerLocation(self._name, 0, 0)))
        return location


@pytest.fixture
def pod(lab, monkeypatch):
    """The test sets its `then`, which is what happens while the service waits for it."""
    return PendingPod(lab, monkeypatch)


def test_a_pending_pod_that_comes_up_is_the_jobs_one_run_and_its_time_counts_from_then(lab, pod):
    def after_a_download(abort):
        lab.clock.now += 600
        return pod.run()

    pod.then = after_a_download
    lab.tick()
    job = lab.job(pod.job_id)
    assert (job.state, job.ends_at, lab.waiting()) == ("running", lab.clock.now + 3600, [])
    lab.end_job(pod.job_id)
    lab.wait(120)
    assert (lab.job(pod.job_id).state, lab.machine.runs[pod.job_id]) == ("succeeded", 1)
    assert lab.holds_nothing()


def test_a_job_whose_pending_pod_finds_no_node_keeps_its_place(lab, pod):
    def no_node(abort):
        raise NoRoom("Insufficient memory")

    pod.then = no_node
    lab.submit("ann", ALL)
    lab.tick()
    assert (lab.running_jobs(), lab.machine.runs, len(lab.machine.containers)) == (
        [pod.job_id],
        {pod.job_id: 1},
        1,
    )


def test_a_job_whose_pending_pod_fails_on_its_node_says_why_and_is_not_tried_again(lab, pod):
    def no_image(abort):
        pod.get_a_node()
        raise StartFailed("Its image cannot be pulled.")

    pod.then = no_image
    lab.wait(180)
    job = lab.job(pod.job_id)
    assert (job.state, in_words(job.workload.said), lab.notices) == (
        "failed",
        "Its image cannot be pulled.",
        [("ann", "job")],
    )
    assert (lab.machine.runs, lab.waiting(), lab.holds_nothing()) == ({}, [], True)


@pytest.mark.parametrize("how", ["cancelled", "owner deleted"])
def test_a_job_that_is_cancelled_while_its_pod_is_pending_never_runs(lab, pod, how):
    def cancelled_meanwhile(abort):
        if how == "cancelled":
            lab.cancel(pod.job_id)
        else:
            lab.table.rename_user(lab.accounts.pop("ann"), None)
        for _ in range(2):
            lab.service.run_monitor.look(list)
        if abort.is_set():
            raise Cancelled
        return pod.run()

    pod.then = cancelled_meanwhile
    lab.wait(180)
    assert (lab.job(pod.job_id).state, lab.machine.runs, lab.holds_nothing()) == ("cancelled", {}, True)


def test_an_old_backup_does_not_make_a_job_run_again_or_lose_a_newer_users(lab):
    done, running, waiting = (lab.submit("ann", ALL) for _ in range(3))
    restore = lab.back_up()
    newer = [lab.submit("bob", each) for each in (CPU, ALL)]
    lab.tick()
    lab.end_job(done)
    lab.tick()
    before = [lab.job(each).state for each in (done, running, waiting, *newer)]
    restore()
    lab.wait(180)
    assert [lab.job(each).state for each in (done, running, waiting, *newer)] == before
    assert set(lab.machine.runs.values()) == {1}


def test_a_job_that_waited_in_a_backup_is_not_run_on_an_empty_machine(lab):
    job_id = lab.submit("ann", ALL)
    restore = lab.back_up()
    restore()
    shutil.rmtree(lab.folder / "jobs")
    lab.tick()
    assert (lab.job(job_id).state, lab.machine.runs) == ("failed", {})


def test_while_the_table_takes_no_write_a_jobs_container_goes_first_and_its_exit_code_is_kept(lab):
    def refuse(process, step):
        if step == "write":
            raise TableError("database or disk is full")

    job_id = lab.submit("ann", ALL)
    lab.tick()
    lab.end_job(job_id, 28)
    with lab.at_each_step(refuse):
        lab.tick()
    assert lab.machine.containers == {}
    lab.tick()
    assert (lab.job(job_id).attempt.exit_code, lab.holds_nothing()) == (28, True)


def test_a_submission_that_failed_leaves_nothing_and_does_not_come_back(lab, monkeypatch):
    def no_space(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr("labpod_spawner.store.job_flow.add_ticket", no_space)
        with pytest.raises(LabPodError):
            lab.submit("ann", ALL)
    lose_table(lab)
    assert (lab.table.jobs.listed(None), lab.table.jobs.files.has("1")) == ([], False)


def test_a_job_that_ended_unseen_before_its_limit_did_not_run_out_of_time(lab):
    job_id = lab.submit("ann", ALL, time_limit=60)
    lab.tick()
    lab.end_job(job_id, 1)
    lab.clock.now += 3600
    lab.service.run_monitor.look(list)
    assert in_words(lab.job(job_id).workload.said) == "It ended with exit code 1."


def test_a_job_expires_once_the_machine_has_lacked_its_cards_for_the_queues_timeout(make_lab):
    lab = make_lab(queue_timeout=600)
    lab.start("bob", whole())
    job_id = lab.submit("ann", ALL)
    lab.wait(1200, 600)
    lab.machine.inventory = replace(lab.machine.inventory, cards=lab.machine.inventory.cards[:2])
    lab.wait(540)
    assert lab.job(job_id).state == "queued"
    lab.wait(240)
    assert lab.job(job_id).state == "failed"


@pytest.mark.parametrize(("code", "state"), [("registry_down", "failed"), ("fault", "queued")])
def test_a_job_keeps_its_card_from_others_only_for_the_queues_timeout_while_its_registry_is_down(
    make_lab, monkeypatch, code, state
):
    def download(engine, start):
        raise Outage(because(code, text="Its image could not be downloaded."))

    lab = make_lab(queue_timeout=600)
    monkeypatch.setattr(MemoryEngine, "prepare", download)
    job_id = lab.submit("ann", ALL)
    lab.wait(540)
    assert lab.job(job_id).state == "queued"
    lab.wait(300)
    assert (lab.job(job_id).state, "could not be downloaded" in str(lab.job(job_id).workload.reason)) == (
        state,
        True,
    )


def test_a_job_whose_container_and_table_are_both_gone_is_reported_and_the_rest_still_wait(lab):
    lost, waiting = lab.submit("ann", ALL), lab.submit("ann", ALL)
    lab.tick()
    lab.machine.containers.clear()
    lose_table(lab)
    lab.wait(120)
    assert (lab.job(lost).state, lab.running_jobs(), lab.machine.runs[lost]) == ("failed", [waiting], 1)
    assert "how it ended is not known" in in_words(lab.job(lost).workload.said)


def test_old_jobs_are_forgotten_and_their_ids_are_not_given_again(lab):
    ids = [lab.submit("ann", CPU) for _ in range(3)]
    lab.tick()
    for each in ids:
        lab.end_job(each)
    lab.wait(120)
    lab.tick(KEPT_DAYS * 86400 - 7200)
    assert len(lab.service.jobs.listed("ann")) == 3
    lab.tick(7200)
    lose_table(lab)
    assert [lab.table.jobs.get(each) for each in ids[:2]] == [None, None]
    assert lab.submit("ann", CPU) == str(int(ids[-1]) + 1)
