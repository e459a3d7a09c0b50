"""Counting approvals. Each rule collects its own, from the people who hold one of its roles."""

from collections.abc import Iterable

from tidegate.events.approvals import Rule
from tidegate.events.base import Identity, Reason
from tidegate.events.calls import Vote


def vote_on(rules: Iterable[Rule], approver: Identity) -> Vote:
    return Vote(approver=approver, rules=[rule.id for rule in rules])


def voters(rule: Rule, votes: Iterable[Vote]) -> set[str]:
    return {v.approver.id for v in votes if rule.id in v.rules and holds_role(v.approver, rule)}


def unmet(rules: Iterable[Rule], votes: list[Vote]) -> list[Rule]:
    return [rule for rule in rules if len(voters(rule, votes)) < rule.approvals]


def holds_role(who: Identity, rule: Rule) -> bool:
    return not set(rule.roles).isdisjoint(who.roles)


def role_required(rule: Rule) -> Reason:
    message = f"The rule {rule.id} needs the role {' or '.join(rule.roles)}."
    return Reason(code="role_required", message=message)
