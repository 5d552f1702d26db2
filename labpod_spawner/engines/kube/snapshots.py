"""Mounts a job's snapshot at its project's path. The kubelet lets no `subPath` lead out of its volume."""

import posixpath
from typing import Any

from ...core.jobs.snapshot import CodeSnapshot
from ...workspace.snapshot import LIVE


def with_snapshot(mounts: list[dict[str, Any]], snapshot: CodeSnapshot) -> list[dict[str, Any]]:
    """Returns a container's mounts, as JSON, with the copy at the project's path and the real files below LIVE."""
    by_path = {each["mountPath"].rstrip("/"): each for each in mounts}
    target = snapshot.mount_in(by_path, [path for path, each in by_path.items() if not each.get("readOnly")])
    real, inside = by_path[target], posixpath.relpath(snapshot.copy, target)
    if expression := real.get("subPathExpr"):
        source = {"subPathExpr": posixpath.join(expression, inside.replace("$", "$$"))}
    else:
        source = {"subPath": posixpath.join(real.get("subPath", ""), inside)}
    by_path[LIVE + target] = {**real, "mountPath": LIVE + target}
    by_path[snapshot.folder] = {**real, **source, "mountPath": snapshot.folder}
    # Some runtimes mount them in the order given, and the project may have other mounts in it.
    return sorted(by_path.values(), key=lambda each: each["mountPath"].rstrip("/").count("/"))
