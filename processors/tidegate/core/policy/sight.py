"""What one person may see of an approval or a result. Every door shows them through `Sight.shown`.

Policy's `command:view` says whether a person sees a thing at all. Staff then see all of it. Its
requester sees their own request, its status, their own calls and the reply, whatever their roles.
"""

from functools import cache
from typing import overload

from tidegate.core.policy.judge import Policy
from tidegate.events.approvals import COMMANDS_TAKEN, Approval
from tidegate.events.base import Identity, Reason
from tidegate.events.requests import Call, Result

# These list what is shown, so that a new field of a snapshot is for staff until it is added here.
_OWN_REQUEST = {
    *("approval_id", "kind", "state", "request_id", "principal_id", "tenant", "trace_id"),
    *("text", "history", "metadata", "reply", "opened_at", "expires_at", "decided_at"),
}
_OWN_CALL = {"tool", "arguments", "dedup_key", "origin", "reason", "amended_to", "amended_from"}
_WITH_STAFF = Reason(code="with_staff", message="This needs a member of staff.")


class Sight:
    """It remembers policy's answers, so make a new one for each identity and each policy."""

    def __init__(self, policy: Policy, who: Identity) -> None:
        self.who = who
        self._policy = policy
        self.may = cache(self._ask_policy)

    def _ask_policy(self, command: str, kind: str | None, tool: str | None, own: bool) -> bool:
        return self._policy.may(self.who, command, kind=kind, tool=tool, own=own)

    def sees(
        self, tenant: str | None, principal_id: str | None, kind: str | None, tool: str | None
    ) -> bool:
        own = principal_id == self.who.id
        return tenant == self.who.tenant and self.may("view", kind, tool, own)

    @overload
    def shown(self, event: Approval) -> Approval | None: ...
    @overload
    def shown(self, event: Result) -> Result | None: ...
    def shown(self, event: Approval | Result) -> Approval | Result | None:
        """The event with only what this person may see of it, or None if that is nothing."""
        return self._approval(event) if isinstance(event, Approval) else self._result(event)

    def _approval(self, item: Approval) -> Approval | None:
        if not self.sees(item.tenant, item.principal_id, item.kind, item.tool):
            return None
        if item.principal_id != self.who.id:
            return item
        if self._decides_own(item):
            return item.model_copy(update={"note": None})
        if item.reason.code == "spot_check":
            return None  # It comes after the request's end, and is about the desk.
        is_own_call = item.tool and item.proposer_id is None and item.origin != "reviewer"
        names = _OWN_REQUEST | _OWN_CALL if is_own_call else _OWN_REQUEST
        return Approval(**{"reason": _WITH_STAFF} | {name: getattr(item, name) for name in names})

    def _decides_own(self, item: Approval) -> bool:
        """Staff whom policy lets decide their own request must not have to decide it blind."""
        if item.state != "pending" or not self.may("view", item.kind, item.tool, False):
            return False
        if item.kind != "tool_call":
            return self.may(COMMANDS_TAKEN[item.kind][0], item.kind, item.tool, True)
        return not self._policy.refuse_approver(
            self.who, self.who, None, item.tool or "", item.rules
        )

    def _result(self, result: Result) -> Result | None:
        if result.principal_id == self.who.id:
            result = for_requester(result)
        # A reply can quote any call's output, so one hidden tool hides the whole result.
        tools = {call.tool for call in (result.original or result).calls} or {""}
        seen = all(self.sees(result.tenant, result.principal_id, None, tool) for tool in tools)
        return result if seen else None


def for_requester(result: Result) -> Result:
    """The router keeps a reviewer's call out of results, but older results have it whole.

    Such a result is under review and has no reply, and the reviewer's call is its last.
    """
    if result.original:
        return result.model_copy(update={"original": for_requester(result.original)})
    is_reviewers = result.route == "review" and result.status != "pending_review"
    if not (is_reviewers and result.calls and result.reply is None):
        return result
    *own, last = result.calls
    bare = Call(tool=last.tool, arguments={}, dedup_key=last.dedup_key, outcome=last.outcome)
    return result.model_copy(update={"calls": [*own, bare]})
