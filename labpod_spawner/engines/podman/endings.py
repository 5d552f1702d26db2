"""What only this machine knows of a run: whether a job's command began, and why its container ended."""

from contextlib import suppress

from ...core.wording.endings import SIGKILL_EXIT, ended_with
from ...core.wording.figures import MB
from ...core.wording.reasons import Reason, because
from ...gpu.processes import restarted_since
from ...guard.files import GuardFiles
from ...scheduling.engine import Container
from ...store.records import Run
from .host import PodmanHost

CUT_SHORT = because("cut_short", what="The Hub or Podman stopped")


def has_begun(host: PodmanHost, run: Run) -> bool:
    """Tells whether the launcher has said that it runs the command. It does so on disk, before it does."""
    report = host.report_of(run)
    return bool(report and report.job_began)


def has_not_begun(host: PodmanHost, run: Run) -> bool:
    """Tells whether the report shows that the command has not run. One that cannot be read shows nothing."""
    if report := host.report_of(run):
        return not report.job_began
    with suppress(OSError):
        return (host.report_dir / run.id).stat().st_size == 0
    return False


def explain(host: PodmanHost, run: Run, container: Container | None) -> Reason:
    """Returns why a run's container is not alive."""
    if restarted_since(run.created_at):
        return because("machine_restarted")
    if run.state != "running" and not run.workload.is_job:
        return CUT_SHORT
    if container is None:
        return because("container_removed")
    if (exit_code := container.exit_code) is None:
        return because("container_stopped")
    report = host.report_of(run)
    if report and report.job_was_stopped:
        return because("stopped_outside")
    for_ram = report and (
        report.job_ran_out_of_ram or (report.server_ran_out_of_ram and exit_code == SIGKILL_EXIT)
    )
    reason = ended_with(exit_code, run.limits.memory_mb, for_ram=bool(for_ram))
    if reason.code == "killed" and report and report.job_began and not report.job_ended:
        return reason.adding(with_its_container=True)
    with suppress(OSError):
        if run.workload.is_job and (ledger := GuardFiles(host.guard_dir / run.id).read()).refused_ns:
            asked_mb, left_mb = -(-ledger.refused_bytes // MB), ledger.refused_left_bytes // MB
            return reason.adding(cap_mb=run.grant.vram_limit_mb, asked_mb=asked_mb, left_mb=left_mb)
    return reason
