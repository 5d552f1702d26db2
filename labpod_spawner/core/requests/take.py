"""What a running workspace asks for when it takes a GPU, and the terms on which it then has it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from .. import typed
from ..errors import Refused, WrongValue
from ..limits.policy import Policy
from ..placement.grant import Limits
from ..wording.figures import duration, listed, quoted
from .request import GPU_KEYS, MODES, SIZES, Request, option_name, parse_request

TIME_LIMIT = "time_limit"
# Where the admin has set no lease.
MAX_TIME_S = 365 * 86400


@dataclass(frozen=True)
class Terms:
    """How a GPU was asked for inside a live run. A grant that came with its run has none of these.

    One that is `by_program` was asked for on demand, and goes back by itself. One that `has_waited` came from the
    queue, and may not have been used yet.
    """

    time_limit_s: float | None = None
    by_program: bool = False
    has_waited: bool = False

    def applied_to(self, policy: Policy) -> Policy:
        """Returns the policy for such a grant. A time limit is a lease that ends even if nobody waits."""
        if self.time_limit_s is None:
            return policy
        return replace(policy, max_lease=self.time_limit_s, lease_only_when_waiting=False)


def parse_take(options: Mapping[str, object], last: Request | None, policy: Policy) -> tuple[Request, Terms]:
    """Reads a take, or raises Refused. With no option that names a GPU, it is for the `last` one."""
    given = {key: value for key, value in options.items() if value not in (None, "")}
    times = [given.pop(key) for key in list(given) if option_name(key) == TIME_LIMIT]
    if last and set(map(option_name, given)).isdisjoint(GPU_KEYS):
        given |= last.gpu_options()
    request = parse_request(given, [TIME_LIMIT]).at_once
    if not request.wants_gpu:
        raise Refused(
            f"Say which GPU to take: a size, which is one of {listed(SIZES)}, or a gpu_mode, which is one of "
            f"{listed(MODES[1:])}."
        )
    return request, Terms(parse_time_limit(times[-1], policy.max_lease or MAX_TIME_S) if times else None)


def parse_time_limit(value: object, most_s: float) -> float:
    """Reads the time limit of a take or a job, in seconds, or raises WrongValue."""
    try:
        limit_s = typed.seconds(value)
    except ValueError as allowed:
        problem = f"It must be {allowed}."
    else:
        if limit_s <= most_s:
            return limit_s
        problem = f"The longest allowed is {duration(most_s)}."
    raise WrongValue(f"The time limit cannot be {quoted(value)}. {problem}", TIME_LIMIT, problem)


def needs_a_restart(request: Request, limits: Limits) -> str | None:
    """Names the option of a request that a container with these limits cannot be given while it runs."""
    if request.image not in (None, limits.image):
        return "image"
    return "cpus" if request.cpus not in (None, limits.cpus) else None


def raised(limits: Limits, memory_mb: int) -> Limits:
    """Returns the limits with this much RAM and the /dev/shm that goes with it. Neither is lowered."""
    if memory_mb <= limits.memory_mb:
        return limits
    kept_shm_mb = limits.shm_mb if limits.shm_mb > memory_mb // 2 else None
    return replace(limits, memory_mb=memory_mb, kept_shm_mb=kept_shm_mb, wanted_memory_mb=None)
