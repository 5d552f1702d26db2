"""What only this machine knows of a job: whether its command began, and why it or a server ended."""

from contextlib import suppress

from ...core.wording import MB, mb
from ...gpu.processes import restarted_since
from ...guard.files import GuardFiles
from ...scheduling.engine import Container
from ...scheduling.messages import ended_with, job_ended_with, out_of_ram
from ...store.records import GrantRecord
from .host import PodmanHost


def has_begun(host: PodmanHost, record: GrantRecord) -> bool:
    """Tells whether the launcher has said that it runs the command. It does so on disk, before it does."""
    report = host.report_of(record)
    return bool(report and report.job_began)


def has_not_begun(host: PodmanHost, record: GrantRecord) -> bool:
    """Tells whether the report shows that the command has not run. One that cannot be read shows nothing."""
    if report := host.report_of(record):
        return not report.job_began
    with suppress(OSError):
        return (host.report_dir / record.id).stat().st_size == 0
    return False


def outcome(host: PodmanHost, record: GrantRecord, container: Container | None) -> tuple[int | None, str]:
    """Returns a job's exit code if that is known, and what its owner is told unless it is 0."""
    if restarted_since(record.leased_at):
        return None, "It failed, because the machine restarted. It was not run again."
    if container is None:
        return None, "Its container was removed outside the Hub, so how it ended is not known."
    if container.exit_code is None:
        return None, "Its container stopped, most likely because the machine restarted. It was not run again."
    if container.exit_code == 0:
        return 0, ""
    report = host.report_of(record)
    if report and report.job_ran_out_of_ram:
        return container.exit_code, out_of_ram(record)
    return container.exit_code, job_ended_with(record, container.exit_code) + _refusal(host, record)


def why_server_ended(host: PodmanHost, record: GrantRecord, exit_code: int) -> str:
    """Explains the exit code of a workspace's server."""
    report = host.report_of(record)
    return ended_with(record, exit_code, for_ram=bool(report and report.server_ran_out_of_ram))


def _refusal(host: PodmanHost, record: GrantRecord) -> str:
    with suppress(OSError):
        ledger = GuardFiles(host.guard_dir / record.id).read()
        if ledger.refused_ns:
            return (
                f" It had met its VRAM cap of {mb(record.grant.vram_limit_mb or 0)}: it asked for "
                f"{mb(-(-ledger.refused_bytes // MB))} with {mb(ledger.refused_left_bytes // MB)} left."
            )
    return ""
