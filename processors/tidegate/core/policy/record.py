"""A policy's traces in a task: its terms, its published text, and each verdict's audit entry."""

from tidegate.core.policy import limits
from tidegate.core.policy.judge import Judgement, Policy
from tidegate.core.stage import Step, TaskTerms, agree
from tidegate.events.audit import VerdictEntry, VerdictInput
from tidegate.events.calls import Hold
from tidegate.events.salts import salt_id


def adopt_policy(step: Step, policy: Policy) -> Step:
    """Publish the policy in the transaction that starts to use it, so audit never lacks one."""
    ours = TaskTerms(
        partitions=step.state.task.partitions,
        policy_version=policy.version,
        policy_hash=policy.hash,
        rules_digest=policy.bundle.rules_digest(),
        limits=limits.shapes(policy.bundle.tools),
    )
    earlier = agree(step, ours)
    if earlier is None or earlier.policy_hash != policy.hash:
        step.send("policies", policy.hash, policy.record)
    return step


def audit_verdict(
    step: Step,
    policy: Policy,
    request_id: str,
    audit_key: str,
    call: VerdictInput,
    judgement: Judgement,
    hold: Hold | None = None,
    salt: str | None = None,
) -> None:
    observed, errors = policy.observe(call)
    step.audit(
        VerdictEntry(
            at=step.now,
            tenant=call.requester.tenant,
            principal_id=call.requester.id,
            request_id=request_id,
            dedup_key=audit_key,
            facts=call,
            policy_hash=policy.hash,
            policy_version=policy.version,
            ruling=judgement.ruling,
            code=judgement.reason and judgement.reason.code,
            rules=list(judgement.rules),
            hold=hold,
            observed=observed or None,
            observe_errors=errors or None,
            salt_id=salt_id(salt) if judgement.ruling == "ALLOW" else None,
        )
    )
