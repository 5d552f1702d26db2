"""The JSON that the routes return. Outside programs rely on these keys."""

import math
import time
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any

from ..core.jobs.needs import Needs
from ..core.limits.exceptions import LimitException
from ..core.limits.gpu_time import HOUR_S
from ..core.placement.pool import Pool
from ..core.reservations.reservation import Reservation
from ..core.status.workload import WorkloadStatus
from ..core.wording.reasons import Reason, in_json, in_words
from ..scheduling.notices import advice_for
from ..scheduling.reservation_keeper import shortfall
from ..store.records import Run
from ..workspace.job import LOG_FOLDER, log_path
from .fairness import UserStanding
from .job_status import JobStatus


def gpu_models(pool: Pool) -> list[dict[str, Any]]:
    """Returns the JSON of every card, with its slices."""
    return [
        {
            "uuid": card.uuid,
            "index": card.index,
            "name": card.name,
            **({"node": card.node} if card.node else {}),
            "state": pool.state(card),
            "memory_mb": card.memory_mb,
            "granted_mb": None if card.memory_mb is None and not card.slices else pool.granted_mb(card),
            "used_mb": card.used_mb,
            "slices": [
                {
                    "uuid": piece.uuid,
                    "profile": piece.profile,
                    "memory_mb": piece.memory_mb,
                    "free": pool.slice_is_free(card, piece),
                }
                for piece in card.slices
            ],
        }
        for card in pool.inventory.cards
    ]


def workspace_model(workspace: WorkloadStatus, reader: str | None = None) -> dict[str, Any]:
    """Returns the JSON of one workspace.

    One that holds nothing shows the mode and profile it asked for, and no figures. `message` and each `text` are
    as its owner reads them, and their `parts` are for the user who is the `reader`.
    """
    owner = workspace.user if reader not in (None, workspace.user) else None
    grant, request, refusal = workspace.grant, workspace.request, workspace.activity.refusal
    return {
        "user": workspace.user,
        "server": workspace.server,
        "state": workspace.state,
        "gpu_mode": grant.mode if grant else request and request.gpu_mode,
        "devices": list(grant.devices) if grant else [],
        "mig_profile": grant.mig_profile if grant else request and request.mig_profile,
        "vram_limit_mb": grant and grant.vram_limit_mb,
        "vram_used_mb": workspace.vram_used_mb,
        "compute_percent": grant and grant.compute_percent,
        "compute_used_percent": workspace.busy_percent,
        "image": workspace.limits and workspace.limits.image,
        "shm_mb": workspace.limits and workspace.limits.shm_mb,
        "memory_limit_mb": workspace.limits and workspace.limits.memory_mb,
        "memory_used_mb": workspace.resources.memory_mb,
        "cpu_limit": workspace.limits and workspace.limits.cpus,
        "cpus_used": workspace.resources.cpus,
        "home_limit_mb": workspace.home and workspace.home.limit_mb,
        "home_used_mb": workspace.home and workspace.home.used_mb,
        "queue_position": workspace.place and workspace.place.position,
        "starts_by": iso(workspace.place.starts_by if workspace.place else None),
        "ends_at": iso(workspace.ends_at),
        "message": workspace.message,
        "message_parts": in_json(workspace.said, owner),
        "idle_s": None if workspace.idle_s is None else round(workspace.idle_s),
        "kept_until": iso(workspace.kept_until),
        "usual_keep_s": workspace.usual_keep_s,
        "notices": [_notice_model(each, owner) for each in workspace.notices],
        "last_refusal": refusal
        and {
            "asked_mb": refusal.asked_mb,
            "left_mb": refusal.left_mb,
            "age_s": refusal.age_s,
            "grow_to_mb": workspace.grow_to_mb,
        },
        "request": request and request.to_options(),
        "gpu": _gpu_access_model(workspace, owner),
    }


def _gpu_access_model(workspace: WorkloadStatus, owner: str | None) -> dict[str, Any]:
    access, place = workspace.gpu_access, workspace.place
    return {
        **vars(access),
        "last_request": access.last_request and access.last_request.to_options(),
        "on_demand": bool(workspace.request and workspace.request.on_demand),
        "waits_for": place and place.request.describe(),
        "why_parts": in_json((place.reason, place.standing) if place else None, owner),
    }


def _notice_model(notice: Reason, owner: str | None) -> dict[str, Any]:
    """Its `id` stays while it tells of the same thing, though a countdown may change its words."""
    return {
        "id": f"{notice.kind}:{notice.figures.get('job') or notice.figures.get('at') or ''}",
        "kind": notice.kind,
        "text": in_words(notice, brief=True),
        "parts": in_json(notice, owner, brief=True),
        "notebooks": notice.figures.get("notebooks") or (),
    }


def job_model(status: JobStatus) -> dict[str, Any]:
    """Returns the JSON of one job. After its end, `devices` are those that it had."""
    job, held, grant, attempt = status.job, status.held, status.grant, status.job.attempt
    return {
        "id": job.id,
        "user": status.user,
        "name": job.request.name,
        "command": list(job.request.command),
        "state": job.state,
        "exit_code": attempt.exit_code if attempt and job.ended_at else None,
        "devices": status.devices,
        "queue_position": status.position,
        "starts_by": iso(status.place.starts_by if status.place else None),
        "message": status.message,
        "end_reason": job.workload.reason.code if job.ended_at and job.workload.reason else None,
        "message_parts": in_json(status.said, brief=True),
        "summary_parts": in_json(status.summary),
        "options": job.request.options,
        "cwd": job.request.cwd,
        "time_limit_s": job.request.time_limit_s,
        "submitted_at": iso(job.submitted_at),
        "started_at": iso(job.started_at if job.state != "queued" else None),
        "ends_at": iso(status.ends_at),
        "ended_at": iso(job.ended_at),
        "vram_limit_mb": grant and grant.vram_limit_mb,
        "vram_used_mb": held and held.vram_used_mb,
        "log": f"{LOG_FOLDER}/{job.id}" if job.is_sweep else log_path(job.id),
        "after": list(job.request.after),
        "after_any": list(job.request.after_any),
        "waits_for": list(job.waits_for),
        "array": job.request.array if job.is_sweep else None,
        "tasks": job.counts or None,
        "task": job.task,
        "requeue": job.request.requeue,
        "preemptible": job.request.preemptible,
        "borrowed": any(each.is_borrowing for each in (status, *status.tasks)),
        "attempt": job.attempt_number,
        "most_attempts": job.most_attempts,
        "attempts": [
            _attempt_model(each, each.needs if each.exited_at else status.measured) for each in job.attempts
        ],
        **_needs_model(status.needs),
        "advice": in_words(advice_for(job)) or None,
        "larger": job.needs.larger if job.ended_at and job.state != "succeeded" else None,
        "snapshot": asdict(job.request.snapshot) if job.request.snapshot else None,
        "again_as": job.again_as,
    }


def _attempt_model(run: Run, needs: Needs | None) -> dict[str, Any]:
    return {
        "started_at": iso(run.started_at or run.began_at),
        "ended_at": iso(run.exited_at),
        "exit_code": run.exit_code,
        "end_reason": run.reason.code if run.reason and run.exited_at and run.exit_code != 0 else None,
        "message_parts": in_json(run.reason if run.exit_code != 0 else None, brief=True),
        "devices": list(run.grant.devices),
        **_needs_model(needs or Needs()),
    }


def _needs_model(needs: Needs) -> dict[str, int | None]:
    return {key: getattr(needs, key) for key in ("peak_vram_mb", "peak_memory_mb", "gpu_busy_percent")}


def reservation_model(reservation: Reservation) -> dict[str, Any]:
    """Returns the JSON of one reservation. `cards` are those that it has now, and `next_start` may be in the past."""
    period = reservation.next_period(time.time()) or reservation.periods[-1]
    return {
        "id": reservation.id,
        "name": reservation.name,
        "group": reservation.group,
        "options": reservation.options if reservation.group else None,
        "count": reservation.count if reservation.group else None,
        "start": iso(reservation.start),
        "end": iso(reservation.end),
        "weekly_until": iso(reservation.weekly_until),
        "timezone": reservation.timezone,
        "next_start": iso(period.start),
        "next_end": iso(period.end),
        "cards": list(dict.fromkeys(card for seat in reservation.seats for card in seat.cards)),
        "message": in_words(shortfall(reservation)) or None,
    }


def standing_model(standing: UserStanding) -> dict[str, Any]:
    """Returns the JSON of one user's GPU time."""
    use = standing.use

    def hours(length_s: float | None) -> float | None:
        return None if length_s is None else round(length_s / HOUR_S, 6)

    return {
        "user": standing.user,
        "gpu_hours": hours(use.week_s),
        "lately": hours(use.recent_s),
        "borrowed_lately": hours(use.borrowed_s),
        "weight": use.weight,
        "max_gpu_hours": hours(use.budget_s),
        "gpu_hours_left": hours(use.budget_left_s),
        "budget_back_at": iso(use.budget_back_at if 0 < use.budget_back_at < math.inf else None),
        "exceptions": [exception_model(standing.user, each) for each in standing.exceptions],
        "message": in_words(standing.said),
        "message_parts": in_json(standing.said),
    }


def exception_model(user: str, exception: LimitException) -> dict[str, Any]:
    """Returns the JSON of one exception."""
    return {
        "id": exception.id,
        "user": user,
        "limits": exception.limits,
        "until": iso(exception.until),
        "reason": exception.reason,
        "by": exception.by,
        "given_at": iso(exception.given_at),
    }


def iso(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="seconds")
