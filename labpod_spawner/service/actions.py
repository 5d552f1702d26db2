"""What a caller may change. The JSON routes and the pages' buttons both come through here."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from ..core.requests.request import Request, parse_request
from ..core.requests.resize import parse_change
from ..core.wording.reasons import because
from ..hub.links import MAX_NOTE
from .base import Handler, require_ok
from .problems import Problem

# A release or a resize can take a whole grace time, and must not use up the threads that every page needs.
_SLOW = ThreadPoolExecutor(32, "labpod-gpu")


def checked_note(typed: str) -> str:
    """Returns the reason that someone gave for acting on another's work, or raises Problem if it is too long."""
    if len(note := " ".join(typed.split())) > MAX_NOTE:
        raise Problem(400, f"The reason has {len(note):,} characters, and the most is {MAX_NOTE}.")
    return note


class Actions(Handler):
    """A handler that can change workspaces and cards. Each action checks the caller's rights."""

    def require_change(self, user: str, server: str) -> None:
        """Raises Problem unless the caller may start that workspace."""
        if self.rights.may_change(user, server):
            return
        if not self.may_read(user, server):
            raise Problem(404, "There is no such workspace, or it is not yours.")
        raise Problem(403, "This login or token lacks the scope start:servers.")

    def require_change_or_own_token(self, user: str, server: str) -> None:
        """Raises as `require_change` does, unless the caller has that workspace's own token."""
        if self.only_workspace != (user, server):
            self.require_change(user, server)

    def require_owner(self, user: str, server: str) -> None:
        """Raises Problem unless the caller owns that workspace. An admin may stop it, but not reach into it here."""
        self.require_change(user, server)
        if user != self.me:
            raise Problem(403, "Only the workspace's owner may do this.")

    async def join(self, user: str, server: str, options: Mapping[str, object]) -> None:
        """Puts a workspace in the queue with these options. With none, it is its ticket's or its saved request."""
        self.require_change(user, server)
        if not options:
            workspace = await self.find_workspace(user, server)
            saved = workspace.place.request if workspace.place else workspace.request
            options = saved.to_options() if saved else {}
        request = await self.ask(parse_request, options)
        owner = await self.hub_as_service.user("GET", user)
        if not owner.ok:
            raise Problem(404, "There is no such user.")
        defaults = await self.defaults_for(user, server, request)
        await self.ask(self.service.check_possible, owner.model, server, request, defaults)
        # The Hub checks the name, and the limit on named servers.
        if server and not (await self.hub_as_caller.server("GET", user, server)).ok:
            body = {"user_options": request.to_options()}
            require_ok(await self.hub_as_caller.server("PUT", user, server, body))
        await self.ask(self.service.join_queue, owner.model, server, request, defaults)

    async def leave(self, user: str, server: str, reason: str = "") -> None:
        """Takes a workspace out of the queue. If it is someone else's, its owner is told by whom and why."""
        self.require_change(user, server)
        told = because("taken_out", by=self.current_user["name"], note=checked_note(reason))
        await self.ask(self.service.leave_queue, user, server, None if user == self.me else told)

    async def move_to_front(self, user: str, server: str) -> None:
        """Makes a waiting workspace the next to be served. Only an admin may."""
        self.require_admin()
        await self.ask(self.service.move_to_front, user, server)

    async def keep(self, user: str, server: str, *, renew: bool, length: object = None) -> None:
        """Marks a workspace as in use. With `renew` its lease starts again, and for a `length` it is kept though idle.

        A workspace's own token may do this: it could as well keep a kernel busy.
        """
        self.require_change_or_own_token(user, server)
        await self.ask(lambda: self.service.keep(user, server, renew=renew, length=length))

    async def shut_down_kernel(self, user: str, server: str, kernel_id: str) -> None:
        """Shuts down a kernel of the caller's own workspace."""
        self.require_owner(user, server)
        await self.ask(self.insides.shut_down_kernel, user, server, kernel_id)

    async def resize(self, user: str, server: str, options: Mapping[str, object]) -> None:
        """Gives a running share a new size. A workspace's own token may do this, within its owner's policy."""
        self.require_change_or_own_token(user, server)
        change = await self.ask(parse_change, options)
        request = (await self.find_workspace(user, server)).request or Request()
        defaults = await self.defaults_for(user, server, request)
        await self.ask(self.service.resize, user, server, change, defaults, threads=_SLOW)

    async def take_gpu(self, user: str, server: str, options: Mapping[str, object]) -> bool:
        """Has a running workspace take a GPU. Returns False if it waits for it. Its own token may do this."""
        self.require_change_or_own_token(user, server)
        request, terms = await self.ask(self.service.read_take, user, server, options)
        defaults = await self.defaults_for(user, server, request)
        return await self.ask(self.service.take_gpu, user, server, request, terms, defaults, threads=_SLOW)

    async def release_gpu(self, user: str, server: str, force: bool) -> None:
        """Has a running workspace give its GPU back, or stop waiting. With `force`, what holds it is ended."""
        self.require_change_or_own_token(user, server)
        by = None if user == self.me else self.current_user["name"]
        await self.ask(lambda: self.service.release_gpu(user, server, by, force=force), threads=_SLOW)

    async def stop(self, user: str, server: str, reason: str = "") -> None:
        """Asks the Hub to stop a workspace, which checks the caller's rights. Its owner is told as for `leave`."""
        require_ok(await self.hub_as_caller.stop(user, server, checked_note(reason)))

    async def drain(self, card: str, drained: bool) -> None:
        """Takes a card out of service, or puts it back. Only an admin may."""
        self.require_admin()
        await self.ask(self.service.drain, card, drained, self.current_user["name"])
