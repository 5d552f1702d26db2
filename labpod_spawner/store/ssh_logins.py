"""Each user's ssh host key and logins, in `ssh/HOME.json`. A token is stored only as its hash."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from .files import write_durably

# For this long, a client whose token has expired is told so.
REMEMBER_EXPIRED_S = 30 * 86400

log = logging.getLogger(__name__)


class SshLogin(BaseModel, frozen=True):
    """Lets one public key, with one token, into one workspace. `title` is the key's own comment."""

    id: str
    server: str
    token_hash: str
    public_key: str
    title: str
    fingerprint: str
    expires_at: float


class UsersLogins(BaseModel):
    """One user's file. `host_key` is the private key, as OpenSSH writes it."""

    format: Literal[1] = 1
    host_key: str = ""
    logins: list[SshLogin] = []


class SshLogins:
    """Reads and changes the files. Only the service writes them. Every call blocks."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "ssh"
        self._writing = threading.Lock()

    def of(self, home: str) -> UsersLogins:
        """Returns what is stored for the owner of a home."""
        path = self._folder / f"{home}.json"
        try:
            return UsersLogins.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return UsersLogins()
        except ValidationError:  # Its text would quote the host key.
            log.error("%s cannot be read, so its user must add their ssh keys again.", path)
            return UsersLogins()

    @contextmanager
    def changing(self, home: str) -> Iterator[UsersLogins]:
        """Yields the same, and stores it as the `with` block leaves it."""
        with self._writing:
            stored = self.of(home)
            yield stored
            stored.logins = [it for it in stored.logins if it.expires_at > time.time() - REMEMBER_EXPIRED_S]
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_durably(self._folder / f"{home}.json", stored.model_dump_json().encode())
