"""The board as one person may see it. Every read of the board for a page goes through here."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any

from tidegate.console import search
from tidegate.console.board import Board, Item
from tidegate.console.trail import Details, Message, RequestId, Trail
from tidegate.core.policy import Policy
from tidegate.core.policy.sight import Sight
from tidegate.events import Approval, Identity, Reason, Result
from tidegate.events.approvals import COMMANDS_TAKEN, Rule
from tidegate.events.audit import CommandEntry

_NOT_PERMITTED = Reason(code="not_permitted", message="Policy does not let you do this.")
_VOTED = Reason(code="already_approved", message="You have approved this. It needs someone else.")
_COUNTED = Reason(code="role_required", message="The approvals that your role can give are in.")


class Viewer:
    """Made for one HTTP request, so a cached answer never outlives the identity it was for."""

    def __init__(self, board: Board, policy: Policy, who: Identity, now: datetime) -> None:
        self.who = who
        self.now = now
        self.since = now - board.window
        self.sight = Sight(policy, who)
        self._board = board
        self._policy = policy
        self._refusals: dict[Any, Reason | None] = {}

    @property
    def is_staff(self) -> bool:
        """Whether they may see other people's requests."""
        return self.sight.may("view", None, "", False)

    def _shown(self, items: Iterable[Item | None], wanted: list[str]) -> list[Approval]:
        """A search reads only what is shown, or it could spell out what is hidden."""
        found = []
        for item in items:
            if item and (shown := self.sight.shown(item.approval)):
                whole = shown is item.approval or not wanted
                if search.matches(wanted, item.words if whole else search.of_approval(shown)):
                    found.append(shown)
        return found

    def pending(self, query: str = "") -> list[Approval]:
        return self._shown(self._board.pending.items.values(), search.terms(query))

    def count_mine(self, up_to: int) -> int:
        shown = (self.sight.shown(item.approval) for item in self._board.pending.items.values())
        return len(list(islice(filter(self.may_decide, filter(None, shown)), up_to)))

    def decided(self, query: str = "") -> list[Approval]:
        decided = self._shown(self._board.decided.items.values(), search.terms(query))
        return [a for a in decided if (a.decided_at or a.opened_at) >= self.since]

    def approval(self, approval_id: str) -> Approval | None:
        return next(iter(self._shown([self._board.item(approval_id)], [])), None)

    def approvals_of(self, trail: Trail) -> list[Approval]:
        found = self._shown(map(self._board.item, trail.approval_ids), [])
        return sorted(found, key=lambda item: (item.opened_at, item.state == "pending"))

    @property
    def misses_some(self) -> bool:
        return self.who.tenant in self._board.left_out.items.values()

    def owns(self, trail: Trail) -> bool:
        return trail.id.principal_id == self.who.id

    def details(self, trail: Trail) -> Details:
        """Uncensored: its result goes out through `result`, and its entries through `story`."""
        return self._board.details.items.get(trail.id) or Details()

    def is_erased(self, trail: Trail, at: datetime) -> bool:
        return self._board.is_erased(trail.id, at)

    def message(self, trail: Trail) -> Message | None:
        """Of a request that waited for nobody. Policy decides who reads an inbox item's text."""
        message = self.details(trail).message
        # One that came after the request's start is other content, sent under the same id.
        is_its_own = message is not None and message.at <= trail.started_at
        return message if is_its_own and not trail.approval_ids else None

    def result(self, trail: Trail) -> Result | None:
        result = self.details(trail).result
        return result and self.sight.shown(result)

    def _sees_trail(self, trail: Trail) -> bool:
        """A reply can quote any call's output, so one hidden tool hides the whole request."""
        tenant, principal_id, _ = trail.id
        seen = (self.sight.sees(tenant, principal_id, None, tool) for tool in trail.tools or [""])
        return trail.is_known and all(seen)

    def trails(self, query: str = "") -> list[Trail]:
        held = (*self._board.open.items.values(), *self._board.latest_ended(self.since))
        seen = filter(self._sees_trail, held)
        if wanted := search.terms(query):
            return [trail for trail in seen if search.matches(wanted, self._words(trail))]
        return list(seen)

    def period_start(self) -> datetime:
        """Since when the board has every request that arrived."""
        ended = self._board.latest_ended(self.since)
        is_full = len(ended) == self._board.max_requests
        return max(self.since, ended[-1].started_at) if is_full else self.since

    def _words(self, trail: Trail) -> str:
        named = [*trail.id[1:], trail.status.replace("_", " "), trail.route or ""]
        if self.owns(trail):
            result = self.result(trail)
            parts = [search.of_result(result) if result else ""]
            parts += map(search.of_approval, self.approvals_of(trail))
        else:
            named += [*trail.tools, *trail.rules]
            items = filter(None, map(self._board.item, trail.approval_ids))
            parts = [self.details(trail).words]
            parts += [item.words for item in items if self.sight.shown(item.approval)]
        if message := self.message(trail):
            parts.append(message.words)
        return " ".join([search.fold(" ".join(named)), *parts])

    def trail(self, principal_id: str, request_id: str) -> Trail | None:
        trail = self._board.trail(RequestId(self.who.tenant, principal_id, request_id))
        return trail if trail and self._sees_trail(trail) else None

    def switch(self, tool: str) -> CommandEntry | None:
        return self._board.switches.get(tool) if self.may_switch(tool) else None

    def may_switch(self, tool: str) -> bool:
        return any(self.sight.may(command, None, tool, False) for command in ("pause", "resume"))

    @property
    def may_review(self) -> bool:
        return self.sight.may("review", "review", None, False)

    def may_cancel(self, trail: Trail) -> bool:
        return trail.ended_at is None and self.sight.may("cancel", None, None, self.owns(trail))

    def may_decide(self, approval: Approval) -> bool:
        return self._refusal(approval, COMMANDS_TAKEN[approval.kind][0]) is None

    def refusals(self, approval: Approval) -> dict[str, Reason | None]:
        """For each command that the item takes, why it would be refused. The pipeline decides."""
        commands: tuple[str, ...] = COMMANDS_TAKEN[approval.kind]
        found = {name: self._refusal(approval, name) for name in commands}
        if approval.kind == "tool_call" and approval.tool is None:
            # It is a reviewer's call, and the true reason would name the rule that holds it.
            return {name: why and _NOT_PERMITTED for name, why in found.items()}
        return found

    def _refusal(self, shown: Approval, command: str) -> Reason | None:
        me = self.who.id
        # A requester's copy lacks the rules that say who may decide.
        whole = self._board.item(shown.approval_id) if shown.principal_id == me else None
        item = whole.approval if whole else shown
        own = item.principal_id == me
        if item.kind != "tool_call":
            return None if self.sight.may(command, item.kind, item.tool, own) else _NOT_PERMITTED
        authors = self._authors(item)
        involved = (own, item.proposer_id == me, me in authors)
        # A backlog is many calls of a few sorts, and policy is asked once for each sort.
        sort = (command, item.tool, involved, *map(_sort, item.rules))
        if sort not in self._refusals:
            self._refusals[sort] = self._refuse_approver(item, command, authors)
        if self._refusals[sort] or command != "approve" or not item.approved_by:
            return self._refusals[sort]
        if me in item.approved_by:
            return _VOTED
        return None if set(item.roles) & set(self.who.roles) else _COUNTED

    def _authors(self, item: Approval) -> list[str]:
        """Who changed this call in a way that needs another person. The items before it say so."""
        key = RequestId(item.tenant, item.principal_id, item.request_id)
        if not (item.amended_from and (trail := self._board.trail(key))):
            return []
        earlier = (each.approval for each in map(self._board.item, trail.approval_ids) if each)
        return [
            each.decided_by
            for each in earlier
            if each.decided_by
            and _as_first_asked(each) == _as_first_asked(item)
            and any(each.amendable.get(name) == "any" for name in each.amended_to or ())
        ]

    def _refuse_approver(self, item: Approval, command: str, authors: list[str]) -> Reason | None:
        requester = Identity(id=item.principal_id, tenant=item.tenant)
        proposer = Identity(id=item.proposer_id, tenant=item.tenant) if item.proposer_id else None
        return self._policy.refuse_approver(
            self.who, requester, proposer, item.tool or "", item.rules, command, authors=authors
        )


def _as_first_asked(item: Approval) -> tuple[str | None, dict[str, Any]]:
    arguments = (item.arguments or {}) | (item.amended_from or {})
    return item.tool, {name: value for name, value in arguments.items() if value is not None}


def _sort(rule: Rule) -> tuple[Any, ...]:
    return rule.id, rule.self_approval, *rule.roles
