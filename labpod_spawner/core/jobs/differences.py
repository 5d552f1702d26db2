"""Finds what tells jobs of one name apart in a list."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from .job import JobRequest

MAX_CHARS = 120


def differences(requests: Mapping[str, JobRequest]) -> dict[str, str]:
    """Returns, by id, the arguments and the folder that a job has and another of its name has not."""
    by_name: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for job_id, request in requests.items():
        by_name[request.name][job_id] = [
            *map(shlex.join, _arguments(request.command)),
            f"in {request.cwd or 'the home'}",
        ]
    found = {}
    for named in (each for each in by_name.values() if len(each) > 1):
        shared = set.intersection(*map(set, named.values()))
        for job_id, parts in named.items():
            found[job_id] = " ".join(it for it in parts if it not in shared)[:MAX_CHARS]
    return {job_id: text for job_id, text in found.items() if text}


def _arguments(command: Sequence[str]) -> list[tuple[str, ...]]:
    """Keeps each flag with its value."""
    parts: list[tuple[str, ...]] = []
    for each in command:
        has_flag = parts and len(parts[-1]) == 1 and parts[-1][0].startswith("-") and "=" not in parts[-1][0]
        parts.append((*parts.pop(), each) if has_flag and not each.startswith("--") else (each,))
    return parts
