"""Tell the router and the audit log what became of an effect."""

from typing import Any, Literal

from tidegate.core.dispatcher.delivery import Delivery
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.audit import OutcomeEntry
from tidegate.events.base import Reason
from tidegate.events.calls import Effect, Outcome


def tell_outcome(
    step: Step,
    delivery: Delivery,
    status: Literal["succeeded", "failed", "unknown", "dispatched"],
    reason: Reason | None = None,
    *,
    output: Any = None,
    by_person: bool = False,
) -> Outcome:
    effect = delivery.effect
    about = entry_fields(step, effect)
    outcome = Outcome(
        request_key=keys.request_key(effect.tenant, effect.principal_id, effect.request_id),
        dedup_key=effect.dedup_key,
        status=status,
        output=output,
        reason=reason,
        attempts=delivery.sends,
        sent_at=delivery.first_sent_at,
        by_person=by_person,
        absent=delivery.absent and status == "failed",
        trace=effect.traceparent,
        audit_key=about["dedup_key"],
    )
    step.trace = effect.traceparent
    send_to_router(step, outcome)
    if status != "dispatched":
        step.audit(
            OutcomeEntry(
                **about,
                outcome=status,
                code=reason and reason.code,
                attempts=delivery.sends,
                by_person=by_person,
            )
        )
    return outcome


def send_to_router(step: Step, outcome: Outcome) -> None:
    step.send("outcomes", keys.router_key(outcome.request_key), outcome)


def entry_fields(step: Step, effect: Effect) -> dict[str, Any]:
    return {
        "at": step.now,
        "tenant": effect.tenant,
        "principal_id": effect.principal_id,
        "request_id": effect.request_id,
        "dedup_key": effect.audit_key,
        "tool": effect.tool,
    }
