"""What a running workspace could take, for its page and for JupyterLab's dialog."""

from dataclasses import dataclass
from typing import Any

from ..core.placement.grant import Grant
from ..core.requests.offers import Outcome, outcome_of
from ..core.requests.request import Request
from ..core.status.workload import WorkloadStatus
from ..scheduling.estimator import as_shown
from .base import Handler
from .models import iso
from .workspaces import WorkspaceService


@dataclass(frozen=True)
class Choice:
    """One thing to take. `state` says in a word or two whether it is free."""

    request: Request
    grant: Grant
    is_free: bool
    state: str
    expected_at: float | None


def choices_for(service: WorkspaceService, workspace: WorkloadStatus) -> list[Choice]:
    """Returns each size that the workspace could ever have, after the GPU that it last asked for. It blocks."""
    if not workspace.gpu_access.can_change:
        return []
    user, server = workspace.user, workspace.server
    outcomes = {each.request: each for each in service.gpu_offers(user, server).sizes.values()}
    if last := workspace.gpu_access.last_request:
        last = last.gpu_part()
        if found := outcomes.get(last) or outcome_of(last, service.pool_for(user, server), service.defaults):
            outcomes = {last: found, **outcomes}
    return [_choice(each, service) for each in outcomes.values()]


def _choice(outcome: Outcome, service: WorkspaceService) -> Choice:
    state = "Free" if outcome.free else "At your limit" if outcome.own_limit else "Busy"
    state = "Yours in about a minute" if outcome.borrowed else state
    expected = service.estimates().newcomers.get(outcome.request) if state == "Busy" else None
    at = expected and as_shown(expected, float("inf"), service.policy).start
    return Choice(outcome.request, outcome.grant, bool(outcome.free), state, at or None)


class GpuSizes(Handler):
    """The route api/gpu-sizes/USER/SERVER. A workspace's own token may call it for itself."""

    async def get(self, user: str, server: str) -> None:
        """Answers with what the workspace could take."""
        choices = await self.ask(choices_for, self.service, await self.find_workspace(user, server))
        self.finish({"sizes": list(map(_model, choices))})


def _model(choice: Choice) -> dict[str, Any]:
    return {
        "name": choice.request.describe(),
        "options": choice.request.to_options(),
        "gives": choice.grant.describe(),
        "is_free": choice.is_free,
        "state": choice.state,
        "expected_at": iso(choice.expected_at),
    }
