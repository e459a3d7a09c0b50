"""The verdict: a function of the policy, a call's facts and the time, and of nothing else."""

import hashlib
import re
from datetime import datetime
from typing import Any, NamedTuple, Self

import jsonschema_rs

from tidegate.core.desk import Desk
from tidegate.core.desk.base import IDENTIFIER
from tidegate.core.policy import limits
from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.rules import Rules
from tidegate.core.policy.schema import has_type
from tidegate.events import keys
from tidegate.events.approvals import Rule
from tidegate.events.audit import Facts, PolicyRecord
from tidegate.events.base import Identity, Origin, Reason, Ruling

_DESK = {"type": "Desk", "id": "desk"}
# What waits for a person is not for an agent to decide, whatever other roles it holds.
_FOR_PEOPLE = ("approve", "review", "resolve")


class Judgement(NamedTuple):
    """`rules` are the ids of the rules that decided; `risks`, those that need a person.

    `still_held` marks an ASK whose approver was refused: the same approval goes on waiting.
    """

    ruling: Ruling
    reason: Reason | None = None
    rules: tuple[str, ...] = ()
    risks: tuple[Rule, ...] = ()
    still_held: bool = False


def _deny(code: str, message: str, *rules: str) -> Judgement:
    return Judgement("DENY", Reason(code=code, message=message), rules)


class Policy:
    """A validated bundle. A bad rule raises `InputError` with its file and line."""

    def __init__(self, text: str, *, strict: bool = False) -> None:
        """`text` is a `Bundle` as JSON, as the `policies` topic holds it.

        `strict` also refuses a rule that cannot do what it says. History is read without it.
        """
        self.bundle = Bundle.model_validate_json(text)
        self.version = self.bundle.version
        self.hash = hashlib.sha256(text.encode()).hexdigest()
        self.record = PolicyRecord(hash=self.hash, bundle=text)
        tools = self.bundle.tools
        self._arguments = {name: Arguments(tools[name], self.bundle.format) for name in tools}
        self._rules = Rules(self.bundle, self._arguments, strict=strict)
        # By tool: the arguments that a verdict depends on, and those that audit holds in clear.
        self.needed = {name: self._rules.reads[name] | tools[name].counted_by for name in tools}
        self.recorded = {name: self._arguments[name].recorded(self.needed[name]) for name in tools}
        self._validators = {
            name: jsonschema_rs.validator_for(
                tool.arguments, mask="the value", validate_formats=True, offline=True
            )
            for name, tool in tools.items()
        }

    @classmethod
    def of(cls, desk: Desk, files: dict[str, str]) -> Self:
        return cls(Bundle.of(desk, files).model_dump_json(), strict=True)

    def facts(
        self,
        request_key: str,
        *,
        requester: Identity,
        proposer: Identity | None = None,
        tool: str,
        arguments: dict[str, Any],
        origin: Origin,
        deadline: datetime | None = None,
    ) -> Facts:
        """A call as rules and the audit log may see it."""
        if invalid := self._check_arguments(tool, arguments):
            shown = {"*": keys.text_digest(request_key, arguments)}
        else:
            recorded = self.recorded[tool]
            shown = {
                name: value if name in recorded else keys.text_digest(request_key, value)
                for name, value in arguments.items()
            }
        return Facts(
            requester=self.visible(requester),
            proposer=proposer and self.visible(proposer),
            # A model can write anything in the place of a tool's name.
            tool=tool if re.fullmatch(IDENTIFIER, tool) else keys.text_digest(request_key, tool),
            arguments=shown,
            invalid=invalid,
            origin=origin,
            deadline=deadline,
        )

    def visible(self, who: Identity) -> Identity:
        """Drop the attributes that the desk does not declare."""
        declared = self.bundle.attributes
        kept = {k: v for k, v in who.attributes.items() if k in declared and v is not None}
        return who if kept == who.attributes else who.model_copy(update={"attributes": kept})

    def _check_arguments(self, tool: str, arguments: dict[str, Any]) -> Reason | None:
        if tool not in self._validators:
            return Reason(code="unknown_tool", message="The desk has no such tool.")
        if self._validators[tool].is_valid(arguments):
            return None
        error = next(self._validators[tool].iter_errors(arguments))
        # The message reaches the audit log, so it may quote the schema and never the call.
        declared = self.bundle.tools[tool].arguments["properties"]
        place = next((str(part) for part in error.instance_path[:1]), "arguments")
        problem = error.message[:300]
        if error.schema_path == ["additionalProperties"]:
            problem = f"the tool takes only {', '.join(declared) or 'an empty object'}"
        elif {"additionalProperties", "propertyNames", "unevaluatedProperties"} & {
            *error.schema_path
        }:
            problem = "it has a field that the schema does not allow"
        return Reason(code="invalid_arguments", message=f"{place}: {problem}")

    def partition_key(self, tool: str, who: Identity, arguments: dict[str, Any]) -> str:
        return limits.partition_key(self.bundle.tools.get(tool), who, arguments)

    def counters(self, facts: Facts) -> list[limits.Counter]:
        tool = self.bundle.tools.get(facts.tool)
        if tool is None or facts.invalid:
            return []
        return limits.counters(facts.tool, tool, facts.proposer or facts.requester, facts.arguments)

    def judge(self, facts: Facts, now: datetime) -> Judgement:
        judgement = self._judge_call(facts, now)
        if facts.consent is None or judgement.ruling == "DENY":
            return judgement
        hold = facts.hold
        if hold is None or hold.approval_id != facts.consent.approval_id:
            return _deny("approval_unknown", "The gateway holds no such approval.")
        if (facts.consent.given_at or now) >= (facts.consent.expires_at or hold.expires_at):
            return _deny("approval_expired", "The approval has expired.")
        shown = {rule.id for rule in hold.rules}
        # A shown rule may since have come to need another role.
        needed = hold.rules + [rule for rule in judgement.risks if rule.id in shown]
        refusal = self.refuse_approver(
            facts.consent.approver, facts.requester, facts.proposer, facts.tool, needed
        )
        if refusal:
            return Judgement("ASK", refusal, tuple(sorted(shown)), still_held=True)
        if any(rule.id not in shown for rule in judgement.risks):
            return judgement
        return Judgement("ALLOW", None, judgement.rules)

    def _judge_call(self, facts: Facts, now: datetime) -> Judgement:
        if facts.invalid:
            return Judgement("DENY", facts.invalid)
        if (tool := self.bundle.tools.get(facts.tool)) is None:
            return _deny("unknown_tool", "The desk has no such tool.")
        if facts.deadline is not None and now >= facts.deadline:
            return _deny("deadline_passed", "The request's deadline has passed.")
        who = facts.proposer or facts.requester
        if problem := self._mistyped(who):
            return _deny("invalid_principal", problem)
        context = {
            "args": self._arguments[facts.tool].for_rules(facts.arguments, self.needed[facts.tool]),
            "totals": {
                counter.limit: facts.totals.get(counter.limit, 0) + counter.amount
                for counter in self.counters(facts)
            },
            "read_only": tool.read_only,
            "origin": facts.origin,
        }
        action, resource = {"type": "Action", "id": facts.tool}, {"type": "Tool", "id": facts.tool}
        matches = self._rules.match(who, action, resource, context)
        if matches.broken:
            return _deny("policy_error", "A rule could not be evaluated for this call.")
        if matches.forbids:
            first = matches.forbids[0]
            message = self._rules.messages.get(first, f"The rule {first} forbids this call.")
            return _deny("forbidden", message, *matches.forbids)
        if not matches.permits:
            return _deny("not_permitted", "No rule permits this principal to make this call.")
        if not matches.risks:
            return Judgement("ALLOW", None, tuple(matches.permits))
        risks = tuple(self._rules.risks[name] for name in matches.risks)
        reason = Reason(code="approval_required", message=" ".join(r.message for r in risks))
        return Judgement("ASK", reason, (*matches.risks, *matches.permits), risks)

    def _mistyped(self, who: Identity) -> str | None:
        """Cedar finds values of two types unequal, without an error, which could skip a forbid."""
        for name, kind in self.bundle.attributes.items():
            if name in who.attributes and not has_type(who.attributes[name], kind):
                return f"The principal's attribute {name} must have the type '{kind}'."
        return None

    def may(
        self,
        who: Identity,
        command: str,
        *,
        kind: str | None = None,
        tool: str | None = None,
        own: bool = False,
    ) -> bool:
        """Whether a person may send a command, or `view`. `own`: it is about their own request."""
        if command in _FOR_PEOPLE and set(who.roles) & set(self.bundle.model_roles):
            return False
        who = self.visible(who)
        action = {"type": "Action", "id": f"command:{command}"}
        context = {"kind": kind or "", "tool": tool or "", "own": own}
        matches = self._rules.match(who, action, _DESK, context)
        return matches.allowed and not matches.risks and not self._mistyped(who)

    def roles_that_may(self, command: str, kind: str, tool: str | None) -> list[str]:
        """The roles that are enough, each by itself. It is a hint for inboxes, not a check."""

        def may(*roles: str) -> bool:
            return self.may(Identity(id="", roles=list(roles)), command, kind=kind, tool=tool)

        return [] if may() else [role for role in self._rules.literals if may(role)]

    def refuse_approver(
        self,
        approver: Identity,
        requester: Identity,
        proposer: Identity | None,
        tool: str,
        rules: list[Rule],
        command: str = "approve",
    ) -> Reason | None:
        """Why this person may not approve (or reject) a call held by these rules, if so."""
        own = approver.is_same_person(requester)
        involved = own or approver.is_same_person(proposer)
        if command == "approve" and involved and not all(rule.self_approval for rule in rules):
            message = "Neither the requester nor the proposer may approve this call."
            return Reason(code="self_approval", message=message)
        for rule in rules:
            if not set(rule.roles) & set(approver.roles):
                message = f"The rule {rule.id} needs the role {' or '.join(rule.roles)}."
                return Reason(code="role_required", message=message)
        permitted = self.may(approver, command, kind="tool_call", tool=tool, own=own)
        if not permitted or approver.tenant != requester.tenant:
            return Reason(code="not_permitted", message=f"Policy does not let you {command} this.")
        return None
