"""What a caller may change. The JSON routes and the pages' buttons both come through here."""

from collections.abc import Mapping

from jupyterhub.scopes import has_scope

from ..core.request import parse_request
from .base import Handler, Problem


class Actions(Handler):
    def may_change(self, user: str, server: str) -> bool:
        scopes = [scope for scope in self.current_user["scopes"] if "!group=" not in scope]
        plain = not set(user + server) & set("/!=")
        wanted = f"start:servers!server={user}/{server}" if plain else "start:servers"
        return f"start:servers!user={user}" in scopes or bool(has_scope(wanted, scopes))

    def require_change(self, user: str, server: str) -> None:
        if not self.may_change(user, server):
            if not self.may_read(user, server):
                raise Problem(404, "There is no such workspace, or it is not yours.")
            raise Problem(403, "This login or token lacks the scope start:servers.")

    async def join(self, user: str, server: str, options: Mapping[str, object]) -> None:
        self.require_change(user, server)
        if not options:
            saved = (await self.find_workspace(user, server)).request
            options = saved.to_options() if saved else {}
        request = await self.ask(parse_request, options)
        owner = await self.hub_as_service.user("GET", user)
        if not owner.ok:
            raise Problem(404, "There is no such user.")
        defaults = await self.defaults_for(user, server, request)
        await self.ask(self.service.check_possible, owner.model, server, request, defaults)
        # The Hub checks the name, and the limit on named servers.
        if server and not (await self.hub_as_caller.server("GET", user, server)).ok:
            made = await self.hub_as_caller.server(
                "PUT", user, server, {"user_options": request.to_options()}
            )
            if not made.ok:
                raise Problem(made.status, made.message)
        await self.ask(self.service.join_queue, owner.model, server, request, defaults)

    async def leave(self, user: str, server: str) -> None:
        self.require_change(user, server)
        await self.ask(self.service.leave_queue, user, server)

    async def keep(self, user: str, server: str, *, renew: bool) -> None:
        """A workspace's own token may do this: it could as well keep a kernel busy."""
        if self.only_workspace != (user, server):
            self.require_change(user, server)
        await self.ask(lambda: self.service.keep(user, server, renew=renew))

    async def stop(self, user: str, server: str) -> None:
        answer = await self.hub_as_caller.server("DELETE", user, server)
        if not answer.ok:
            raise Problem(answer.status, answer.message)

    async def drain(self, card: str, drained: bool) -> None:
        self.require_admin()
        await self.ask(self.service.drain, card, drained)
