"""Reading a call's facts before the gateway rules on it.

Reads go through the gateway and the dispatcher like any call, side by side unless one uses another.
Their outputs stay in the router, under keys of their own, only until the facts are computed. The
router never rules here: whatever comes of a reading, the call goes to the gateway.
"""

from datetime import datetime, timedelta

import orjson

from tidegate._support.backoff import backoff_seconds
from tidegate.core.desk.expressions import ExpressionError
from tidegate.core.policy.facts import FactPlan, Scope, scope_of
from tidegate.core.router import submitting
from tidegate.core.router.case import Case
from tidegate.core.router.states import Approving, AtGateway, PendingCall, ReadingFacts
from tidegate.events.calls import OUTPUT_DROPPED, Outcome, Reading, Recall, Verdict

# Facts that take longer than this to reach the gateway have been through an outage or a backlog,
# and are read once more. Under a lasting backlog that alone would never end, so later readings
# get half of `timing.facts_ttl`.
_FRESH = timedelta(seconds=30)
_MOST_STALE_READINGS = 5
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 60
# An `@observe` rule changes nothing, so a target that only it reads may not hold a call up.
_OBSERVED_WAIT = timedelta(seconds=5)


def to_gateway(
    case: Case, pending: PendingCall, approving: Approving | None = None, *, vetted: bool = False
) -> ReadingFacts | AtGateway:
    """Submit the pending call, after its reads. `vetted`: this step has found no sure denial."""
    call = case.request.calls[-1]
    plan = case.policy.plans.get(call.tool)
    if plan is None or not plan.reads or case.is_late:
        return submitting.submit(case, pending, approving)
    # A caller who is refused whatever the facts are sets off no read.
    if not vetted and submitting.sure_denial(case, call, pending.origin, pending.proposer):
        return submitting.submit(case, pending, approving)
    state = ReadingFacts(
        call=pending,
        approving=approving,
        policy_hash=case.policy.hash,
        began_at=case.step.now,
        due=case.request.deadline,
    )
    return _go_on(case, state, plan)


def read_again(case: Case, state: AtGateway) -> ReadingFacts | AtGateway:
    """The facts grew old on their way to the gateway."""
    state.call.readings += 1
    if state.call.readings <= _MOST_STALE_READINGS:
        return to_gateway(case, state.call, state.approving)
    now = case.step.now
    nothing = Reading(facts=None, policy_hash=case.policy.hash, at=now, fresh_until=now)
    return submitting.submit(case, state.call, state.approving, nothing)


def pause(case: Case, state: AtGateway | ReadingFacts) -> ReadingFacts:
    """The gateway has another policy, as it does during a roll-out. The target is spared a loop."""
    state.call.mismatches += 1
    seconds = backoff_seconds(state.call.mismatches, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
    return ReadingFacts(
        call=state.call,
        approving=state.approving,
        policy_hash=case.policy.hash,
        due=case.by_deadline(case.step.now + timedelta(seconds=seconds)),
    )


def on_timeout(case: Case, state: ReadingFacts) -> ReadingFacts | AtGateway:
    """A pause or the wait for observed reads is over, or the deadline has passed."""
    if state.policy_hash == case.policy.hash:
        plan = case.policy.plans.get(case.request.calls[-1].tool)
        if plan and _only_observed_are_out(state, plan):
            return _conclude(case, state, plan)
    return _start_over(case, state)


def on_output(case: Case, state: ReadingFacts, outcome: Outcome) -> ReadingFacts | AtGateway:
    if outcome.dedup_key not in state.unanswered or outcome.status == "dispatched":
        return state
    if state.policy_hash != case.policy.hash:
        return _start_over(case, state)
    plan = case.policy.plans[case.request.calls[-1].tool]
    name, output = state.unanswered.pop(outcome.dedup_key), orjson.dumps(outcome.output)
    is_whole = outcome.status == "succeeded" and outcome.reason != OUTPUT_DROPPED
    counted = 0 if name in plan.optional_reads else len(output)
    if (is_whole or outcome.absent) and state.size + counted <= case.desk.limits.read_bytes:
        case.step.write(_output_key(outcome.dedup_key), output)
        state.kept.append(outcome.dedup_key)
        state.size += counted
    elif name in plan.optional_reads:
        state.reads[name] = None
    else:
        return _submit(case, state, None)
    return _go_on(case, state, plan)


def on_refusal(case: Case, state: ReadingFacts, verdict: Verdict) -> ReadingFacts | AtGateway:
    """The gateway has not allowed a read."""
    if verdict.dedup_key not in state.unanswered:
        return state
    code = verdict.reason.code if verdict.reason else None
    if state.policy_hash != case.policy.hash or code == "deadline_passed":
        return _start_over(case, state)
    plan = case.policy.plans[case.request.calls[-1].tool]
    name = state.unanswered.pop(verdict.dedup_key)
    if code != "invalid_arguments" and name not in plan.optional_reads:
        # Under one policy, the gateway allows every read that the router makes.
        drop_outputs(case, state)
        return pause(case, state)
    state.reads[name] = None
    return _go_on(case, state, plan)


def drop_outputs(case: Case, state: ReadingFacts) -> None:
    """Reads that are still out are recalled, or their arguments would wait at a paused tool."""
    for dedup_key in state.unanswered:
        case.step.send("controls", state.partition_keys[dedup_key], Recall(dedup_key=dedup_key))
    for dedup_key in state.kept:
        case.step.delete(_output_key(dedup_key))


def _start_over(case: Case, state: ReadingFacts) -> ReadingFacts | AtGateway:
    drop_outputs(case, state)
    return to_gateway(case, state.call, state.approving)


def _go_on(case: Case, state: ReadingFacts, plan: FactPlan) -> ReadingFacts | AtGateway:
    """Begin each read whose inputs are in. Once all are in, compute the facts."""
    for name, read in plan.reads.items():
        ended = state.reads.keys() - state.unanswered.values()
        if name in state.reads or not (read.uses & plan.reads.keys()) <= ended:
            continue
        optional = name in plan.optional_reads
        # An observed rule's reads have a bound of their own, so that they crowd out no others.
        alike = (keys for n, keys in state.reads.items() if (n in plan.optional_reads) == optional)
        room = case.desk.limits.reads_per_call - sum(len(keys or ()) for keys in alike)
        try:
            wanted = read.calls(_scope(case, state, plan, read.uses), room)
        except ExpressionError:
            state.reads[name] = None
            continue
        if len(wanted) > room and not optional:
            return _submit(case, state, None)
        if len(wanted) > room:
            state.reads[name] = None
            continue
        begun = dict(submitting.submit_read(case, state.call, read.tool, each) for each in wanted)
        state.reads[name] = list(begun)
        state.partition_keys |= begun
        state.unanswered |= dict.fromkeys(begun, name)
    if not state.unanswered:
        return _conclude(case, state, plan)
    if _only_observed_are_out(state, plan):
        now, deadline = case.step.now, case.request.deadline
        due = now + min(_OBSERVED_WAIT, (deadline - now) / 2 if deadline else _OBSERVED_WAIT)
        state.due = min(due, state.due or due)
    return state


def _only_observed_are_out(state: ReadingFacts, plan: FactPlan) -> bool:
    return bool(state.unanswered) and set(state.unanswered.values()) <= plan.optional_reads


def _conclude(case: Case, state: ReadingFacts, plan: FactPlan) -> AtGateway:
    """Compute the facts from the reads that have ended."""
    state.reads |= dict.fromkeys(state.unanswered.values())
    scope = _scope(case, state, plan, frozenset(plan.reads))
    if state.approving and state.approving.original:
        as_held = {"args": case.request.calls[-2].arguments}
        state.approving.original_facts = plan.compute(scope | as_held)
    return _submit(case, state, plan.compute(scope))


def _scope(case: Case, state: ReadingFacts, plan: FactPlan, needed: frozenset[str]) -> Scope:
    who = state.call.proposer or case.request.requester
    scope = scope_of(case.request.calls[-1].arguments, who, case.step.now)
    for name in needed & state.reads.keys():
        if (dedup_keys := state.reads[name]) is not None:
            outputs = [orjson.loads(case.step.read(_output_key(key)) or b"") for key in dedup_keys]
            scope[name] = outputs if plan.reads[name].for_each else outputs[0]
    return scope


def _submit(case: Case, state: ReadingFacts, facts: Scope | None) -> AtGateway:
    drop_outputs(case, state)
    at: datetime = state.began_at or case.step.now
    lasts = case.desk.timing.facts_ttl / 2
    reading = Reading(
        facts=facts,
        policy_hash=state.policy_hash,
        at=at,
        fresh_until=at + (lasts if state.call.readings else min(lasts, _FRESH)),
    )
    return submitting.submit(case, state.call, state.approving, reading)


def _output_key(dedup_key: str) -> str:
    return f"read:{dedup_key}"
