"""The machine's clock jumps ahead, as with a bad time server, and perhaps comes back."""

from labpod_spawner.store.clock import DOUBT_S, DoubtingClock

from .lab import whole

DAY_S = 86400


def test_a_jump_ahead_and_back_stops_and_deletes_nothing(make_lab):
    lab = make_lab(max_lease=DAY_S, queue_timeout=DAY_S)
    ended = lab.submit("ann", whole())
    lab.tick()
    lab.end_job(ended)
    running = lab.submit("ann", whole(), time_limit="2h")
    lab.start("bo", whole())
    lab.wait(120)
    lab.join_queue("cy", whole(2))
    booked, _ = lab.book(7 * DAY_S, 3600)
    used_before = lab.table.usage.since("2000-01-01")

    for wrong_by_s in (7 * DAY_S + 60, 800 * DAY_S, 0):
        lab.clock.wrong_by_s = wrong_by_s
        lab.wait(600)
    assert lab.table.reservations.all() == [booked]
    assert (lab.running(), lab.running_jobs(), lab.waiting()) == (["bo"], [running], ["cy"])
    assert lab.job(ended).state == "succeeded"
    used = lab.table.usage.since("2000-01-01")
    assert {each.day for each in used_before} <= {each.day for each in used}
    assert sum(each.seconds.granted_s for each in used) < 2 * 3600


def test_a_reservation_outlasts_a_clock_that_is_wrong_for_days(lab):
    booked, _ = lab.book(7 * DAY_S, 3600)
    lab.clock.wrong_by_s = 800 * DAY_S
    lab.wait(2 * DAY_S, every_s=DAY_S / 4)
    lab.book(801 * DAY_S, 3600)
    assert booked not in lab.table.reservations.all()
    lab.clock.wrong_by_s = 0
    assert booked in lab.table.reservations.all()


def test_a_jump_that_lasts_is_taken(lab):
    job_id = lab.submit("ann", whole(), time_limit="5h")
    lab.tick()
    lab.clock.wrong_by_s = DAY_S
    lab.wait(DOUBT_S + 600, every_s=300)
    assert lab.job(job_id).state == "failed"


def test_only_so_many_past_reservations_are_kept(lab, monkeypatch):
    monkeypatch.setattr("labpod_spawner.store.reservations.MOST_RESERVATIONS", 2)
    for _ in range(5):
        last, _ = lab.book(3600, 3600)
        lab.tick(DAY_S)
    lab.clock.wrong_by_s = -10 * DAY_S
    kept = lab.table.reservations.all()
    assert (len(kept), kept[-1].id) == (3, last.id)


def test_a_machine_that_boots_with_its_clock_ahead_forgets_no_job(lab, monkeypatch):
    ended = lab.submit("ann", whole())
    lab.tick()
    lab.end_job(ended)
    lab.submit("ann", whole())
    lab.wait(120)
    lab.clock.wrong_by_s = 800 * DAY_S
    monkeypatch.setattr("labpod_spawner.store.clock._clock", DoubtingClock())
    lab.table.jobs.forget_old()
    assert lab.job(ended).state == "succeeded"
