"""The verdict: a function of the policy, a call's input and the time, and of nothing else."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple, Self

from tidegate.core.desk import Desk
from tidegate.core.policy import limits, votes
from tidegate.core.policy.arguments import Arguments
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.cedar import Question
from tidegate.core.policy.inputs import Inputs
from tidegate.core.policy.people import People
from tidegate.core.policy.rules import Rules
from tidegate.events.approvals import Rule
from tidegate.events.audit import PolicyRecord, VerdictInput
from tidegate.events.base import Identity, Reason, Ruling
from tidegate.events.calls import Hold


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
    """A validated bundle. A bad rule raises `InputError` with its file and line.

    It is also the one door to `Inputs` and `People`, so that all three come from the same bundle.
    """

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
        self._people = people = People(self.bundle, self.rules)
        self.visible = people.visible
        self.may, self.roles_that_may = people.may, people.roles_that_may
        self.refuse_approver, self.standing_votes = people.refuse_approver, people.standing_votes
        inputs = Inputs(self.bundle, self.rules, self._arguments, people)
        self.plans, self.needed = inputs.plans, inputs.needed
        self.recorded, self.recorded_facts = inputs.recorded, inputs.recorded_facts
        self.input_of, self.facts_without_reads = inputs.input_of, inputs.facts_without_reads
        self.without_stray_nulls = inputs.without_stray_nulls

    @classmethod
    def of(cls, desk: Desk, files: dict[str, str]) -> Self:
        return cls(Bundle.of(desk, files).model_dump_json(), strict=True)

    def partition_key(self, tool: str, who: Identity, arguments: dict[str, Any]) -> str:
        return limits.partition_key(self.bundle.tools.get(tool), who, arguments)

    def counters(self, call: VerdictInput) -> list[limits.Counter]:
        if not (added := self._amounts(call)):
            return []
        who = call.proposer or call.requester
        return limits.counters(call.tool, self.bundle.tools[call.tool], who, call.arguments, added)

    def _amounts(self, call: VerdictInput) -> dict[str, int]:
        tool = self.bundle.tools.get(call.tool)
        if tool is None or call.invalid or call.read_for:
            return {}
        return limits.amounts(tool, call.arguments, call.facts or {})

    def totals_with(self, call: VerdictInput) -> dict[str, int]:
        """The totals as rules see them: with this call's amounts."""
        return {name: call.totals.get(name, 0) + n for name, n in self._amounts(call).items()}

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
        given, refusal = self._people.weigh_consent(call, consent, hold)
        refusal = FACTS_UNAVAILABLE if unavailable else refusal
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
        if problem := self._people.mistyped(call.proposer or call.requester):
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
        elif negative := [name for name, amount in self._amounts(call).items() if amount < 0]:
            message = f"The call's amount for the limit {negative[0]} is negative."
        else:
            return None
        return Reason(code="policy_error", message=message)

    def _without_facts(self, call: VerdictInput, question: Question, reason: Reason) -> Judgement:
        """A denial for `reason`, unless the rules deny the call whatever is missing."""
        tool = self.bundle.tools[call.tool]
        unknown = frozenset(tool.facts.keys() - (call.facts or {}).keys())
        if self.bundle.format > 1 and not self.rules.could_permit(question, unknown):
            return _NOT_PERMITTED
        if reason is FACTS_UNAVAILABLE:
            sure = self.rules.must_match(question, unknown)
            if sure.permits and sure.forbids and not sure.broken:
                return _deny("forbidden", self._why_forbidden(call, sure.forbids), *sure.forbids)
        elif tool.reads and not self.rules.must_match(question, unknown).permits:
            # That a fact or a rule failed tells of what was read, such as that no record exists.
            return _NOT_PERMITTED
        return Judgement("DENY", reason)

    def _why_forbidden(self, call: VerdictInput, rules: list[str]) -> str:
        """A model is told each rule by name, so that it can correct itself in one turn."""
        messages = self.rules.messages
        if call.origin != "model":
            return messages.get(rules[0], f"The rule {rules[0]} forbids this call.")
        return " ".join(
            f"The rule {name} forbids this call. {messages.get(name, '')}".strip() for name in rules
        )
