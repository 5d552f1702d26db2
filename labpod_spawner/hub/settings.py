"""`c.LabPod`: what the spawner and the service share."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from ipaddress import ip_address
from typing import Any

from pydantic import TypeAdapter
from traitlets import TraitError
from traitlets.config import Configurable

from ..core import notifications, typed
from ..core.limits.policy import GROUP_LIMITS, Policy
from ..core.requests.request import MIN_CPUS, MIN_MEMORY_GB, MIN_SHARE_MB, MODES
from ..core.wording.figures import listed, quoted, suggestion
from .mail_settings import USUAL_PORTS, sender
from .traits import Setting, host_path, image_name, list_of, matching, optional

_POLICY = TypeAdapter(Policy)


def _count(value: Any) -> int:
    return typed.whole_number(value, least=0)


def _device(value: Any) -> str:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return str(value)
    if isinstance(value, str) and typed.text(value):
        return typed.text(value)
    raise ValueError("a UUID, an index or a pattern for a card's name")


def _port(value: Any) -> int:
    if (port := _count(value)) > 65535:
        raise ValueError("a port from 1 to 65535, or 0 for any free one")
    return port


def _server_port(value: Any) -> int:
    if not 0 < (port := _count(value)) <= 65535:
        raise ValueError("a port from 1 to 65535")
    return port


def _address(value: Any) -> str:
    try:
        return str(ip_address(str(value).strip()))
    except ValueError:
        raise ValueError("an IP address of the Hub's host that the proxy can reach") from None


def _time_or_off(value: Any) -> float | None:
    is_off = value is None or str(value).strip().lower() in ("0", "off", "false")
    return None if is_off else typed.seconds(value)


def _hours(value: Any) -> float:
    with suppress(ValueError):
        return typed.number(value, 0)
    with suppress(ValueError):
        return typed.seconds(value) / 3600
    raise ValueError("a number of hours, such as 100 or '90 min'")


def read_limit(name: str, value: object) -> Any:
    """Reads a limit as the setting of that name does, or raises ValueError with what it allows."""
    return getattr(LabPod, name).read(value)


def _group_policies(value: Any) -> dict[str, dict[str, Any]]:
    """Each limit is read as the setting of the same name is."""
    if not isinstance(value, Mapping) or not all(isinstance(each, Mapping) for each in value.values()):
        raise ValueError("a dict from a Hub group to its limits, such as {'students': {'max_gpu_count': 1}}")
    policies: dict[str, dict[str, Any]] = {}
    for group, limits in value.items():
        for name, limit in limits.items():
            where = f"c.LabPod.group_policies[{quoted(group)}]"
            if name not in GROUP_LIMITS:
                hint = suggestion(str(name), GROUP_LIMITS)
                raise TraitError(
                    f"{where} has no limit {quoted(name)}.{hint} The limits are {listed(GROUP_LIMITS)}."
                )
            try:
                policies.setdefault(str(group).strip(), {})[name] = read_limit(name, limit)
            except ValueError as allowed:
                raise TraitError(
                    f"{name} in {where} cannot be {quoted(limit)}. It must be {allowed}."
                ) from None
    return policies


class LabPod(Configurable):
    """The settings that hold on any engine: the policy, the queue, reclaim and the service."""

    gpu_modes = Setting(
        list_of(lambda value: typed.one_of(value, MODES), may_be_empty=False),
        list(Policy.gpu_modes),
        help="The modes that users may choose, out of none, whole, shared and mig.",
    )
    max_gpu_count = Setting(
        optional(_count),
        None,
        help="Whole cards that one user may hold over all their workspaces, such as 2.",
    )
    max_mig_slices = Setting(
        optional(_count), None, help="MIG slices that one user may hold over all their workspaces, such as 1."
    )
    max_gpu_memory_mb = Setting(
        optional(lambda value: typed.megabytes(value, MIN_SHARE_MB)),
        None,
        help="The most that the VRAM caps of one user's running shares may add up to, such as '40 GB'.",
    )
    max_compute_percent = Setting(
        optional(lambda value: typed.percent(value, most=None)),
        Policy.max_compute_percent,
        help="The most that the compute percentages of one user's running shares may add up to.",
    )
    max_gpu_hours = Setting(
        optional(_hours),
        None,
        help="One user's [budget](fair-share.md#budgets) of GPU-hours over the last 7 days, such as 100.",
    )
    weight = Setting(
        lambda value: typed.number(value, 0.001),
        Policy.weight,
        help="A user's claim to GPU time beside others'. Set it in `group_policies`: 2 gets twice the hours of 1.",
    )
    fair_share_half_life = Setting(
        typed.seconds,
        Policy.fair_share_half_life,
        help="After this long, past GPU time counts half in the order of the queue.",
    )
    shared_fractions = Setting(
        list_of(typed.fraction, may_be_empty=False),
        list(Policy.shared_fractions),
        help="The parts of a card that the picker gives as shares: Light the smallest, Medium the largest.",
    )
    compute_overcommit = Setting(
        lambda value: typed.number(value, 0.01),
        Policy.compute_overcommit,
        help="What the compute shares on one card may add up to, in cards. With 2, they may reach 200%.",
    )
    exclude_gpus = Setting(
        list_of(_device),
        [],
        help="Cards and slices never granted: UUIDs, indices or name patterns, such as [0, 'T400*']. "
        "Indices can change at a reboot.",
    )
    max_memory_gb = Setting(
        optional(lambda value: typed.gigabytes(value, MIN_MEMORY_GB)),
        None,
        help="If set, users may choose their RAM, up to this over all their workspaces, such as 128.",
    )
    max_cpus = Setting(
        optional(lambda value: typed.number(value, MIN_CPUS)),
        None,
        help="If set, users may choose their CPUs, up to this over all their workspaces, such as 16.",
    )
    images = Setting(
        list_of(image_name), [], help="Images that users may choose besides the spawner's own `image`."
    )
    mig_profiles = Setting(
        optional(list_of(lambda value: typed.text(value).lower())),
        None,
        help="If set, only slices of these profiles are offered, such as ['1g.10gb'].",
    )
    memory_overcommit = Setting(
        optional(lambda value: typed.number(value, 0.01)),
        None,
        help="If set, all workspaces' memory limits may add up to this many times the host's RAM, such as 1.5.",
    )
    total_memory_gb = Setting(
        optional(lambda value: typed.gigabytes(value, 2 * MIN_MEMORY_GB)),
        None,
        help="The RAM that all workspaces and jobs may use together, such as 200. Unset, it is the machine's, less "
        "2 GB and 5% for the Hub and the system. Podman only.",
    )
    idle_gpu_timeout = Setting(
        _time_or_off, None, help="Stop a GPU workspace that has been idle for this many seconds, or '2h'."
    )
    idle_gpu_warning = Setting(
        typed.seconds,
        Policy.idle_gpu_warning,
        help="How long before an idle or lease stop its owner is warned.",
    )
    idle_only_when_waiting = Setting(
        typed.flag, False, help="Stop idle workspaces only while someone waits for a GPU."
    )
    max_keep = Setting(
        optional(typed.seconds),
        Policy.max_keep,
        help="The longest that a user may ask to keep an idle workspace, such as '4h'. None is no limit.",
    )
    max_lease = Setting(
        _time_or_off, None, help="The longest that a GPU is held without a renewal, such as '3 days'."
    )
    lease_only_when_waiting = Setting(
        typed.flag, False, help="Let a lease run on until someone waits for its GPU, and warn as usual then."
    )
    max_queued = Setting(
        optional(_count),
        Policy.max_queued,
        help="The most workspaces and jobs that one user may have in the queue.",
    )
    max_job_time = Setting(
        typed.seconds,
        Policy.max_job_time,
        help="A job's longest time limit, and its default one, such as '3 days'.",
    )
    idle_job_timeout = Setting(
        _time_or_off,
        None,
        help="Stop a job that has not used its GPU for this long, after a warning. Unset, its owner is only told.",
    )
    queue_timeout = Setting(
        typed.seconds, Policy.queue_timeout, help="How long a workspace's ticket waits before it expires."
    )
    queue_hold = Setting(
        typed.seconds,
        Policy.queue_hold,
        help="How long a GPU is held for someone who waits in a CPU workspace that must restart to have it.",
    )
    gpu_linger = Setting(
        typed.seconds,
        Policy.gpu_linger,
        help="How long a workspace on demand keeps its GPU after the last program that used it has ended.",
    )
    unopened_timeout = Setting(
        typed.seconds,
        Policy.unopened_timeout,
        help="How long a start from the queue may stay unopened and idle while someone else waits.",
    )
    show_holders = Setting(
        typed.flag, False, help="Whether users see the names of those who hold and wait for GPUs."
    )
    ssh = Setting(
        typed.flag, True, help="Whether users may ssh into their workspaces, through the Hub's own address."
    )
    ssh_token_lifetime = Setting(
        typed.seconds, Policy.ssh_token_lifetime, help="How long a token for ssh works, such as '90 days'."
    )
    notice_webhook = Setting(
        optional(matching(r"https?://\S+", "an http or https URL")),
        None,
        help="A URL that is sent each notice of the queue, of reclaim and of a job's end, as JSON.",
    )
    smtp_host = Setting(
        optional(
            matching(
                r"[\w.-]+|[\da-fA-F.]*:[\da-fA-F.]*:[\da-fA-F.:]*", "a host's name or address, with no port"
            )
        ),
        None,
        help="The mail server through which users get [e-mail](notifications.md#for-admins). Unset, none is sent.",
    )
    smtp_port = Setting(
        optional(_server_port),
        None,
        help="Its port. Unset, it is 587 for starttls, 465 for tls and 25 for none.",
    )
    smtp_security = Setting(
        lambda value: typed.one_of(value, list(USUAL_PORTS)),
        "starttls",
        help="How the way to it is encrypted: starttls, tls or none. The first two check its certificate.",
    )
    smtp_ca_file = Setting(
        optional(host_path), None, help="The certificates to trust for it, as PEM, in place of the system's."
    )
    smtp_user = Setting(
        optional(matching(r"[ -~]+", "a name in ASCII")), None, help="The name with which to log in to it."
    )
    smtp_password_file = Setting(
        optional(host_path), None, help="A file with that login's password. It is read for each message."
    )
    mail_from = Setting(
        optional(sender), None, help="The sender of e-mail, such as 'GPU hub <hub@example.org>'."
    )
    mail_domain = Setting(
        optional(notifications.domain),
        None,
        help="If set, such as 'example.org', the user ann has the address ann@example.org with no confirming.",
    )
    mail_hub_url = Setting(
        optional(matching(r"https?://[\w.:\[\]-]+(/\S*)?", "an http or https URL")),
        None,
        help="The Hub's address as users open it, for links in e-mail. Unset, it is c.JupyterHub.public_url.",
    )
    group_policies = Setting(
        _group_policies,
        {},
        help="Limits by Hub group, such as {'students': {'max_gpu_count': 1}}. The most generous one wins.",
    )
    extra_options = Setting(
        list_of(matching(r"\S+", "an option's name")),
        [],
        help="User options that are for your own hooks, such as ['course']. The fields of your own options_form "
        "need not be listed.",
    )
    state_dir = Setting(
        host_path,
        "labpod-state",
        help="The allocation table's folder. Keep it on a local disk. Move it only while nothing runs.",
    )
    service_ip = Setting(
        _address,
        "127.0.0.1",
        help="Where the service listens. Change it only if the proxy runs on another host.",
    )
    service_port = Setting(_port, 0, help="The service's port. With 0 it takes any free one.")

    def policy(self) -> Policy:
        """Returns the settings that the rules in `core/` follow."""
        return _POLICY.validate_python({field.name: getattr(self, field.name) for field in fields(Policy)})
