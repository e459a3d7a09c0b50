"""The gateway: ALLOW, DENY or ASK. It alone writes the outbox.

A call is known by its dedup key, which binds an approval to the exact arguments:

    (new) ─┬─▶ denied
           ├─▶ held ─┬─▶ withdrawn
           │         └──(approved, and judged again)┐
           └────────────────────────────────────────┴─▶ released ──(definite outcome)──▶ settled

A released key is never judged again, so an approval is used once and a key is released once.
"""

from datetime import datetime

from tidegate.core.desk import Desk
from tidegate.core.gateway import ledger
from tidegate.core.gateway.ledger import CallRecord
from tidegate.core.policy import Judgement, Policy
from tidegate.core.policy.record import adopt_policy, audit_verdict
from tidegate.core.stage import Received, State, Step, Timer
from tidegate.events import keys
from tidegate.events.audit import Facts, SettlementEntry
from tidegate.events.base import Event, Reason
from tidegate.events.calls import Effect, Hold, Outcome, ToolCall, Verdict, Withdrawal

_OUT_OF_STEP = Reason(
    code="key_mismatch",
    message="The call's keys are not those that the gateway derives. Do the stages' desks differ?",
)


class Gateway:
    name = "gateway"

    def __init__(self, desk: Desk, policy: Policy) -> None:
        self._timing = desk.timing
        self._policy = policy

    def adopt(self, state: State, now: datetime) -> Step:
        return adopt_policy(Step(state, now), self._policy)

    def step(self, state: State, event: Event | Received | Timer, now: datetime) -> Step:
        step = Step(state, now)
        match event:
            case ToolCall():
                step.trace = event.trace
                self._on_call(step, event)
            case Outcome():
                step.trace = event.trace
                self._on_outcome(step, event)
            case Withdrawal():
                ledger.withdraw(step, event, self._timing.dedup_window)
            case Timer():
                ledger.age(step, event.key)
        return step

    def _on_call(self, step: Step, call: ToolCall) -> None:
        who = call.requester
        request_key = keys.request_key(who.tenant, who.id, call.request_id)
        earlier = ledger.load(step, call.dedup_key)
        if earlier and (call.submission <= earlier.submission or earlier.released):
            if earlier.outcome and call.submission > earlier.submission:
                # A limit's window can outlast the router's memory of the request.
                step.send("verdicts", keys.router_key(request_key), earlier.outcome)
            return

        facts = self._facts(step, request_key, call, earlier.hold if earlier else None)
        judgement = self._policy.judge(facts, step.now)
        hold = self._hold(step, request_key, call, facts, judgement)
        audit_verdict(step, self._policy, call.request_id, call.dedup_key, facts, judgement, hold)
        record = CallRecord(
            tenant=who.tenant,
            principal_id=who.id,
            request_id=call.request_id,
            tool=call.tool,
            submission=call.submission,
            hold=hold,
        )
        if judgement.ruling == "ALLOW":
            ledger.release(step, record, self._policy.counters(facts))
            step.send(
                "outbox", call.partition_key, self._effect(step, call), dedup_key=call.dedup_key
            )
        elif hold is None:
            record.keep_until = step.now + self._timing.dedup_window
        ledger.save(step, call.dedup_key, record)

        if judgement.ruling != "ALLOW" or call.consent:
            verdict = Verdict(
                request_key=request_key,
                dedup_key=call.dedup_key,
                submission=call.submission,
                ruling=judgement.ruling,
                reason=judgement.reason,
                hold=hold,
                trace=call.trace,
            )
            step.send("verdicts", keys.router_key(request_key), verdict)

    def _facts(self, step: Step, request_key: str, call: ToolCall, hold: Hold | None) -> Facts:
        facts = self._policy.facts(
            request_key,
            requester=call.requester,
            proposer=call.proposer,
            tool=call.tool,
            arguments=call.arguments,
            origin=call.origin,
            deadline=call.deadline,
        )
        if not facts.invalid and not self._keys_agree(call):
            return facts.model_copy(update={"invalid": _OUT_OF_STEP})
        update: dict[str, object] = {"totals": ledger.totals(step, self._policy.counters(facts))}
        if consent := call.consent:
            approver = self._policy.visible(consent.approver)
            update |= {"hold": hold, "consent": consent.model_copy(update={"approver": approver})}
        return facts.model_copy(update=update)

    def _keys_agree(self, call: ToolCall) -> bool:
        """A wrong dedup key would borrow an approval; a wrong partition would dodge a limit."""
        who, tool = call.requester, self._policy.bundle.tools[call.tool]
        read_number = call.step if tool.read_only else None
        dedup_key = keys.dedup_key(
            who.tenant, who.id, call.request_id, call.tool, call.arguments, read_number
        )
        return dedup_key == call.dedup_key and (
            not tool.limits
            or call.partition_key
            == self._policy.partition_key(call.tool, call.proposer or who, call.arguments)
        )

    def _hold(
        self, step: Step, request_key: str, call: ToolCall, facts: Facts, judgement: Judgement
    ) -> Hold | None:
        if judgement.ruling != "ASK":
            return None
        if judgement.still_held:
            return facts.hold
        expires_at = step.now + self._timing.approval_ttl
        return Hold(
            approval_id=keys.approval_id(request_key, call.dedup_key, call.submission),
            rules=list(judgement.risks),
            expires_at=min(expires_at, call.deadline or expires_at),
        )

    def _effect(self, step: Step, call: ToolCall) -> Effect:
        return Effect(
            dedup_key=call.dedup_key,
            request_id=call.request_id,
            principal_id=call.requester.id,
            tenant=call.requester.tenant,
            proposer_id=call.proposer and call.proposer.id,
            tool=call.tool,
            arguments=call.arguments,
            step=call.step,
            deadline=call.deadline,
            approval_id=call.consent and call.consent.approval_id,
            policy_hash=self._policy.hash,
            traceparent=call.trace,
            at=step.now,
        )

    def _on_outcome(self, step: Step, outcome: Outcome) -> None:
        record = ledger.load(step, outcome.dedup_key)
        if record is None or not record.released or record.outcome:
            return
        if outcome.status != "succeeded" and outcome.status != "failed":
            return
        ledger.settle(step, record, outcome, self._timing.dedup_window)
        ledger.save(step, outcome.dedup_key, record)
        step.audit(
            SettlementEntry(
                at=step.now,
                tenant=record.tenant,
                principal_id=record.principal_id,
                request_id=record.request_id,
                dedup_key=outcome.dedup_key,
                tool=record.tool,
                outcome=outcome.status,
                remembered_until=record.keep_until,
            )
        )
