"""What a job's runner does about its code: it keeps up its snapshot, or else says what has changed."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import Any, Iterator

from . import code_changes, snapshot


@contextmanager
def watched(job: dict[str, Any]) -> Iterator[list[str]]:
    """Yields the notes for the job's owner, which may grow until it ends. Raises Unusable for a lost snapshot."""
    cwd = os.path.realpath(os.path.join(os.path.expanduser("~"), os.path.expanduser(job["cwd"] or "~")))
    unfinished = snapshot.unfinished(cwd)
    if unfinished or job.get("snapshot"):
        from .snapshot_job import SnapshotInUse, finish_for_killed_jobs  # Most starts need not wait for it.

        # This job may be the one that reads their results.
        for each in unfinished:
            finish_for_killed_jobs(each, job["id"])
        if job.get("snapshot"):
            with SnapshotInUse(job["snapshot"], job["id"]) as in_use:
                if job.get("follows") and (paths := in_use.outdated_settings()):
                    in_use.notes.append(
                        f"It reads {code_changes.named(paths)} as sent, without the changes since. "
                        "A file that an earlier job writes for it belongs in a folder such as outputs."
                    )
                yield in_use.notes
            return
    changed = code_changes.changed(job, cwd)
    yield [code_changes.in_words(changed)] if changed else []
