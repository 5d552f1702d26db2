"""Why a pod will not start, from its status. No I/O."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...core.errors import NoRoom, StartFailed
from ...store.records import GrantRecord
from ..podman.failures import ended_with, stopped_while_starting, with_last_output

DELETED = "Its pod was deleted outside the Hub."
_HOPELESS = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CrashLoopBackOff",
)


def unplaced(pod: Any) -> StartFailed | None:
    """A volume that is still being made is no refusal."""
    for condition in pod.get("status", {}).get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            said = condition.get("message") or condition.get("reason", "")
            if "unbound immediate PersistentVolumeClaims" not in said:
                kind = NoRoom if "Insufficient" in said or "Too many pods" in said else StartFailed
                return kind(
                    f"Kubernetes found no place for your workspace. Try again, or tell your admin. It said: {said}"
                )
    return None


def crashed(pod: Any) -> StartFailed | None:
    server = pod["spec"]["containers"][0]
    for status in pod.get("status", {}).get("containerStatuses", ()):
        ended = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
        if ended and status["name"] == server["name"]:
            environment = {each["name"]: each.get("value", "") for each in server.get("env", ())}
            output = ended.get("message", "").strip()
            return with_last_output(stopped_while_starting(ended["exitCode"]), output, environment)
    return None


def stuck(pod: Any) -> StartFailed | None:
    status = pod.get("status", {})
    first = status.get("initContainerStatuses", [])
    states = [each["state"].get("waiting", {}) for each in (*first, *status.get("containerStatuses", ()))]
    hopeless = [state for state in states if state.get("reason") in _HOPELESS]
    for each in first:
        if exit_code := each["state"].get("terminated", {}).get("exitCode"):
            hopeless.append({"message": f"the container {each['name']} ended with exit code {exit_code}"})
    for state in hopeless or ([status] if status.get("phase") in ("Failed", "Succeeded") else []):
        said = ": ".join(filter(None, [state.get("reason"), state.get("message")])) or "its server ended"
        return StartFailed(
            f"Kubernetes could not run your workspace. Please tell your admin. It said: {said}"
        )
    return None


def too_slow(timeout_s: int, events: Sequence[Any]) -> StartFailed:
    """A volume or a network that cannot be set up shows only in the pod's events."""
    telling = [each for each in events if each["type"] == "Warning"] or events
    return StartFailed(
        f"Kubernetes did not start your workspace within {timeout_s} s. Try again, or tell your admin."
        + (f" It last said: {telling[-1]['message']}" if telling else "")
    )


def not_created(error: Any) -> StartFailed:
    """A quota or an admission rule, whose words the user needs."""
    said = str(error.reason)
    with suppress(ValueError, KeyError, TypeError):
        said = json.loads(error.body)["message"]
    return StartFailed(f"Kubernetes refused your workspace. Please tell your admin. It said: {said}")


def why_it_ended(record: GrantRecord, exit_code: int, pod: Any) -> str:
    if pod and (said := pod.get("status", {}).get("message")):
        return str(said)
    if pod is None or pod["metadata"].get("deletionTimestamp"):
        return DELETED
    return ended_with(record, exit_code)
