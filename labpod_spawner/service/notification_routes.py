"""The routes and the page at which users choose what they are told of, and from which open pages get the news."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

from ..core import typed
from ..core.notifications import TOPICS, parse_address, parse_topics
from ..core.wording.reasons import in_json
from ..hub.service_settings import ACCOUNT_PATH
from ..store.notifications import CODE_DIGITS
from ..store.records import Account
from .base import Handler, require_ok
from .buttons import PageWithButtons
from .notifier import Notifier
from .problems import Problem

# The Hub passes a command's call on, and waits 50 s for it.
CODE_PATIENCE_S = 45
# A mail server that hangs must not have the threads on which all routes read the table.
_mail_threads = ThreadPoolExecutor(2)


class Choosing(Handler):
    """A handler that reads and changes a user's choices. Each action checks the caller's rights."""

    @property
    def notifier(self) -> Notifier:
        """The users' choices and news."""
        return cast(Notifier, self.settings["notifier"])

    def require_read(self, user: str) -> None:
        """Raises Problem unless the caller may read that user's jobs, of which the news tells."""
        if not self.rights.may_read_jobs(user):
            raise Problem(404, "There is no such user, or it is not you.")

    async def choices_of(self, user: str) -> dict[str, Any]:
        """Returns a user's choices, as the API gives them."""
        self.require_read(user)
        if user != self.me:
            require_ok(await self.hub_as_service.user("GET", user))
        return await self.ask(self.notifier.choices_of, user)

    async def _account_key(self, user: str, *, for_address: bool = False) -> str:
        """Returns the key under which the caller may change that user's choices."""
        self.require_read(user)
        if not self.rights.may_run_jobs(user):
            raise Problem(403, "This login or token lacks the scopes start:servers and access:servers.")
        # A visitor, or a member of a shared account, would go on getting the mail after their access had ended.
        if for_address and user != self.me:
            raise Problem(403, "Only its owner may change an address.")
        if for_address and self.only_workspace:
            raise Problem(
                403, "A workspace's own token cannot change the address. Use the Notifications page."
            )
        if for_address and not self.notifier.mailer:
            raise Problem(400, "This hub sends no e-mail, because your admin has set up no mail server.")
        found = require_ok(await self.hub_as_service.user("GET", user, ACCOUNT_PATH))
        return await self.ask(self.notifier.key_for, Account(found["key"], user, tuple(found["groups"])))

    async def choose(self, user: str, body: Mapping[str, object]) -> None:
        """Turns topics on or off."""
        wanted = await self.ask(parse_topics, body)
        await self.ask(self.notifier.stored.choose, await self._account_key(user), wanted)

    async def ask_for_code(self, user: str, typed_address: object) -> None:
        """Mails a code to an address. The login's own needs none."""
        key, mailer = await self._account_key(user, for_address=True), self.notifier.mailer
        assert mailer
        address = await self.ask(parse_address, typed_address)
        if address.lower() == (mailer.login_address(user) or "").lower():
            await self.ask(self.notifier.stored.forget_address, key)
            return
        sending = self.ask(partial(mailer.send_code, key, user, address), threads=_mail_threads)
        try:
            await asyncio.wait_for(sending, CODE_PATIENCE_S)
        except asyncio.TimeoutError:
            raise Problem(503, "The mail server is slow to answer. If no code comes, ask again.") from None

    async def confirm(self, user: str, typed_code: object) -> None:
        """Makes the address that this code was mailed to the user's."""
        key, code = await self._account_key(user, for_address=True), str(typed_code)
        code = re.sub(r"[ .-]", "", typed.text(code[: typed.MAX_LENGTH]))
        if not (len(code) == CODE_DIGITS and code.isdecimal()):
            raise Problem(400, f"A code has {CODE_DIGITS} digits. It is in the message that you were sent.")
        await self.ask(self.notifier.stored.confirm, key, code)

    async def forget_address(self, user: str) -> None:
        """Goes back to the login's address, if there is one."""
        await self.ask(self.notifier.stored.forget_address, await self._account_key(user, for_address=True))


class Choices(Choosing):
    """The route api/notifications/USER."""

    async def get(self, user: str) -> None:
        """Answers with the user's choices."""
        self.finish(await self.choices_of(user))

    async def patch(self, user: str) -> None:
        """Turns topics on or off, and answers with the choices."""
        await self.choose(user, self.json_body('{"job": false}'))
        await self.get(user)


class Address(Choosing):
    """The route api/notifications/USER/address."""

    async def post(self, user: str) -> None:
        """Mails a code to an `address`, or confirms that with its `code`. Answers with the choices."""
        body = self.json_body('{"address": "ann@example.org"}')
        if set(body) == {"address"}:
            await self.ask_for_code(user, body["address"])
        elif set(body) == {"code"}:
            await self.confirm(user, body["code"])
        else:
            raise Problem(400, "Send either an address, or the code that was mailed to it.")
        self.finish(await self.choices_of(user))

    async def delete(self, user: str) -> None:
        """Forgets the confirmed address, and answers with the choices."""
        await self.forget_address(user)
        self.finish(await self.choices_of(user))


class RecentNews(Choosing):
    """The route api/notifications/USER/news, which open pages ask."""

    def ask_for_login(self) -> None:
        """Lets a hidden page log in again after a restart of the service, as a visible one does."""
        if self.request.headers.get("Sec-Fetch-Mode") == "no-cors":
            self.redirect(self.get_login_url())
        else:
            super().ask_for_login()

    async def get(self, user: str) -> None:
        """Answers with the news of the last minutes that the caller may see."""
        self.require_read(user)
        news = [
            {
                "id": f"{it.event.id}-{it.event.at:.0f}",
                "kind": it.topic,
                "title": it.title,
                "parts": in_json(it.said, brief=True),
                "path": it.path,
            }
            for it in await self.ask(self.notifier.recent, user)
            if self.rights.may_see(user, it.event.server, it.event.job_id)
        ]
        self.finish({"news": news})


class NotificationsPage(Choosing, PageWithButtons):
    """The page with the caller's own choices."""

    part = "labpod/notifications_part.html"
    is_live = False

    async def content(self) -> dict[str, Any]:
        """Returns the choices."""
        return {
            "page_title": "Notifications",
            "topics": TOPICS,
            "choices": await self.choices_of(self.me or ""),
        }

    async def post(self) -> None:
        """Does what one of the page's forms asks, and shows the page again."""
        user, fields = self.me or "", self.request.body_arguments
        with self.saying_refusals():
            if "forget" in fields:
                await self.forget_address(user)
            elif "code" in fields:
                await self.confirm(user, self.get_body_argument("code"))
            elif "address" in fields:
                await self.ask_for_code(user, self.get_body_argument("address"))
            elif "choose" in fields:
                await self.choose(user, {topic: topic in fields for topic in TOPICS})
                self.say("Your choices are saved.")
        self.redirect(self.links.notifications, status=303)
