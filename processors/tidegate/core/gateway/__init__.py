"""The gateway: ALLOW, DENY or ASK. It alone writes the outbox.

A call is known by its dedup key, which binds an approval to the exact arguments:

    (new) ─┬─▶ denied
           ├─▶ held ─┬─▶ withdrawn
           │         └──(approved, and judged again)┐
           └────────────────────────────────────────┴─▶ released ──(definite outcome)──▶ settled

A released key is never judged again, so an approval is used once and a key is released once.
"""

from datetime import datetime
from typing import Any

from tidegate.core.desk import Desk
from tidegate.core.gateway import ledger
from tidegate.core.gateway.ledger import CallRecord
from tidegate.core.policy import Judgement, Policy
from tidegate.core.policy.judge import FACTS_UNAVAILABLE
from tidegate.core.policy.record import adopt_policy, audit_verdict
from tidegate.core.stage import Received, State, Step, Timer
from tidegate.events import keys, salts
from tidegate.events.audit import SettlementEntry, VerdictInput
from tidegate.events.base import Event, Reason
from tidegate.events.calls import (
    FACTS_CHANGED,
    FACTS_STALE,
    OTHER_POLICY,
    Effect,
    Hold,
    Outcome,
    ReadFor,
    ToolCall,
    Verdict,
    Withdrawal,
)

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

        facts = self._facts(step, call)
        salt = salts.call_salt(call.salt, call.dedup_key)
        judged = self._input(
            step, salt or request_key, call, facts, earlier.hold if earlier else None
        )
        if stale := self._staleness(step, call, judged):
            self._answer(step, request_key, call, ruling="DENY", reason=stale)
            return
        judgement = self._policy.judge(judged, step.now)
        audit_key = salts.audit_key(salt, call.dedup_key)
        hold = self._hold(step, request_key, audit_key, call, judged, judgement)
        audit_verdict(
            step, self._policy, call.request_id, audit_key, judged, judgement, hold, call.salt
        )
        record = CallRecord(
            tenant=who.tenant,
            principal_id=who.id,
            request_id=call.request_id,
            tool=call.tool,
            submission=call.submission,
            audit_key=audit_key,
            hold=hold,
        )
        if judgement.ruling == "ALLOW":
            ledger.release(step, record, self._policy.counters(judged))
            effect = self._effect(step, call, salt)
            step.send("outbox", call.partition_key, effect, dedup_key=call.dedup_key)
        # A read for facts reserves nothing, so the router does not report how it ended.
        if hold is None and (judgement.ruling != "ALLOW" or call.read_for):
            record.keep_until = step.now + self._timing.dedup_window
        ledger.save(step, call.dedup_key, record)

        if judgement.ruling != "ALLOW" or call.consent or call.amendment:
            reason = FACTS_CHANGED if judgement.facts_changed else judgement.reason
            shown = (
                {"facts": facts or {}, "totals": self._policy.totals_with(judged)} if hold else {}
            )
            self._answer(
                step, request_key, call, ruling=judgement.ruling, reason=reason, hold=hold, **shown
            )

    def _answer(self, step: Step, request_key: str, call: ToolCall, **fields: Any) -> None:
        verdict = Verdict(
            request_key=request_key,
            dedup_key=call.dedup_key,
            submission=call.submission,
            trace=call.trace,
            **fields,
        )
        step.send("verdicts", keys.router_key(request_key), verdict)

    def _facts(self, step: Step, call: ToolCall) -> dict[str, Any] | None:
        """Facts that need no read are computed here, at the moment of judging."""
        plan, reading = self._policy.plans.get(call.tool), call.reading
        if plan is None or call.read_for:
            return None
        who = call.proposer or call.requester
        own = self._policy.facts_without_reads(call.tool, call.arguments, who, step.now)
        if reading is None or reading.policy_hash != self._policy.hash:
            return own
        return reading.facts if own is None else (reading.facts or {}) | own

    def _staleness(self, step: Step, call: ToolCall, judged: VerdictInput) -> Reason | None:
        """Why the router must read the facts again before the call can be judged, if it must."""
        plan, reading = self._policy.plans.get(call.tool), call.reading
        if plan is None or not plan.needs_reads or call.read_for:
            return None
        if reading is None or reading.policy_hash != self._policy.hash:
            needs_facts = self._policy.judge(judged, step.now).reason is FACTS_UNAVAILABLE
            return OTHER_POLICY if needs_facts else None
        return (
            FACTS_STALE if reading.facts is not None and step.now >= reading.fresh_until else None
        )

    def _input(
        self,
        step: Step,
        salt: str,
        call: ToolCall,
        facts: dict[str, Any] | None,
        hold: Hold | None,
    ) -> VerdictInput:
        policy = self._policy
        judged = policy.input_of(
            salt,
            requester=call.requester,
            proposer=call.proposer,
            tool=call.tool,
            arguments=call.arguments,
            origin=call.origin,
            deadline=call.deadline,
            facts=facts,
            facts_salt=call.salt,
        )
        if not judged.invalid and not self._keys_agree(call):
            return judged.model_copy(update={"invalid": _OUT_OF_STEP})
        if call.read_for:
            key = salts.audit_key_in(call.salt, call.read_for.dedup_key)
            read_for = ReadFor(tool=call.read_for.tool, dedup_key=key)
            return judged.model_copy(update={"read_for": read_for})
        totals = ledger.totals(step, policy.counters(judged))
        update: dict[str, object] = {"totals": totals}
        if amendment := call.amendment:
            key = salts.audit_key_in(call.salt, amendment.of)
            update["amendment"] = amendment.model_copy(update={"of": key})
        if consent := call.consent:
            approver = policy.visible(consent.approver)
            update |= {"hold": hold, "consent": consent.model_copy(update={"approver": approver})}
        return judged.model_copy(update=update)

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
        self,
        step: Step,
        request_key: str,
        audit_key: str,
        call: ToolCall,
        judged: VerdictInput,
        judgement: Judgement,
    ) -> Hold | None:
        if judgement.ruling != "ASK":
            return None
        if judgement.still_held:
            return judged.hold
        expires_at = step.now + self._timing.approval_ttl
        return Hold(
            # The id reaches the audit log, so it must not be a plain hash of the arguments.
            approval_id=keys.approval_id(request_key, audit_key, call.submission),
            rules=list(judgement.risks),
            expires_at=min(expires_at, call.deadline or expires_at),
            facts=self._policy.watched_facts(judged, judgement.risks) or None,
        )

    def _effect(self, step: Step, call: ToolCall, salt: str | None) -> Effect:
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
            read_for=call.read_for.dedup_key if call.read_for else None,
            facts_expire_at=self._facts_expire_at(step, call),
            salt=salt,
        )

    def _facts_expire_at(self, step: Step, call: ToolCall) -> datetime | None:
        plan = self._policy.plans.get(call.tool)
        if plan is None or not plan.ages or call.read_for:
            return None
        read_at = call.reading.at if call.reading and plan.needs_reads else step.now
        return read_at + self._timing.facts_ttl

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
                dedup_key=record.audit_key or outcome.dedup_key,
                tool=record.tool,
                outcome=outcome.status,
                remembered_until=record.keep_until,
            )
        )
