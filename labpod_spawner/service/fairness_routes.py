"""The routes of standings and exceptions, and the Fair share page."""

from collections.abc import Mapping
from typing import Any, cast

from ..core.errors import Refused, WrongValue
from ..core.limits.exceptions import KEYS, LimitException, user_in
from ..core.wording.figures import quoted
from ..hub.service_settings import ACCOUNT_PATH
from ..store.records import Account
from .actions import Actions
from .base import require_ok
from .buttons import PageWithButtons
from .fairness import FairnessService, UserStanding
from .models import exception_model, standing_model
from .problems import Problem

# Besides those who wait.
MOST_LISTED = 20
# What the form calls each field.
LABELS = {
    "user": "User",
    "until": "Until the end of",
    "timezone": "Time zone",
    "reason": "Reason",
    "max_gpu_count": "Whole GPUs",
    "max_gpu_hours": "GPU-hours a week",
    "max_job_time": "Longest job",
    "max_lease": "Longest lease",
    "max_gpu_memory_mb": "VRAM in shares",
    "max_compute_percent": "Compute in shares, in %",
    "max_mig_slices": "MIG slices",
}


class FairnessActions(Actions):
    """A handler that can read standings, and give and end exceptions. Only an admin may do the last two."""

    @property
    def fairness(self) -> FairnessService:
        """The one that knows the standings."""
        return cast(FairnessService, self.settings["fairness"])

    def may_see_hours(self, user: str) -> bool:
        """Tells whether the caller may see a user's GPU time, with their budget and exceptions."""
        if self.only_workspace:
            return user == self.only_workspace[0]
        whose = self.rights.whose_usage()
        return whose is None or user in whose

    async def standing_of(self, user: str) -> UserStanding:
        """Returns one user's standing. Someone else's gets the same 404 as nobody's."""
        account = None
        if self.may_see_hours(user):
            account = await self.ask(self.fairness.account_of, user)
            account = account or await self._account_in_hub(user)
        if not account:
            raise Problem(404, "There is no such user, or you may not see their GPU time.")
        return await self.ask(self.fairness.standing, account)

    async def _account_in_hub(self, user: str) -> Account | None:
        answer = await self.hub_as_service.user("GET", user, ACCOUNT_PATH)
        if answer.status == 404 or "/" in user:
            return None
        found = require_ok(answer)
        return Account(found["key"], found["name"], tuple(found["groups"]))

    async def give(self, body: Mapping[str, Any]) -> tuple[str, LimitException]:
        """Gives an exception, and returns it after its user's name."""
        self.require_admin()
        user = await self.ask(user_in, body)
        # The Hub's logins put names in lower case.
        if not (account := await self._account_in_hub(user) or await self._account_in_hub(user.lower())):
            problem = f"The Hub has no user {quoted(user)}."
            raise Problem(400, problem) from WrongValue(problem, "user", problem)
        return account.name, await self.ask(
            self.fairness.give_exception, account, body, self.current_user["name"]
        )

    async def end(self, exception_id: str) -> tuple[str, LimitException]:
        """Ends an exception now, and returns it after its user's name."""
        self.require_admin()
        if found := await self.ask(self.fairness.end_exception, exception_id):
            return found
        raise Problem(404, "There is no such exception. It may have ended already.")


class Standing(FairnessActions):
    """The route api/standing/USER. A workspace's own token may call it for its owner."""

    async def get(self, user: str) -> None:
        """Answers with the user's GPU time, budget and exceptions."""
        self.finish(standing_model(await self.standing_of(user)))


class AllExceptions(FairnessActions):
    """The route api/exceptions."""

    async def get(self) -> None:
        """Answers with those that hold, of the users whom the caller may see."""
        found = await self.ask(self.fairness.exceptions)
        self.finish({"exceptions": [exception_model(*it) for it in found if self.may_see_hours(it[0])]})

    async def post(self) -> None:
        """Gives one, and answers with it."""
        example = '{"user": "ann", "max_gpu_count": 4, "until": "2030-01-31", "reason": "A deadline"}'
        self.finish(exception_model(*await self.give(self.json_body(example))))


class OneException(FairnessActions):
    """The route api/exceptions/ID."""

    async def delete(self, exception_id: str) -> None:
        """Ends it now, and answers with it."""
        self.finish(exception_model(*await self.end(exception_id)))


class FairSharePage(PageWithButtons, FairnessActions):
    """The caller's standing, and that of the others whom they may see. An admin gives and ends exceptions here."""

    part = "labpod/fair_share_part.html"
    _posted: Mapping[str, Any] = {}

    async def content(self) -> dict[str, Any]:
        """Returns the standings, and the form as it was last posted."""
        self.refuse_workspace_token()
        policy, whose = (
            self.service.policy,
            None if self.service.policy.show_holders else self.rights.whose_usage(),
        )
        seen = [it for it in await self.ask(self.fairness.ranking) if whose is None or it.user in whose]
        hidden = 0 if self.get_query_argument("all", "") else max(0, len(seen) - MOST_LISTED)
        return {
            "page_title": "Fair share",
            "mine": await self.standing_of(self.me) if self.me else None,
            "standings": [it for it in seen[:hidden] if it.waits or it.user == self.me] + seen[hidden:],
            "count": len(seen),
            "exceptions": await self.ask(self.fairness.exceptions) if self.is_admin else (),
            "half_life_s": policy.fair_share_half_life,
            "is_admin": self.is_admin,
            "labels": LABELS,
            "typed": {},
            **self._posted,
        }

    async def post(self) -> None:
        """Gives an exception, or ends one."""
        with self.saying_refusals():
            if exception_id := self.get_body_argument("end", ""):
                self.say(f"{(await self.end(exception_id))[0]}'s exception has ended. Their work runs on.")
            elif not await self._give_from_form():
                await self.get()
                return
        self.redirect(self.links.fair_share, status=303)

    async def _give_from_form(self) -> bool:
        """Returns whether it is given. Otherwise the page shows what is wrong."""
        typed = {key: self.get_body_argument(key, "")[:1000] for key in KEYS}
        try:
            user, _ = await self.give(typed)
        except Problem as problem:
            if not isinstance(cause := problem.__cause__, Refused):
                raise
            told = f"{LABELS[cause.key]}: {cause.problem}" if isinstance(cause, WrongValue) else str(cause)
            self._posted = {"typed": typed, "problem": told, "wrong": getattr(cause, "key", "")}
            return False
        self.say(f"{user} has the exception.")
        return True
