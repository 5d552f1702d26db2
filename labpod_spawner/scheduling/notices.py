"""Makes the notices of jobs that have ended, of reservations, and of a GPU that comes and goes."""

from collections.abc import Sequence

from ..core.jobs.needs import advice
from ..core.reservations.calendar import Departure, Occurrence
from ..core.status.workload import Program, QueuePlace
from ..core.wording.reasons import Reason, because
from ..store.records import Job, Run

MOST_NAMED = 5


def job_news(job: Job) -> Reason:
    """Tells a job's owner that it has ended, and how."""
    state = "was cancelled" if job.state == "cancelled" else job.state
    return because(
        "job_news",
        job=job.id,
        name=job.request.name,
        state=state,
        at=job.ended_at,
        why=how_it_ended(job) or None,
    )


def how_it_ended(job: Job) -> tuple[Reason, ...]:
    """Returns what is said of a job that has ended."""
    reason = job.workload.reason
    needed_time = reason and reason.code == "time_limit" and not job.request.requeue
    more_time = because("try_requeue") if needed_time else None
    return tuple(filter(None, (task_counts(job), *job.workload.said, more_time, advice_for(job))))


def advice_for(job: Job) -> Reason | None:
    """Says what an ended job needed, and what to ask for next time."""
    reason = job.workload.reason
    ran_through = job.state == "succeeded" or (
        job.counts.get("succeeded") or (reason and reason.code == "time_limit")
    )
    return advice(job.needs, ran_through=bool(ran_through)) if job.ended_at else None


def task_counts(job: Job) -> Reason | None:
    """Says how many of a sweep's tasks are in each state."""
    if not job.is_sweep:
        return None
    said = tuple(
        because("in_state", count=count, state=state) for state, count in job.counts.items() if count
    )
    return because("task_counts", count=len(job.request.indices), counts=said)


def jobs_notice(news: Sequence[tuple[Job, int]]) -> Reason:
    """Returns one notice for a user's jobs of the last day. `news` has the latest of each state, with a count."""
    latest = max((job for job, _ in news), key=lambda job: job.ended_at or 0)
    counts = tuple(
        because("job_count", count=count, state=job.state.replace("cancelled", "got cancelled"))
        for job, count in news
    )
    return job_news(latest).adding(counts=counts if sum(count for _, count in news) > 1 else None)


def departure_warning(departure: Departure, run: Run) -> Reason:
    """Warns the owner of a workspace or a job that a reservation needs its GPU."""
    title, is_job = departure.occurrence.reservation.title, run.workload.is_job
    return because(
        "reservation_warning", is_job=is_job, stays=run.takes_gpus, stop_at=departure.stop_at, title=title
    )


def maintenance_notice(occurrence: Occurrence, card_count: int) -> Reason:
    """Tells everyone of maintenance that is coming or under way."""
    name, count = occurrence.reservation.name, len(occurrence.reservation.seats)
    return because(
        "maintenance",
        count=count if count < card_count else None,
        at=occurrence.start,
        until=occurrence.end,
        name=name,
    )


def program_names(programs: Sequence[Program]) -> tuple[Reason, ...]:
    """Names the first few of these programs. A notebook stands once for all of its processes."""
    names = [because("notebook", path=path) for path in _notebooks(programs)]
    names += [
        because("program", name=it.name, pid=it.pid, is_server=it.is_server)
        for it in programs
        if not it.notebook
    ]
    more = len(names) - MOST_NAMED
    return (*names[:MOST_NAMED], because("more_programs", count=more)) if more > 0 else tuple(names)


def _notebooks(programs: Sequence[Program]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.notebook for each in programs if each.notebook))


def missed_notice(programs: Sequence[Program]) -> Reason | None:
    """Names the programs that gave up on CUDA before their workspace had a GPU, if there are any."""
    if not (names := program_names(programs)):
        return None
    notebooks = _notebooks(programs)[:MOST_NAMED]
    return because(
        "gpu_missed", programs=names, is_one=len(names) == 1, count=len(programs), notebooks=notebooks
    )


def wait_notice(place: QueuePlace, usual_s: float | None) -> Reason:
    """Says where a program stands that waits for a GPU. `usual_s` is how long such programs keep one."""
    when = None if place.starts_by or usual_s else place.when
    figures = {
        "what": place.request.describe(),
        "position": place.position,
        "why": place.reason,
        "when": when,
    }
    return Reason("gpu_wait", {**figures, "starts_at": place.starts_by, "usual_s": usual_s})
