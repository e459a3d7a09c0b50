"""The verdict: a function of the policy, a call's input and the time, and of nothing else."""

import hashlib
import re
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple, Self

import jsonschema_rs

from tidegate.core.desk import Desk
from tidegate.core.desk.base import IDENTIFIER
from tidegate.core.desk.schemas import alternatives, is_null
from tidegate.core.policy import limits, votes
from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.facts import FactPlan, scope_of
from tidegate.core.policy.rules import Question, Rules
from tidegate.core.policy.schema import has_type
from tidegate.events import keys
from tidegate.events.approvals import Rule
from tidegate.events.audit import PolicyRecord, VerdictInput
from tidegate.events.base import Identity, Origin, Reason, Ruling
from tidegate.events.calls import Consent, Hold, Vote

_DESK = {"type": "Desk", "id": "desk"}
# An agent neither decides what waits for a person nor erases, whatever other roles it holds.
FOR_PEOPLE = ("approve", "review", "resolve", "erase")


class Judgement(NamedTuple):
    """`rules` are the ids of the rules that decided; `risks`, those that need a person.

    `still_held` marks an ASK whose approver was refused: the same approval goes on waiting.
    `facts_changed` marks one that needs a new approval, since the person saw other facts.
    """

    ruling: Ruling
    reason: Reason | None = None
    rules: tuple[str, ...] = ()
    risks: tuple[Rule, ...] = ()
    still_held: bool = False
    facts_changed: bool = False


def _deny(code: str, message: str, *rules: str) -> Judgement:
    return Judgement("DENY", Reason(code=code, message=message), rules)


_NOT_PERMITTED = _deny("not_permitted", "No rule permits this principal to make this call.")
_BROKEN_RULE = Reason(code="policy_error", message="A rule could not be evaluated for this call.")
FACTS_UNAVAILABLE = Reason(
    code="facts_unavailable",
    message="What the rules need to know about this call could not be read.",
)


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
        self.rules = Rules(self.bundle, self._arguments, strict=strict)
        # By tool: the arguments that a verdict depends on, and those that audit holds in clear.
        self.needed = {name: self.rules.reads[name] | tools[name].counted_by for name in tools}
        self.recorded = {name: self._arguments[name].recorded(self.needed[name]) for name in tools}
        self.plans = {
            name: self._plan(name) for name, tool in tools.items() if tool.reads or tool.facts
        }
        self.recorded_facts = {
            name: self.rules.facts_read(name, self.rules.parsed)
            | {fact for fact, its in tool.facts.items() if its.type in ("integer", "boolean")}
            for name, tool in tools.items()
        }
        self._validators = {
            name: jsonschema_rs.validator_for(
                tool.arguments, mask="the value", validate_formats=True, offline=True
            )
            for name, tool in tools.items()
        }

    def _plan(self, name: str) -> FactPlan:
        tool, rules = self.bundle.tools[name], self.rules
        decisive = rules.facts_read(name, rules.parsed.keys() - rules.observed) | tool.summed_facts
        return FactPlan(tool, rules.facts_read(name, rules.observed) - decisive)

    @classmethod
    def of(cls, desk: Desk, files: dict[str, str]) -> Self:
        return cls(Bundle.of(desk, files).model_dump_json(), strict=True)

    def input_of(
        self,
        request_key: str,
        *,
        requester: Identity,
        proposer: Identity | None = None,
        tool: str,
        arguments: dict[str, Any],
        origin: Origin,
        deadline: datetime | None = None,
        facts: dict[str, Any] | None = None,
    ) -> VerdictInput:
        """A call as rules and the audit log may see it."""
        if invalid := self._check_arguments(tool, arguments):
            shown, facts = {"*": keys.text_digest(request_key, arguments)}, None
        else:
            recorded = self.recorded[tool]
            shown = {
                name: value if name in recorded else keys.text_digest(request_key, value)
                for name, value in arguments.items()
            }
        if facts:
            clear = self.recorded_facts[tool]
            facts = {
                n: v if n in clear else keys.text_digest(request_key, v) for n, v in facts.items()
            }
        return VerdictInput(
            requester=self.visible(requester),
            proposer=proposer and self.visible(proposer),
            # A model can write anything in the place of a tool's name.
            tool=tool if re.fullmatch(IDENTIFIER, tool) else keys.text_digest(request_key, tool),
            arguments=shown,
            invalid=invalid,
            origin=origin,
            deadline=deadline,
            facts=facts,
        )

    def without_stray_nulls(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Leave out a null that was given for an optional argument whose schema takes none."""
        if None not in arguments.values() or tool not in self.bundle.tools:
            return arguments
        root = self.bundle.tools[tool].arguments

        def is_stray(name: str) -> bool:
            optional = name in root["properties"] and name not in root["required"]
            return optional and not any(map(is_null, alternatives(root["properties"][name], root)))

        return {n: value for n, value in arguments.items() if value is not None or not is_stray(n)}

    def facts_without_reads(
        self, tool: str, arguments: dict[str, Any], who: Identity, now: datetime
    ) -> dict[str, Any] | None:
        """None if the tool has no facts, or needs reads for them."""
        plan = self.plans.get(tool)
        if plan is None or plan.needs_reads or self._check_arguments(tool, arguments):
            return None
        return plan.compute(scope_of(arguments, who, now))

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

    def counters(self, call: VerdictInput) -> list[limits.Counter]:
        tool = self.bundle.tools.get(call.tool)
        if tool is None or call.invalid or call.read_for:
            return []
        who = call.proposer or call.requester
        return limits.counters(call.tool, tool, who, call.arguments, call.facts or {})

    def totals_with(self, call: VerdictInput) -> dict[str, int]:
        """The totals as rules see them: with this call's amounts."""
        return {c.limit: call.totals.get(c.limit, 0) + c.amount for c in self.counters(call)}

    def watched_facts(self, call: VerdictInput, rules: Iterable[Rule]) -> dict[str, Any]:
        """The facts that an approval under these rules is for: those read, and those summed."""
        names = self.rules.facts_read(call.tool, (rule.id for rule in rules))
        if tool := self.bundle.tools.get(call.tool):
            names |= tool.summed_facts
        return {name: value for name, value in (call.facts or {}).items() if name in names}

    def judge(self, call: VerdictInput, now: datetime) -> Judgement:
        judgement = self._judge_call(call, now)
        unavailable = judgement.reason is FACTS_UNAVAILABLE
        if call.consent is None or (judgement.ruling == "DENY" and not unavailable):
            return judgement
        hold, consent = call.hold, call.consent
        if hold is None or hold.approval_id != consent.approval_id:
            return _deny("approval_unknown", "The gateway holds no such approval.")
        if (consent.given_at or now) >= (consent.expires_at or hold.expires_at):
            return _deny("approval_expired", "The approval has expired.")
        shown = {rule.id for rule in hold.rules}
        given = self._votes(call, consent, hold)
        refusal = FACTS_UNAVAILABLE if unavailable else self._refuse_consent(call, consent, hold)
        # A shown rule may since have come to need another role, or more people.
        today = [rule for rule in judgement.risks if rule.id in shown]
        # Format 1 kept such an approval waiting. Today a new one opens, under the rule as it is.
        if short := votes.unmet(hold.rules + (today if self.bundle.format == 1 else []), given):
            refusal = refusal or votes.role_required(short[0])
        if refusal:
            return Judgement("ASK", refusal, tuple(sorted(shown)), still_held=True)
        if judgement.risks and self._facts_changed(call, hold, [*hold.rules, *today]):
            return judgement._replace(facts_changed=True)
        if votes.unmet(judgement.risks, given):
            return judgement
        return Judgement("ALLOW", None, judgement.rules)

    def observe(self, call: VerdictInput) -> tuple[list[str], list[str]]:
        """The `@observe` rules that match a call, and those that cannot be evaluated for it."""
        if not self.rules.observed or call.invalid or call.read_for:
            return [], []
        plan = self.plans.get(call.tool)
        if call.tool not in self.bundle.tools or (plan and plan.reads and call.facts is None):
            return [], []
        return self.rules.observe(self._question(call, self.needed[call.tool]))

    def _refuse_consent(self, call: VerdictInput, consent: Consent, hold: Hold) -> Reason | None:
        authors = call.amendment.authors if call.amendment else []
        return self.refuse_approver(
            consent.approver, call.requester, call.proposer, call.tool, hold.rules, authors=authors
        )

    def _votes(self, call: VerdictInput, consent: Consent, hold: Hold) -> list[Vote]:
        authors = call.amendment.authors if call.amendment else []
        earlier = self.standing_votes(
            consent.votes or [], call.requester, call.proposer, call.tool, hold.rules, authors
        )
        shown = {rule.id for rule in hold.rules}
        within = [v.model_copy(update={"rules": sorted(shown & {*v.rules})}) for v in earlier]
        return [*within, votes.vote_on(hold.rules, consent.approver)]

    def _facts_changed(self, call: VerdictInput, hold: Hold, rules: list[Rule]) -> bool:
        then = hold.facts or {}
        now = (call.facts or {}).items()
        moved = any(name in then and then[name] != value for name, value in now)
        return moved or not self.watched_facts(call, rules).keys() <= then.keys()

    def _judge_call(self, call: VerdictInput, now: datetime) -> Judgement:
        if call.invalid:
            return Judgement("DENY", call.invalid)
        if call.tool not in self.bundle.tools:
            return _deny("unknown_tool", "The desk has no such tool.")
        if call.deadline is not None and now >= call.deadline:
            return _deny("deadline_passed", "The request's deadline has passed.")
        if call.read_for:
            return self._judge_read(call.tool, call.read_for.tool)
        if problem := self._mistyped(call.proposer or call.requester):
            return _deny("invalid_principal", problem)
        question = self._question(call, self.rules.decisive_reads[call.tool])
        if trouble := self._trouble_with_facts(call):
            return self._without_facts(call, question, trouble)
        matches = self.rules.match(question)
        if matches.broken:
            return self._without_facts(call, question, _BROKEN_RULE)
        # Which rule forbids a call tells of its facts, so only a permitted caller may learn that.
        if not matches.permits and not (matches.forbids and self.bundle.format == 1):
            return _NOT_PERMITTED
        if matches.forbids:
            return _deny("forbidden", self._why_forbidden(call, matches.forbids), *matches.forbids)
        kept = {rule.id: rule for rule in call.amendment.rules} if call.amendment else {}
        held = kept | {name: self.rules.risks[name] for name in matches.risks}
        if not held:
            return Judgement("ALLOW", None, tuple(matches.permits))
        risks = tuple(held[name] for name in sorted(held))
        reason = Reason(code="approval_required", message=" ".join(r.message for r in risks))
        return Judgement("ASK", reason, (*sorted(held), *matches.permits), risks)

    def _judge_read(self, tool: str, for_tool: str) -> Judgement:
        """The requester needs no right to a read for facts, and never sees what it gave."""
        tools = self.bundle.tools
        named = [read.tool for read in tools[for_tool].reads.values()] if for_tool in tools else []
        return Judgement("ALLOW") if tool in named and tools[tool].read_only else _NOT_PERMITTED

    def _question(self, call: VerdictInput, arguments: set[str]) -> Question:
        context = {
            "args": self._arguments[call.tool].for_rules(call.arguments, arguments),
            "totals": self.totals_with(call),
            "read_only": self.bundle.tools[call.tool].read_only,
            "origin": call.origin,
        }
        if self.bundle.format > 1:
            context["facts"] = call.facts or {}
        resource = {"type": "Tool", "id": call.tool}
        return Question(call.proposer or call.requester, call.tool, resource, context)

    def _trouble_with_facts(self, call: VerdictInput) -> Reason | None:
        """The messages name a fact, and never say what was read."""
        if (plan := self.plans.get(call.tool)) is None:
            return None
        if call.facts is None and plan.needs_reads:
            return FACTS_UNAVAILABLE
        if failed := plan.required - (call.facts or {}).keys():
            message = f"The fact {min(failed)} has no value of its type for this call."
        elif negative := [counter.limit for counter in self.counters(call) if counter.amount < 0]:
            message = f"The call's amount for the limit {negative[0]} is negative."
        else:
            return None
        return Reason(code="policy_error", message=message)

    def _without_facts(self, call: VerdictInput, question: Question, reason: Reason) -> Judgement:
        """A denial for `reason`, unless the rules deny the call whatever is missing."""
        unknown = frozenset(self.bundle.tools[call.tool].facts.keys() - (call.facts or {}).keys())
        if self.bundle.format > 1 and not self.rules.could_permit(question, unknown):
            return _NOT_PERMITTED
        if reason is FACTS_UNAVAILABLE:
            sure = self.rules.must_match(question, unknown)
            if sure.permits and sure.forbids and not sure.broken:
                return _deny("forbidden", self._why_forbidden(call, sure.forbids), *sure.forbids)
        return Judgement("DENY", reason)

    def _why_forbidden(self, call: VerdictInput, rules: list[str]) -> str:
        """A model is told each rule by name, so that it can correct itself in one turn."""
        messages = self.rules.messages
        if call.origin != "model":
            return messages.get(rules[0], f"The rule {rules[0]} forbids this call.")
        return " ".join(
            f"The rule {name} forbids this call. {messages.get(name, '')}".strip() for name in rules
        )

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
        if command in FOR_PEOPLE and set(who.roles) & set(self.bundle.model_roles):
            return False
        who = self.visible(who)
        context = {"kind": kind or "", "tool": tool or "", "own": own}
        matches = self.rules.match(Question(who, f"command:{command}", _DESK, context))
        return matches.allowed and not matches.risks and not self._mistyped(who)

    def roles_that_may(self, command: str, kind: str, tool: str | None) -> list[str]:
        """The roles that are enough, each by itself. It is a hint for inboxes, not a check."""

        def may(*roles: str) -> bool:
            return self.may(Identity(id="", roles=list(roles)), command, kind=kind, tool=tool)

        return [] if may() else [role for role in self.rules.literals if may(role)]

    def refuse_approver(
        self,
        approver: Identity,
        requester: Identity,
        proposer: Identity | None,
        tool: str,
        rules: list[Rule],
        command: str = "approve",
        *,
        authors: Collection[str] = (),
    ) -> Reason | None:
        """Why this person may not approve (or reject) a call held by these rules, if so.

        `authors` have changed its arguments in a way that needs another person.
        """
        own = approver.is_same_person(requester)
        involved = own or approver.is_same_person(proposer)
        if command == "approve" and involved and not all(rule.self_approval for rule in rules):
            message = "Neither the requester nor the proposer may approve this call."
            return Reason(code="self_approval", message=message)
        if command == "approve" and approver.id in authors:
            message = "You changed this call, so another person must approve it."
            return Reason(code="self_approval", message=message)
        lacking = [rule for rule in rules if not votes.holds_role(approver, rule)]
        # Under format 1, one person had to hold a role of every rule.
        if lacking and (len(lacking) == len(rules) or self.bundle.format == 1):
            return votes.role_required(lacking[0])
        permitted = self.may(approver, command, kind="tool_call", tool=tool, own=own)
        if not permitted or approver.tenant != requester.tenant:
            return Reason(code="not_permitted", message=f"Policy does not let you {command} this.")
        return None

    def standing_votes(
        self,
        given: Iterable[Vote],
        requester: Identity,
        proposer: Identity | None,
        tool: str,
        rules: list[Rule],
        authors: Collection[str],
    ) -> list[Vote]:
        """The votes of those whom this policy still lets approve."""
        return [
            vote
            for vote in given
            if not self.refuse_approver(
                vote.approver, requester, proposer, tool, rules, authors=authors
            )
        ]
