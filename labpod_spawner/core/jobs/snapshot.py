"""A job's snapshot, as the service and the engines know it: two paths in the job's container."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from ..errors import Refused, StartFailed
from ..wording.figures import quoted

MAX_PATH = 1024


@dataclass(frozen=True)
class CodeSnapshot:
    """The job sees `copy` at the path of `folder`. Their owner chose both, and can make either a link."""

    folder: str
    copy: str

    def mount_in(self, mounts: Collection[str], writable: Collection[str]) -> str:
        """Returns the one of a container's mounts that has both. Raises StartFailed unless that is `writable`."""
        of_folder, of_copy = (
            max((it for it in mounts if f"{path}/".startswith(f"{it}/")), key=len, default=None)
            for path in (self.folder, self.copy)
        )
        if not (of_folder and of_folder == of_copy and of_folder in writable):
            raise StartFailed(
                f"A snapshot of {quoted(self.folder)} cannot be used. The project and its copy must both be in "
                "your home, or both in one other folder that your jobs can write."
            )
        return of_folder


def parse_snapshot(given: object) -> CodeSnapshot | None:
    """Returns a submission's `snapshot`, or raises Refused."""
    if given is None or given is False:
        return None
    if not (isinstance(given, dict) and given.keys() == {"folder", "copy"}):
        raise Refused("Only `labpod run --snapshot`, in a workspace, can give a job a snapshot.")
    for path in given.values():
        is_text = isinstance(path, str) and path.isprintable() and len(path) <= MAX_PATH
        if not (is_text and path == posixpath.normpath(f"/{path.lstrip('/')}")):
            raise Refused(
                f"A snapshot cannot have the path {quoted(path)}. It must be absolute and plain, in printable UTF-8."
            )
    return CodeSnapshot(**given)
