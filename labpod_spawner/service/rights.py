"""What one login may see and do, worked out from its scopes. No other module reads a scope.

A name here is a user's name as the Hub has it now. `logins.py` sees to it that a Rights does not outlive that.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

READ, START, ACCESS = "read:servers", "start:servers", "access:servers"


@dataclass
class _Reach:
    """Whom one scope covers, with all of its filters. A server is USER/SERVER."""

    everyone: bool = False
    users: set[str] = field(default_factory=set)
    servers: set[str] = field(default_factory=set)

    def has_user(self, user: str) -> bool:
        return self.everyone or user in self.users

    def has_server(self, user: str, server: str) -> bool:
        return self.has_user(user) or f"{user}/{server}" in self.servers

    @property
    def names(self) -> set[str]:
        """The users whom its filters name, in whole or by one server."""
        return self.users | {server.partition("/")[0] for server in self.servers}


def _filters(scopes: Iterable[str]) -> Iterable[tuple[str, str, str]]:
    """Yields the name, the kind of filter and its value, for each scope that is about servers."""
    for scope in scopes:
        name, _, limit = scope.partition("!")
        if name in (READ, START, ACCESS):
            yield name, *limit.partition("=")[::2]


def groups_named(scopes: Iterable[str]) -> set[str]:
    """Returns the groups whose members a Rights with these scopes must be told."""
    return {value for _, kind, value in _filters(scopes) if kind == "group"}


class Rights:
    """The rights of the caller whom the Hub's `model` describes. `members` has the users of each of `groups_named`."""

    def __init__(self, model: Mapping[str, Any], members: Mapping[str, Collection[str]]) -> None:
        scopes = model["scopes"]
        # A service may have a user's name, and is not that user.
        self.me: str | None = model["name"] if model["kind"] == "user" else None
        # `admin-ui` only shows a page, and members of a collaboration account have it.
        self.is_admin = "admin:servers" in scopes
        self.may_read_metrics = self.is_admin or "read:metrics" in scopes
        reach = {name: _Reach() for name in (READ, START, ACCESS)}
        for name, kind, value in _filters(scopes):
            if not kind:
                reach[name].everyone = True
            elif kind == "server":
                reach[name].servers.add(value)
            elif kind in ("user", "group"):
                reach[name].users.update(members[value] if kind == "group" else [value])
        self._read, self._change, self._access = reach[READ], reach[START], reach[ACCESS]
        # The user and server that the token was made for. Any program there can read it, and it may be a visitor's.
        self.only_workspace: tuple[str, str] | None = None
        if self._access.servers and not any(name == READ for name, _, _ in _filters(scopes)):
            self.only_workspace = min(self._access.servers).partition("/")[::2]
        self.sees_others = self._read.everyone or bool(self._read.names - {self.me})
        # Whom these rights mention by name.
        self.names = frozenset({model["name"]}.union(*(each.names for each in reach.values())))

    # Workspaces

    def may_read(self, user: str, server: str) -> bool:
        """Tells whether the caller may see that workspace."""
        if self.only_workspace:
            return (user, server) == self.only_workspace
        return user == self.me or self._read.has_server(user, server)

    def may_change(self, user: str, server: str) -> bool:
        """Tells whether the caller may queue, keep or resize that workspace."""
        return self._change.has_server(user, server)

    def whose_usage(self) -> set[str] | None:
        """Returns the users whose GPU time the caller may see. None is everyone."""
        return None if self._read.everyone else self._with_me(self._read.users)

    # Jobs. One runs any command in its owner's home, and its output comes from there.

    def whose_jobs(self) -> set[str] | None:
        """Returns the users whose jobs the caller may read. None is everyone."""
        if self.only_workspace:
            return {self.only_workspace[0]}
        return None if self._access.everyone else self._with_me(self._access.users)

    def may_read_jobs(self, user: str) -> bool:
        """Tells whether the caller may see that user's jobs, with their commands and output."""
        if self.only_workspace:
            return user == self.only_workspace[0]
        return user == self.me or self._access.has_user(user)

    def may_cancel_jobs(self, user: str) -> bool:
        """Tells whether the caller may end that user's jobs."""
        return self.may_read_jobs(user) and (bool(self.only_workspace) or self._change.has_user(user))

    def may_run_jobs(self, user: str) -> bool:
        """Tells whether the caller may submit a job as that user. Even their own token needs access to a server."""
        return self.may_cancel_jobs(user) and (self._access.everyone or user in self._access.names)

    def may_see(self, user: str, server: str | None, job_id: str | None) -> bool:
        """Tells whether the caller may see a workload of either kind, where a list has both."""
        return self.may_read_jobs(user) if job_id else self.may_read(user, server or "")

    def _with_me(self, users: set[str]) -> set[str]:
        return users | {self.me} if self.me else users
