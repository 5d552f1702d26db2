"""What the pages' buttons do. Each leads to a current page, with a sentence if it could not do as it said."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote

from tornado.httputil import url_concat

from ..core.errors import WrongValue
from ..core.requests.request import Request
from ..core.requests.resize import KEYS
from ..core.status.workload import WorkloadStatus
from ..hub.form import in_form_words
from ..hub.links import MAX_NOTE
from ..workspace.command_client import Failure, require_unit
from .pages import Page
from .problems import Problem

_CARD_ACTIONS = ("drain", "undrain")
_ACTIONS = (
    "wait",
    "cpu",
    "requeue",
    "resume",
    "leave",
    "front",
    "keep",
    "renew",
    "switch",
    "stop",
    "rechoose",
    "resize",
    "shut_down",
    "take",
    "release",
    "force_release",
)


class PageWithButtons(Page):
    """A page or a route that buttons post to."""

    @contextmanager
    def saying_refusals(self) -> Iterator[None]:
        """Turns a Problem into a sentence on the next page. A caller who lacks the right still gets an error page."""
        try:
            yield
        except Problem as problem:
            if problem.status_code == 403:
                raise
            self.say(self.words_for(problem))

    def words_for(self, problem: Problem) -> str:
        """Returns the sentence for a Problem."""
        return problem.message


class ButtonRoute(PageWithButtons):
    """A route that buttons post to, with no page of its own."""

    @property
    def usual_page(self) -> str:
        """The link to the page that comes next, unless a button leads elsewhere."""
        return self.links.overview

    async def get(self, *names: Any) -> None:
        """Answers a reload, or the return from a login that a button's press had to go through."""
        self.say("That page was out of date, so nothing was changed. This is how things are now.")
        self.redirect(self.usual_page, status=303)


class Do(ButtonRoute):
    """The route that every button posts to. A button's name is the action, and its value a workspace or a card."""

    def words_for(self, problem: Problem) -> str:
        """Returns the sentence for a Problem, with a wrong field under its label."""
        cause = problem.__cause__
        return in_form_words(cause) if isinstance(cause, WrongValue) else problem.message

    async def post(self) -> None:
        """Does the button's action, and sends the browser to the next page."""
        action = next(
            (name for name in (*_CARD_ACTIONS, *_ACTIONS) if name in self.request.body_arguments), ""
        )
        target = self.get_body_argument(action, "")
        then = self.usual_page
        with self.saying_refusals():
            if action in _CARD_ACTIONS:
                await self.drain(target, action == "drain")
            elif action:
                user, _, server = map(unquote, target.partition("/"))
                workspace = await self.find_workspace(user, server)
                if not self.get_body_argument("from_overview", ""):
                    then = self.links.detail(workspace)
                usual = then
                if choice := self.get_body_argument("choice", ""):  # After a refusal it is still ticked.
                    then = url_concat(usual, {"choice": choice})
                then = await self._press(action, workspace) or usual
            else:
                raise Problem(400, "There is no such button now. This is the current page.")
        self.redirect(then, status=303)

    async def _press(self, action: str, workspace: WorkloadStatus) -> str | None:
        """Does one workspace's action. Returns the next page, unless it is the one that the button was on."""
        user, server, place = workspace.user, workspace.server, workspace.place
        reason = self.get_body_argument("reason", None)
        _require_current(action, workspace)
        if action in ("stop", "leave") and user != self.me and reason is None:
            return self.links.ask(action, workspace)
        if action in ("wait", "cpu") and place:
            self.require_change(user, server)
        elif action in ("wait", "cpu", "resume"):
            await self.join(user, server, {})
        elif action == "requeue" and workspace.request:
            await self.join(user, server, workspace.request.to_options())
        elif action == "leave":
            await self.leave(user, server, reason or "")
        elif action == "front":
            await self.move_to_front(user, server)
        elif action == "resize":
            await self.resize(user, server, {key: self.get_argument(key, "") for key in KEYS})
        elif action in ("keep", "renew"):
            await self.keep(user, server, renew=action == "renew", length=self.get_argument("for", None))
        elif action == "take":
            await self.take_gpu(user, server, self._asked_of_a_take())
        elif action in ("release", "force_release"):
            holders = await self.ask(self.service.gpu_holders, user, server)
            if holders and action == "release":
                return self.links.ask("release", workspace)
            await self.release_gpu(user, server, action == "force_release")
        elif action == "shut_down":
            await self.shut_down_kernel(user, server, self.get_argument("kernel", ""))
        else:
            await self.stop(user, server, reason or "")
        if action == "cpu" and (wanted := place.request if place else workspace.request):
            # With all else as it is asked for, the GPU can arrive in this workspace.
            cpu = Request(gpu_mode="none", memory_gb=wanted.memory_gb, cpus=wanted.cpus, image=wanted.image)
            return self.links.start(workspace, cpu)
        return self.links.form(workspace) if action == "rechoose" else None

    def _asked_of_a_take(self) -> dict[str, str]:
        """Returns the options of the ticked choice, with the time. "Take it again" has neither."""
        options = dict(parse_qsl(self.get_body_argument("choice", "")))
        if length := self.get_body_argument("time_limit", ""):
            try:
                require_unit("the time", length)
            except Failure as failure:
                raise Problem(400, str(failure)) from None
            options["time_limit"] = length
        return options


def _require_current(action: str, workspace: WorkloadStatus) -> None:
    """Raises Problem for a button that the workspace's page no longer has."""
    place, state = workspace.place, workspace.state
    if action in ("requeue", "resume", "leave", "front") and not place:
        raise Problem(409, f"It is no longer in the queue: it is {state}.")
    if action == "switch" and not (place and place.is_held):
        raise Problem(409, "No GPU is held for it now, so it was not restarted.")
    if action in ("release", "force_release") and not (workspace.devices and state == "running"):
        raise Problem(409, "It has no GPU to give back now.")
    if action in ("stop", "rechoose") and state not in ("starting", "running"):
        raise Problem(409, f"There is nothing to stop: it is {state}.")
    if action in ("wait", "cpu", "requeue") and state not in ("stopped", "queued"):
        raise Problem(409, f"It is {state} already, so nothing was changed.")


class Ask(Page):
    """The page that asks before a workspace is stopped, leaves the queue or gives its GPU back."""

    part = "labpod/ask_part.html"
    is_live = False

    async def get(self, *names: Any) -> None:
        """Answers with the question, or with a current page if it no longer applies."""
        action, user, server = names
        then = self.links.overview
        if action == "release":
            self.part = "labpod/release_part.html"
        try:
            workspace = await self.find_workspace(user, server)
            then = self.links.detail(workspace)
            _require_current(action, workspace)
        except Problem as problem:
            self.say(problem.message)
            self.redirect(then, status=303)
        else:
            await super().get(action, workspace)

    async def content(self, action: str, workspace: WorkloadStatus) -> dict[str, Any]:
        """Returns what the question is about."""
        holders = []
        if action == "release":
            self.require_change(workspace.user, workspace.server)
            holders = await self.ask(self.service.gpu_holders, workspace.user, workspace.server)
        return {
            "holders": holders,
            "page_title": "Are you sure?",
            "action": action,
            "workspace": workspace,
            "max_reason": MAX_NOTE,
        }
