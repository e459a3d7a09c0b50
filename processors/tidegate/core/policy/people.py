"""What a policy lets a person do: send a command, see a thing, or approve a held call."""

from collections.abc import Collection, Iterable

from tidegate.core.policy import votes
from tidegate.core.policy.bundle import Bundle
from tidegate.core.policy.cedar import Question
from tidegate.core.policy.rules import Rules
from tidegate.core.policy.schema import has_type
from tidegate.events.approvals import Rule
from tidegate.events.audit import VerdictInput
from tidegate.events.base import Identity, Reason
from tidegate.events.calls import Consent, Hold, Vote

_DESK = {"type": "Desk", "id": "desk"}
# An agent neither decides what waits for a person nor erases, whatever other roles it holds.
FOR_PEOPLE = ("approve", "review", "resolve", "erase")


class People:
    def __init__(self, bundle: Bundle, rules: Rules) -> None:
        self._bundle, self._rules = bundle, rules

    def visible(self, who: Identity) -> Identity:
        """Drop the attributes that the desk does not declare."""
        declared = self._bundle.attributes
        kept = {k: v for k, v in who.attributes.items() if k in declared and v is not None}
        return who if kept == who.attributes else who.model_copy(update={"attributes": kept})

    def mistyped(self, who: Identity) -> str | None:
        """Cedar finds values of two types unequal, without an error, which could skip a forbid."""
        for name, kind in self._bundle.attributes.items():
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
        if command in FOR_PEOPLE and set(who.roles) & set(self._bundle.model_roles):
            return False
        who = self.visible(who)
        context = {"kind": kind or "", "tool": tool or "", "own": own}
        matches = self._rules.match(Question(who, f"command:{command}", _DESK, context))
        return matches.allowed and not matches.risks and not self.mistyped(who)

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
        if lacking and (len(lacking) == len(rules) or self._bundle.format == 1):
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

    def weigh_consent(
        self, call: VerdictInput, consent: Consent, hold: Hold
    ) -> tuple[list[Vote], Reason | None]:
        """The votes on the rules that were shown, and why the last approver is refused, if so."""
        authors = call.amendment.authors if call.amendment else []
        about = call.requester, call.proposer, call.tool, hold.rules
        earlier = self.standing_votes(consent.votes or [], *about, authors)
        shown = {rule.id for rule in hold.rules}
        within = [v.model_copy(update={"rules": sorted(shown & {*v.rules})}) for v in earlier]
        given = [*within, votes.vote_on(hold.rules, consent.approver)]
        return given, self.refuse_approver(consent.approver, *about, authors=authors)
