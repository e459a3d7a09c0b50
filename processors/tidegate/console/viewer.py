"""The board as one person may see it. Every read of the board for a page goes through here."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache

from tidegate.console.board import Board, RequestId, Trail
from tidegate.core.policy import Policy
from tidegate.events import Approval, CommandResult, Identity, Reason
from tidegate.events.approvals import COMMANDS_TAKEN

_NOT_PERMITTED = Reason(code="not_permitted", message="Policy does not let you do this.")


class Viewer:
    """Made for one HTTP request, so a cached answer never outlives the identity it was for."""

    def __init__(self, board: Board, policy: Policy, who: Identity, now: datetime) -> None:
        self.who = who
        self.now = now
        self.since = now - board.window
        self._board = board
        self._policy = policy
        self._may = cache(self._ask_policy)

    def _ask_policy(self, command: str, kind: str | None, tool: str | None, own: bool) -> bool:
        return self._policy.may(self.who, command, kind=kind, tool=tool, own=own)

    def sees(
        self, tenant: str | None, principal_id: str, kind: str | None, tool: str | None
    ) -> bool:
        own = principal_id == self.who.id
        return tenant == self.who.tenant and self._may("view", kind, tool, own)

    def _approvals(self, approvals: Iterable[Approval | None]) -> list[Approval]:
        return [a for a in approvals if a and self.sees(a.tenant, a.principal_id, a.kind, a.tool)]

    def pending(self) -> list[Approval]:
        return self._approvals(self._board.pending.items.values())

    def decided(self) -> list[Approval]:
        decided = self._approvals(self._board.decided.items.values())
        return [a for a in decided if (a.decided_at or a.opened_at) >= self.since]

    def approval(self, approval_id: str) -> Approval | None:
        shelves = (self._board.pending, self._board.decided)
        return next(iter(self._approvals(s.items.get(approval_id) for s in shelves)), None)

    @property
    def misses_some(self) -> bool:
        return self.who.tenant in self._board.left_out.items.values()

    def _sees_trail(self, trail: Trail) -> bool:
        """A reply can quote any call's output, so one hidden tool hides the whole request."""
        tenant, principal_id, _ = trail.id
        seen = (self.sees(tenant, principal_id, None, tool) for tool in trail.tools or [""])
        return trail.is_known and all(seen)

    def trails(self) -> list[Trail]:
        trails = self._board.trails.items.values()
        return [t for t in trails if (t.ended_at or self.now) >= self.since and self._sees_trail(t)]

    def trail(self, principal_id: str, request_id: str) -> Trail | None:
        trail = self._board.trails.items.get(RequestId(self.who.tenant, principal_id, request_id))
        return trail if trail and self._sees_trail(trail) else None

    def answer(self, command_id: str) -> CommandResult | None:
        """An answer names no sender if intake refused their token, and then tells of nobody."""
        answer = self._board.answers.items.get(command_id)
        senders = ((self.who.tenant, self.who.id), (None, None))
        return answer if answer and (answer.tenant, answer.principal_id) in senders else None

    @property
    def may_review(self) -> bool:
        return self._may("review", "review", None, False)

    def may_cancel(self, trail: Trail) -> bool:
        own = trail.id.principal_id == self.who.id
        return trail.ended_at is None and self._may("cancel", None, None, own)

    def refusals(self, approval: Approval) -> dict[str, Reason | None]:
        """For each command that the item takes, why it would be refused. The pipeline decides."""
        return {name: self._refusal(approval, name) for name in COMMANDS_TAKEN[approval.kind]}

    def _refusal(self, approval: Approval, command: str) -> Reason | None:
        if approval.kind != "tool_call":
            own = approval.principal_id == self.who.id
            return None if self._may(command, approval.kind, approval.tool, own) else _NOT_PERMITTED
        requester = Identity(id=approval.principal_id, tenant=approval.tenant)
        proposer = None
        if approval.proposer_id:
            proposer = Identity(id=approval.proposer_id, tenant=approval.tenant)
        return self._policy.refuse_approver(
            self.who, requester, proposer, approval.tool or "", approval.rules, command
        )
