"""Rules that do nothing. Each is reported only with a proof."""

from collections.abc import Iterator

from tidegate.core.policy import Policy
from tidegate.proving.calls import Call
from tidegate.proving.examples import Finding
from tidegate.proving.terms import FALSE, Term, any_of, both, either
from tidegate.proving.verdicts import Verdicts, actions_of, needs_less


def idle_rules(policy: Policy, seconds: float) -> Iterator[Finding]:
    """All that are reported can go together: of two equal rules, only the later is named."""
    actions = [Verdicts(Call(action, seconds), policy) for action in actions_of(policy)]
    gone: set[str] = set()
    names = [name for name in policy.rules.parsed if name not in policy.rules.observed]
    for name in names:
        if all(_never(each, _matters(each, name)) for each in actions if name in each.rules):
            gone.add(name)
            yield Finding("warning", f"rule {name}", "It can never match.")
    for name in reversed([name for name in names if name not in gone]):
        if all(_never(each, _decides(each, name, gone)) for each in actions if name in each.rules):
            gone.add(name)
            message = "It is redundant: without it, every verdict and approver stays the same."
            yield Finding("warning", f"rule {name}", message)


def _never(verdicts: Verdicts, question: Term) -> bool:
    return question is FALSE or verdicts.call.space.is_impossible(question)


def _matters(verdicts: Verdicts, name: str) -> Term:
    return both(verdicts.admitted, either(*verdicts.rules[name]))


def _decides(verdicts: Verdicts, name: str, gone: set[str]) -> Term:
    before, after = verdicts.gives(gone), verdicts.gives(gone | {name})
    easier = needs_less(verdicts.holds(gone | {name}), verdicts.holds(gone))
    differs = any_of(before[ruling] != after[ruling] for ruling in before)
    return either(differs, both(before["ASK"], easier))
