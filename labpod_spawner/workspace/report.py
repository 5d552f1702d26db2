"""What only the inside of a workspace can see. The launcher writes it to a file that the host has mounted."""

from __future__ import annotations

import json
import os
from contextlib import suppress

PATH = "/run/labpod-report"
MAX_BYTES = 4096
MAX_NAME_LENGTH = 80


class Report:
    """What the launcher tells the host about a workspace and its home.

    `from_home` names the settings and packages in the home that the server reads.
    """

    def __init__(self, uid: int, gid: int, *, safe_mode: bool = False) -> None:
        self.uid = uid
        self.gid = gid
        self.safe_mode = safe_mode
        self.from_home: list[str] = []
        self.home_is_foreign = False
        self.home_is_full = False
        self.installed_outside_home = False
        self.job_began = False
        self.job_ran_out_of_ram = False
        self.job_ended = False
        self.job_was_stopped = False
        self.job_succeeded = False
        self.server_ran_out_of_ram = False
        self._written = ""

    def write(self) -> bool:
        """Writes it if it has changed, and returns whether it is written. A mounted file cannot be replaced."""
        text = json.dumps({name: value for name, value in vars(self).items() if not name.startswith("_")})
        if text != self._written:
            with suppress(OSError), open(PATH, "r+") as file:
                file.write(text.ljust(MAX_BYTES))
                file.flush()
                if self.job_began:
                    os.fsync(file.fileno())
                self._written = text
        return text == self._written

    @classmethod
    def read(cls, path: str) -> Report | None:
        """Reads it on the host, or returns None. The workspace's owner may have written anything there."""
        try:
            with open(path, "rb") as file:
                found = json.loads(file.read(MAX_BYTES))
            report = cls(int(found["uid"]), int(found["gid"]))
            report.from_home = [str(name)[:MAX_NAME_LENGTH] for name in found["from_home"]]
            flags = [name for name, value in vars(report).items() if isinstance(value, bool)]
            vars(report).update({name: bool(found.get(name)) for name in flags})
        except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
            return None
        return report
