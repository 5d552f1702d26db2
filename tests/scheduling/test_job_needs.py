"""What a job needed, the advice from that, and a job that holds a GPU and does not use it."""

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.wording.reasons import because, in_words
from labpod_spawner.hub.templates import environment
from labpod_spawner.service.outbox import news_in

from .lab import CPU, SHARE, SLICE, whole
from .test_job_chains import again, finish, shown


def run(lab, options, *used_mb, busy=True, **body):
    job_id = lab.submit("ann", options, **body)
    lab.tick(1)
    run_id = lab.job(job_id).attempt.id
    lab.machine.computing |= {run_id} if busy else set()
    for each in used_mb:
        lab.machine.vram_mb[run_id] = each
        lab.tick(1)
    return job_id


def test_the_peak_outlives_the_service_and_the_advice_is_granted_as_it_is(lab):
    job_id = run(lab, whole(), 2000, 9216, 3000)
    lab.service = type(lab.service)(lab)
    lab.tick(1)
    assert shown(lab, job_id)["peak_vram_mb"] == 9216
    finish(lab, job_id)
    found = shown(lab, job_id)
    assert (found["peak_vram_mb"], found["gpu_busy_percent"], found["peak_memory_mb"]) == (9216, 50, None)
    assert found["message"] == found["advice"] == "It peaked at 9 GB of 80 GB. `--memory 12GB` would do."
    assert lab.job(run(lab, {**SHARE, "gpu_memory_mb": "12GB"})).state == "running"


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        (whole(2), {}),
        ({**SHARE, "gpu_memory_mb": 13000}, {}),
        (whole(), {"max_gpu_memory_mb": 8192, "max_mig_slices": 0}),
    ],
)
def test_no_size_is_advised_that_saves_nothing_or_could_not_be_had(make_lab, options, policy):
    lab = make_lab(**policy)
    finish(lab, job_id := run(lab, options, 9216))
    assert ("It peaked at" in (said := shown(lab, job_id)["advice"]), "--" in said) == (True, False)


def test_where_no_share_would_do_a_smaller_size_is_advised(make_lab):
    lab = make_lab(max_gpu_memory_mb=1024)
    finish(lab, job_id := run(lab, whole(), 4000))
    assert shown(lab, job_id)["advice"] == "It peaked at 3.9 GB of 80 GB. `--size light` would do."
    assert 5000 <= lab.job(run(lab, {"size": "light"})).attempt.grant.vram_limit_mb <= 40960


def test_a_job_that_failed_early_gets_no_advice_and_what_cannot_be_known_is_null(lab):
    finish(lab, failed := run(lab, whole(), 500), exit_code=1)
    on_a_slice, on_cpu = run(lab, SLICE, 500), run(lab, CPU, 0)
    finish(lab, on_a_slice, on_cpu)
    assert shown(lab, failed)["advice"] is None
    assert (shown(lab, on_a_slice)["gpu_busy_percent"], shown(lab, on_cpu)["peak_vram_mb"]) == (None, None)


@pytest.mark.parametrize(
    ("options", "flags"),
    [({**SHARE, "gpu_memory_mb": 8192}, "--memory 16GB"), (SLICE, "--size medium"), (whole(), None)],
)
def test_after_it_ran_out_it_can_be_run_again_larger(lab, options, flags):
    job_id = run(lab, options, 100)
    lab.table.jobs.files.save_output(
        job_id, b"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n"
    )
    finish(lab, job_id, exit_code=1)
    found = shown(lab, job_id)
    assert "Its log ends: torch.OutOfMemoryError" in found["message"]
    assert "2 GiB. It needs more" in found["message"]
    if flags is None:
        assert "offers no more" in found["advice"]
        with pytest.raises(Refused, match="offers no more"):
            again(lab, job_id, larger=True)
        return
    assert found["advice"] == f"It needs more GPU memory: run it again with `{flags}`."
    larger = again(lab, job_id, larger=True)
    lab.tick()
    assert lab.job(larger.id).attempt.grant.vram_limit_mb >= 1.5 * found["vram_limit_mb"]


def test_a_programs_own_words_do_not_leave_the_hub(lab):
    job_id = run(lab, CPU)
    lab.table.jobs.files.save_output(job_id, b"KeyError: 'patient 7'\n")
    lab.service.table.events.mark_told = lambda ids: None
    finish(lab, job_id, exit_code=1)
    told = [in_words(it[1]) for event in lab.table.events.new() if (it := news_in(event, lab.table))]
    assert ("patient 7" in shown(lab, job_id)["message"], told[-1][-12:]) == (True, "exit code 1.")


def test_a_short_jobs_course_reaches_its_end(lab):
    finish(lab, job_id := run(lab, whole(), *[500] * 4))
    assert lab.table.jobs.files.course(job_id).ran_s >= 3


def test_a_job_that_never_used_its_gpu_or_ran_out_of_time_is_told_what_to_do(lab):
    short, long = run(lab, whole(), 0, busy=False), run(lab, whole(), 0, busy=False, time_limit=300)
    finish(lab, short)
    lab.wait(400, 2)
    assert shown(lab, short)["message"] is None
    assert "`--requeue 3` gives it three more attempts. It never used its GPU." in shown(lab, long)["message"]


def test_a_page_draws_advice_as_code_and_a_programs_words_as_text():
    said = because("last_words", text="`<b>` `--x <b>`"), because("ask_for_more", flags="--memory 8GB")
    drawn = environment().filters["words"](said)
    assert (drawn.count("<code"), ">--memory 8GB</code>" in drawn, "<b>" in drawn) == (1, True, False)


def test_a_sweeps_log_has_each_bar_once(lab):
    sweep = lab.submit("ann", CPU, array="0")
    finish(lab)
    lab.table.jobs.files.save_output(f"{sweep}_0", b"\r1/2\r2/2\ndone\n")
    finish(lab, f"{sweep}_0")
    assert lab.service.jobs.output(lab.job(sweep)) == f"==> {sweep}_0 <==\n2/2\ndone\n"


def test_a_sweeps_advice_does_for_its_largest_task(lab):
    sweep = lab.submit("ann", whole(), array="0-2")
    finish(lab)
    for index, used_mb in enumerate((3000, 16000, 1000)):
        lab.machine.vram_mb[lab.job(f"{sweep}_{index}").attempt.id] = used_mb
    finish(lab)
    finish(lab, "1_0", "1_1", "1_2")
    assert (
        shown(lab, sweep)["message"]
        == "3 tasks: 3 succeeded. It peaked at 15.6 GB of 80 GB. `--memory 20GB` would do."
    )


def test_the_owner_of_an_idle_job_is_told_once_after_half_an_hour_and_it_runs_on(lab):
    lab.start("ann", CPU)
    idle, busy, _ = run(lab, whole(), 100, busy=False), run(lab, whole(), 100), run(lab, CPU)
    lab.wait(1740)
    assert lab.notices == []
    lab.wait(7200, 600)
    assert (lab.notices, lab.running_jobs()[:2]) == ([("ann", "idle_job")], [idle, busy])
    for said in (shown(lab, idle)["message"], in_words(lab.status("ann").notices)):
        assert "has held a GPU for 30 minutes without using it" in said
    lab.machine.computing.add(lab.job(idle).attempt.id)
    lab.tick()
    assert shown(lab, idle)["message"] is None


def test_the_admin_can_have_it_stopped_after_a_warning_and_that_is_its_own_fault(make_lab):
    lab = make_lab(idle_job_timeout=3600)
    idle, late = (run(lab, whole(), 100, busy=False, requeue=2) for _ in range(2))
    lab.wait(3000)
    assert "It will be stopped at" in shown(lab, idle)["message"]
    lab.machine.computing.add(lab.job(late).attempt.id)
    lab.wait(780)
    assert (shown(lab, idle)["end_reason"], lab.running_jobs()) == ("idle_job", [late])


def test_a_renewal_that_only_ones_own_job_blocks_says_so(make_lab):
    lab = make_lab(max_lease=3600)
    lab.start("ann", whole(3))
    lab.submit("ann", whole())
    with pytest.raises(Refused, match="Nobody else waits, but a job or workspace of your own"):
        lab.service.routes.keep("ann", "", renew=True)
    lab.submit("bob", whole())
    with pytest.raises(Refused, match="Someone is waiting"):
        lab.service.routes.keep("ann", "", renew=True)
