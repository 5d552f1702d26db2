"""The route api/board: what the GPUs page shows of the cards and the queue, for `labpod gpus`."""

from typing import Any

from ..core.placement.pool import Pool
from ..core.status.overview import CardView, GrantOnCard
from ..core.status.workload import WorkloadStatus
from .fairness_routes import FairnessActions
from .models import iso, standing_model
from .pages import LONGEST_LIST


class BoardRoute(FairnessActions):
    """Any login may call it, a workspace's own token too. It names only whom the caller may see."""

    async def get(self) -> None:
        """Answers with each card, and with the first waiters and the caller's own, and with their standing."""
        board = await self.ask(self.service.board, await self.workspaces_of(None))
        pool = await self.ask(self.service.pool)
        own = [each for each in board.waiters[LONGEST_LIST:] if each.user == self.me]
        self.finish(
            {
                "gpus": [self._card(view, pool) for view in board.cards],
                "queue": list(map(self._waiter, board.waiters[:LONGEST_LIST] + own[:LONGEST_LIST])),
                "queue_length": len(board.waiters),
                "driver_down": board.driver_down,
                "standing": standing_model(await self.standing_of(self.me))
                if self.me and self.may_see_hours(self.me)
                else None,
            }
        )

    def _card(self, view: CardView, pool: Pool) -> dict[str, Any]:
        card, free_mb = view.card, 0 if view.card.memory_mb else None
        if view.state == "free":
            free_mb = card.memory_mb
        elif view.state == "shared" and all(room := pool.share_room(card)):
            free_mb = room[0]
        return {
            "uuid": card.uuid,
            "index": card.index,
            "name": card.name,
            "node": card.node or None,
            "state": view.state,
            "memory_mb": card.memory_mb,
            "free_mb": free_mb,
            "free_slices": view.free_slices,
            "holders": list(map(self._holder, view.grants)),
            "is_used_outside": bool(view.outside),
        }

    def _holder(self, held: GrantOnCard) -> dict[str, Any]:
        borrowed = bool(held.workspace.grant and held.workspace.grant.borrowed)
        return {**self._who(held.workspace), "granted_mb": held.granted_mb, "borrowed": borrowed}

    def _waiter(self, waiter: WorkloadStatus) -> dict[str, Any]:
        assert waiter.place
        return {
            **self._who(waiter),
            "position": waiter.place.position,
            "wants": waiter.place.request.describe(),
            "starts_by": iso(waiter.place.starts_by),
        }

    def _who(self, workload: WorkloadStatus) -> dict[str, Any]:
        is_seen = self.rights.may_see(workload.user, workload.server, workload.job_id)
        is_mine = workload.user == self.me
        return {
            "user": workload.user if is_seen or is_mine or self.service.policy.show_holders else None,
            "server": workload.server if is_seen and not workload.job_id else None,
            "job": workload.job_id if is_seen else None,
            "is_mine": is_mine,
        }
