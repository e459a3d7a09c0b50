"""Policy test cases: what a desk's owner expects of its rules."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import model_validator

from tidegate.core.desk.base import Section
from tidegate.core.policy.claims import Claim
from tidegate.core.policy.facts import scope_of
from tidegate.core.policy.judge import Judgement, Policy
from tidegate.core.policy.schema import has_type
from tidegate.events import keys
from tidegate.events.approvals import CommandType, Kind
from tidegate.events.audit import VerdictInput
from tidegate.events.base import Identity, Origin, Principal, Ruling

BY_RULE = (None, "forbidden", "not_permitted", "approval_required")


class Case(Section):
    """A tool call, or a `command`. `totals` are the running limits' totals before the call.

    `facts` stand in for what would be read or computed. Those that need no read may be left out.

    A denial that no rule made needs its `reason`, so that a typing error cannot pass for one.
    """

    name: str
    principal: Principal
    expect: Ruling
    tool: str | None = None
    arguments: dict[str, Any] = {}
    origin: Origin = "client"
    totals: dict[str, int] = {}
    facts: dict[str, Any] = {}
    rules: list[str] = []
    reason: str | None = None
    command: CommandType | Literal["view"] | None = None
    kind: Kind | None = None
    own: bool = False

    @model_validator(mode="after")
    def _is_a_call_or_a_command(self) -> Self:
        of_calls = {"arguments", "origin", "totals", "facts", "rules", "reason"}
        stray = self.model_fields_set & (of_calls if self.command else {"kind", "own"})
        if stray:
            raise ValueError(f"{min(stray)} has no place in this kind of case")
        if not (self.command or self.tool):
            raise ValueError("give a tool or a command")
        return self


class Cases(Section):
    """One file of the policy folder. `principals` is a place for YAML anchors."""

    principals: dict[str, Principal] = {}
    cases: list[Case] = []
    claims: list[Claim] = []

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.cases or self.claims):
            raise ValueError("give cases or claims")
        return self


def input_of(policy: Policy, case: Case, now: datetime) -> VerdictInput:
    """A case's tool call, as the gateway judges it."""
    who, tool = Identity(**case.principal.model_dump()), case.tool or ""
    arguments, plan = keys.canonical(case.arguments), policy.plans.get(tool)
    facts = plan.compute(scope_of(arguments, who, now)) | case.facts if plan else None
    call = policy.input_of(
        "", requester=who, tool=tool, arguments=arguments, origin=case.origin, facts=facts
    )
    return call.model_copy(update={"totals": case.totals})


def judgement_of(policy: Policy, case: Case, now: datetime) -> Judgement:
    if case.command is None:
        return policy.judge(input_of(policy, case, now), now)
    who = Identity(**case.principal.model_dump())
    may = policy.may(who, case.command, kind=case.kind, tool=case.tool, own=case.own)
    return Judgement("ALLOW" if may else "DENY")


def mismatch(policy: Policy, case: Case, now: datetime) -> str | None:
    """How the policy differs from what the case expects, if it does."""
    if case.command:
        ruling = judgement_of(policy, case, now).ruling
        return None if ruling == case.expect else f"expected {case.expect}, got {ruling}"

    tool = policy.bundle.tools.get(case.tool or "")
    if unknown := set(case.totals) - set(tool.limits if tool else ()):
        return f"the tool has no limit named {min(unknown)}"
    name, declared = case.tool or "", tool.facts if tool else {}
    for fact, value in case.facts.items():
        if fact not in declared:
            return f"the tool has no fact named {fact}"
        if not has_type(value, declared[fact].type):
            return f"the fact {fact} must have the type {declared[fact].type}"
    plan, call = policy.plans.get(name), input_of(policy, case, now)
    judgement = policy.judge(call, now)
    lacking = plan.required - (call.facts or {}).keys() if plan and not call.invalid else ()
    if lacking and judgement.reason and judgement.reason.code == "policy_error" != case.reason:
        return f"give the fact {min(lacking)} under 'facts'"
    reason = judgement.reason
    got = judgement.ruling + (f" ({reason.code}: {reason.message})" if reason else "")
    if judgement.ruling != case.expect:
        return f"expected {case.expect}, got {got}"
    if (reason and reason.code) not in ((case.reason,) if case.reason else BY_RULE):
        return f"expected {case.reason or 'a ruling by rule'}, got {got}"
    if missing := set(case.rules) - set(judgement.rules):
        return f"expected the rule {min(missing)}, got {', '.join(judgement.rules) or 'none'}"
    return None
