"""Votes on a held call, and amendments to it. The gateway counts the votes again at the end."""

from collections.abc import Mapping
from typing import Any

from tidegate.core.policy import votes
from tidegate.core.router import calls, reading, replies, snapshots, waits
from tidegate.core.router.case import Case
from tidegate.core.router.states import (
    Approving,
    AtGateway,
    AuthenticatedCommand,
    AwaitingApproval,
    PendingCall,
    ReadingFacts,
)
from tidegate.events import keys
from tidegate.events.approvals import Rule
from tidegate.events.base import Reason
from tidegate.events.calls import Amendment, Hold, Verdict, Vote
from tidegate.events.requests import Call

_MORE = Reason(code="more_approvals", message="Your approval counts. The call needs more.")
_ANOTHER = Reason(code="further_approval", message="The changed call waits under a new approval.")
_TWICE = Reason(code="already_approved", message="You have approved this call already.")
_AMENDED = Reason(
    code="amended", message="An approver changed this call. The next takes its place."
)
_MOST_AMENDMENTS = 8


def approve(
    case: Case, state: AwaitingApproval, sent: AuthenticatedCommand
) -> AwaitingApproval | ReadingFacts | AtGateway:
    approval, held = state.approval, case.request.calls[-1]
    if changes := _changes(case, held, sent.command.arguments or {}):
        return _amend(case, state, sent, changes)
    earlier = _standing(case, state)
    unmet = votes.unmet(approval.rules, earlier)
    if unmet and not any(_would_count(sent, rule, earlier) for rule in unmet):
        voted = any(vote.approver.id == sent.sender.id for vote in earlier)
        replies.refuse(case, sent, _TWICE if voted else votes.role_required(unmet[0]))
        return state
    vote = votes.vote_on(approval.rules, case.policy.visible(sent.sender))
    counted = [*(each for each in earlier if each.approver.id != sent.sender.id), vote]
    if not votes.unmet(approval.rules, counted):
        return _release(case, state.call, Approving(approval=approval, command=sent, votes=earlier))
    noted = approval.model_copy(update={"note": sent.command.note or approval.note})
    state = AwaitingApproval(
        call=state.call, approval=waits.with_votes(noted, counted), votes=counted
    )
    snapshots.show(case, state.approval)
    replies.accept(case, sent, _MORE)
    return state


def _changes(case: Case, held: Call, given: dict[str, Any]) -> dict[str, Any]:
    """Those that make it another call. One under the same dedup key would take over its hold."""

    def digest(arguments: dict[str, Any]) -> str:
        return keys.digest(case.policy.without_stray_nulls(held.tool, arguments))

    same = digest(held.arguments)
    return {n: value for n, value in given.items() if digest(held.arguments | {n: value}) != same}


def _would_count(sent: AuthenticatedCommand, rule: Rule, earlier: list[Vote]) -> bool:
    return votes.holds_role(sent.sender, rule) and sent.sender.id not in votes.voters(rule, earlier)


def _standing(case: Case, state: AwaitingApproval) -> list[Vote]:
    call, approval = state.call, state.approval
    return case.policy.standing_votes(
        state.votes,
        case.request.requester,
        call.proposer,
        approval.tool or "",
        approval.rules,
        call.authors,
    )


def _release(case: Case, call: PendingCall, approving: Approving) -> ReadingFacts | AtGateway:
    """The last vote is in, so the facts are read again and the gateway judges the call on them."""
    call.readings = call.mismatches = 0
    return reading.to_gateway(case, call, approving)


def _amend(
    case: Case, state: AwaitingApproval, sent: AuthenticatedCommand, changes: dict[str, Any]
) -> AwaitingApproval | ReadingFacts | AtGateway:
    held, original = case.request.calls[-1], state.call
    tool = case.desk.tools.get(held.tool)
    allowed = tool.amendable if tool else {}
    arguments = held.arguments | changes
    was = {name: held.arguments.get(name) for name in changes} | (held.amended_from or {})
    call = calls.identify(case, held.tool, arguments).model_copy(update={"amended_from": was})
    if refusal := _not_amendable(case, allowed, changes) or calls.no_room_for(case, call):
        replies.refuse(case, sent, refusal)
        return state
    amendment = Amendment(of=held.dedup_key, by=sent.sender.id, changed=sorted(changes))
    if earlier := original.amendment:
        amendment = amendment.model_copy(
            update={"rules": earlier.rules, "authors": earlier.authors}
        )
    if any(allowed[name] == "any" for name in changes):
        authors = [*amendment.authors, sent.sender.id]
        amendment = amendment.model_copy(update={"rules": state.approval.rules, "authors": authors})
    pending = calls.add(case, call, original.origin, then=original.then, proposer=original.proposer)
    pending.amendment = amendment
    approving = Approving(
        approval=state.approval, command=sent, votes=state.votes, original=original
    )
    return reading.to_gateway(case, pending, approving)


def _not_amendable(
    case: Case, allowed: Mapping[str, str], changes: dict[str, Any]
) -> Reason | None:
    held = case.request.calls[-1].arguments
    if not changes.keys() <= allowed.keys():
        message = f"An approver may change {', '.join(allowed) or 'nothing'} in this call."
        return Reason(code="not_amendable", message=message)
    for name, value in changes.items():
        numbers = all(type(each) in (int, float) for each in (value, held.get(name)))
        if allowed[name] == "lower" and not (numbers and value < held[name]):
            return Reason(code="not_amendable", message=f"An approver may only lower {name}.")
    if sum(call.reason == _AMENDED for call in case.request.calls) >= _MOST_AMENDMENTS:
        message = f"This request has been amended {_MOST_AMENDMENTS} times, which is the most."
        return Reason(code="not_amendable", message=message)
    return None


def keep_original(case: Case, approving: Approving) -> AwaitingApproval:
    """The amended call goes no further, and the call that was held goes on waiting."""
    assert approving.original is not None
    request = case.request
    request.calls.pop()
    request.staff_calls = [index for index in request.staff_calls if index < len(request.calls)]
    return AwaitingApproval(
        call=approving.original, approval=approving.approval, votes=approving.votes
    )


def replace_original(case: Case, amended: PendingCall, approving: Approving) -> None:
    """The gateway has not denied the amended call, so it takes the place of the one held."""
    assert approving.original is not None and amended.amendment is not None
    request, last = case.request, len(case.request.calls) - 1
    changes = {name: request.calls[-1].arguments.get(name) for name in amended.amendment.changed}
    snapshots.close(case, approving.approval, "approved", approving.command, amended_to=changes)
    calls.withdraw(case, approving.original, amended.amendment.of)
    request.calls[-2] = request.calls[-2].model_copy(update={"reason": _AMENDED})
    calls.count_bytes(case, request.calls[-1])
    if amended.then == "continue_draft":
        request.rounds[-1][-1] = last


def on_amended_hold(
    case: Case, amended: PendingCall, approving: Approving, hold: Hold, verdict: Verdict
) -> AwaitingApproval | ReadingFacts | AtGateway:
    """A lowering is its author's vote on the rules that they were shown."""
    replace_original(case, amended, approving)
    sent, given = approving.command, []
    if sent.sender.id not in amended.authors and _saw_these_facts(case, amended, approving, hold):
        given = [votes.vote_on(approving.approval.rules, case.policy.visible(sent.sender))]
    state = waits.open_approval(case, amended, hold, verdict, given)
    if not votes.unmet(hold.rules, given):
        return _release(case, amended, Approving(approval=state.approval, command=sent))
    waits.announce(case, state.approval)
    replies.accept(case, sent, _MORE if given else _ANOTHER)
    return state


def _saw_these_facts(case: Case, amended: PendingCall, approving: Approving, hold: Hold) -> bool:
    """A fact that is computed from the lowered argument changes with it, as its author expects.

    That must be the only cause: a lower quantity at a price that has since risen may cost more.
    """
    assert amended.amendment is not None
    tool, shown = approving.approval.tool or "", approving.approval.facts
    changed, plan = amended.amendment.changed, case.policy.plans.get(tool)
    who, arguments = amended.proposer or case.request.requester, case.request.calls[-2].arguments
    unamended = (
        approving.original_facts
        or case.policy.facts_without_reads(tool, arguments, who, case.step.now)
        or {}
    )

    def follows_the_change(name: str) -> bool:
        is_as_shown = name in shown and unamended.get(name) == shown[name]
        return is_as_shown and plan is not None and plan.depends_on(name, changed)

    watched = (hold.facts or {}).items()
    return all(shown.get(name) == value or follows_the_change(name) for name, value in watched)
