"""Proving a claim, one action at a time."""

from datetime import UTC, datetime

from tidegate.core.policy import Policy
from tidegate.core.policy.cases import Case, input_of
from tidegate.core.policy.claims import RULE, Claim, probe
from tidegate.events.base import Identity
from tidegate.proving.calls import Call
from tidegate.proving.examples import Doubt, Example, Finding, search
from tidegate.proving.terms import any_of, both, either
from tidegate.proving.verdicts import Verdicts


def prove(policy: Policy, claim: Claim, seconds: float) -> Finding:
    """A call for which `when` cannot be evaluated counts as one that meets it."""
    condition = probe(policy, claim)

    def meets(example: Example) -> bool:
        return _meets(condition, example.case)

    def breaks(example: Example) -> bool:
        return example.judgement.ruling in claim.never and meets(example)

    doubts, is_met, may_be_met = [], False, []
    for action in claim.actions(policy):
        verdicts = Verdicts(call := Call(action, seconds), policy)
        met, fails = verdicts.evaluate(condition.rules.parsed[RULE])
        gives = verdicts.gives()
        ruled_out = any_of(gives[ruling] for ruling in claim.never)
        found = search(
            call, both(verdicts.admitted, either(met, fails), ruled_out), [policy], breaks
        )
        if isinstance(found, list):
            message = f"This call gets {found[0].judgement.ruling}:"
            return Finding("failed", claim.name, message, found[0].as_case(claim.name))
        if found:
            doubts.append(f"For {action}, {found.why}.")
        elif not is_met:
            witness = search(call, both(verdicts.admitted, met), [policy], meets)
            is_met = isinstance(witness, list)
            if isinstance(witness, Doubt):
                may_be_met.append(f"It holds, but perhaps no call meets `when`: {witness.why}.")
    if doubts or (may_be_met and not is_met):
        return Finding("cannot tell", claim.name, (doubts or may_be_met)[0])
    if not is_met:
        return Finding("error", claim.name, "No call can meet its `when`, so it claims nothing.")
    return Finding("proved", claim.name, "")


def _meets(condition: Policy, case: Case) -> bool:
    if case.command:
        who = Identity(**case.principal.model_dump())
        return condition.may(who, case.command, kind=case.kind, tool=case.tool, own=case.own)
    matched, broken = condition.observe(input_of(condition, case, datetime.now(UTC)))
    return bool(matched or broken)
