"""Differences between two desks that no single verdict shows.

`diff.py` gives both policies the same facts, totals and origin. Here are the edits that make those
differ, and those that change what follows a verdict. In doubt, an edit may be looser.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from tidegate.core.desk.tools import Limit, Tool
from tidegate.core.policy import Policy
from tidegate.events.approvals import Rule
from tidegate.proving.calls import Call
from tidegate.proving.examples import Finding, Level
from tidegate.proving.terms import INTEGER, any_of, both, constant, either
from tidegate.proving.verdicts import Verdicts, demands_as_much, is_looser, needs_less
from tidegate.settings import Settings

T = TypeVar("T")
Change = tuple[Level, str]

_AMENDING = (None, "lower", "any")
# For each of these, whether a longer time lets more through.
_TIMES = {
    "approval_ttl": True,
    "review_ttl": True,
    "facts_ttl": True,
    "send_grace": True,
    "dedup_window": False,
}


class Version(NamedTuple):
    desk: Settings
    policy: Policy


def changes(old: Version, new: Version, seconds: float) -> Iterator[Finding]:
    for name, before, after in _differing(old.policy.rules.parsed, new.policy.rules.parsed):
        level, message = _rule(name, old.policy, new.policy, before is None, after is None)
        yield Finding(level, f"rule {name}", message)
    for name in dict.fromkeys([*new.desk.tools, *old.desk.tools]):
        if name in old.desk.tools and name in new.desk.tools:
            for level, message in _Tool(name, old, new, seconds).changes():
                yield Finding(level, name, message)
        else:
            yield Finding("changed", name, f"The tool is {_fate(old.desk.tools.get(name))}.")
    yield from _settings(old, new, seconds)


def _differing(
    old: Mapping[str, T], new: Mapping[str, T]
) -> Iterator[tuple[str, T | None, T | None]]:
    for name in dict.fromkeys([*new, *old]):
        if old.get(name) != new.get(name):
            yield name, old.get(name), new.get(name)


def _fate(before: object, after: object = None) -> str:
    return "new" if before is None else "removed" if after is None else "changed"


def _rule(name: str, old: Policy, new: Policy, is_new: bool, is_removed: bool) -> Change:
    before, after = (
        None if name in each.rules.observed else each.rules.risks.get(name) for each in (old, new)
    )
    if before and after and _approvers(before) != _approvers(after):
        level: Level = "stricter" if demands_as_much(after, before) else "may be looser"
        return level, f"It needed {_approvers(before)}, and now needs {_approvers(after)}."
    fate = "new" if is_new else "removed" if is_removed else "edited"
    return "changed", f"It is {fate}" + (
        ", and only observed." * (name in new.rules.observed) or "."
    )


def _approvers(rule: Rule) -> str:
    roles = " or ".join(sorted(set(rule.roles)))
    return f"{rule.approvals} of {roles}" + " (with self-approval)" * rule.self_approval


def _never_looser(old: Verdicts, new: Verdicts, given: Any) -> bool:
    was, now = old.gives(), new.gives()
    easier = both(was["ASK"], now["ASK"], needs_less(new.holds(), old.holds()))
    return old.call.space.is_impossible(both(given, either(is_looser(now, was), easier)))


class _Tool:
    """A tool that both desks have."""

    def __init__(self, name: str, old: Version, new: Version, seconds: float) -> None:
        self._name, self._versions, self._seconds = name, (old, new), seconds
        self._old, self._new = old.desk.tools[name], new.desk.tools[name]

    def changes(self) -> Iterator[Change]:
        old, new = self._old, self._new
        if old.arguments != new.arguments:
            yield "changed", "The schema of its arguments is edited."
        if old.promise != new.promise:
            level: Level = "changed" if new.promise == "none" else "may be looser"
            yield level, f"Its promise was {old.promise}, and is now {new.promise}."
        if old.key_ttl != new.key_ttl:
            level = "may be looser" if new.key_ttl > old.key_ttl else "changed"
            yield level, f"key_ttl was {_span(old.key_ttl)}, and is now {_span(new.key_ttl)}."
        if old.adapter != new.adapter:
            yield "changed", "Its adapter is edited."
        if old.partition_by != new.partition_by:
            level = "may be looser" if old.limits else "changed"
            yield level, f"It was partitioned by {old.partition_by}, and now by {new.partition_by}."
        for name, was, now in _differing(old.amendable, new.amendable):
            level = "may be looser" if _AMENDING.index(now) > _AMENDING.index(was) else "stricter"
            yield level, f"amendable.{name} was {was or 'not set'}, and is now {now or 'not set'}."
        yield from self._limits()
        yield from self._facts()

    def _limits(self) -> Iterator[Change]:
        changed, longer = [], []
        before, after = (
            {stored: (name, limit) for name, stored, limit in tool.stored_limits(self._name)}
            for tool in (self._old, self._new)
        )
        for stored in sorted(before.keys() | after.keys()):
            old_name, was = before.get(stored, (None, None))
            name = after[stored][0] if stored in after else before[stored][0]
            if was is None or stored not in after:
                level: Level = "changed" if was is None else "may be looser"
                yield level, f"The limit {name} is {_fate(was)}."
                continue
            if name != old_name:
                yield "changed", f"The limit {old_name} is now named {name}, and keeps its totals."
            now = after[stored][1]
            then, today = _limit(was, self._old), _limit(now, self._new)
            if then != today:
                changed.append((name, f"The limit {name} was {then}, and is now {today}."))
            same_count = _limit(was.model_copy(update={"window": now.window}), self._old) == today
            if same_count and _is_longer(now.window, was.window):
                longer.append(name)
        safe = longer if longer and self._higher_totals_never_loosen(longer) else []
        for name, message in changed:
            yield "stricter" if name in safe else "may be looser", message

    def _higher_totals_never_loosen(self, limits: list[str]) -> bool:
        call = Call(self._name, self._seconds)
        more = {name: call.space.variable(INTEGER) for name in limits}
        old, new = (each.policy for each in self._versions)
        higher = both(*(amount >= 0 for amount in more.values()))
        return _never_looser(Verdicts(call, old), Verdicts(call, new, more=more), higher)

    def _facts(self) -> Iterator[Change]:
        """A fact or read that fails denies the call, so even one that no rule reads counts."""
        parts: dict[str, Callable[[Version], tuple[dict[str, Any], set[str]]]] = {
            "fact": self._facts_of,
            "read": self._reads_of,
        }
        for kind, part in parts.items():
            (old, counted), (new, counts) = map(part, self._versions)
            for name in dict.fromkeys([*new, *old]):
                level: Level = "may be looser" if name in counted else "changed"
                if old.get(name) != new.get(name):
                    yield level, f"The {kind} {name} is {_fate(old.get(name), new.get(name))}."
                elif name in counted - counts:
                    yield level, f"Only observed rules now use the {kind} {name}, so it may fail."

    def _facts_of(self, version: Version) -> tuple[dict[str, Any], set[str]]:
        plan = version.policy.plans.get(self._name)
        return version.desk.tools[self._name].facts, plan.required if plan else set()

    def _reads_of(self, version: Version) -> tuple[dict[str, Any], set[str]]:
        """Where a read's tool gets its answer, and for which arguments, is part of the read."""
        tools, plan = version.desk.tools, version.policy.plans.get(self._name)
        reads = {
            name: (read, tools[read.tool].adapter, tools[read.tool].arguments)
            for name, read in tools[self._name].reads.items()
        }
        return reads, reads.keys() - (plan.optional_reads if plan else set())


def _is_longer(window: timedelta | str, other: timedelta | str) -> bool:
    return isinstance(other, timedelta) and (isinstance(window, str) or window > other)


def _limit(limit: Limit, tool: Tool) -> str:
    window = "for ever" if isinstance(limit.window, str) else f"in {_span(limit.window)}"
    what = "a count" if limit.sum is None else f"the sum of {limit.sum}"
    source = " (a fact)" * (limit.sum in tool.facts)
    return f"{what}{source} per {limit.per or tool.partition_by} {window}"


def _span(time: timedelta) -> str:
    for unit, seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if not time % timedelta(seconds=seconds):
            return f"{time // timedelta(seconds=seconds)}{unit}"
    return f"{time.total_seconds():.15g}s"


def _settings(old: Version, new: Version, seconds: float) -> Iterator[Finding]:
    before, after = old.desk, new.desk
    for name, was, now in _differing(before.policy.attributes, after.policy.attributes):
        message = f"It was {was or 'not declared'}, and is now {now or 'not declared'}."
        yield Finding("changed", f"policy.attributes.{name}", message)
    had, has = set(before.policy.model_roles), set(after.policy.model_roles)
    if lost := sorted(had - has):
        message = f"Calls from {', '.join(lost)} no longer count as a model's."
        yield Finding("may be looser", "policy.model_roles", message)
    if added := sorted(has - had):
        safe = all(_model_never_looser(name, old, new, added, seconds) for name in after.tools)
        message = f"Calls from {', '.join(added)} now count as a model's."
        yield Finding("stricter" if safe else "may be looser", "policy.model_roles", message)
    for name, longer_is_looser in _TIMES.items():
        then, today = getattr(before.timing, name), getattr(after.timing, name)
        if then != today:
            level: Level = "may be looser" if (today > then) == longer_is_looser else "stricter"
            message = f"It was {_span(then)}, and is now {_span(today)}."
            yield Finding(level, f"timing.{name}", message)
    for name, _, _ in _differing(dict(before.identity), dict(after.identity)):
        message = "It is edited, and bears on who can be a principal or an approver."
        yield Finding("may be looser", f"identity.{name}", message)
    if old.policy.hash != new.policy.hash and new.policy.version <= old.policy.version:
        message = f"The policy is edited, so raise it above {old.policy.version}."
        yield Finding("warning", "policy.version", message)


def _model_never_looser(
    tool: str, old: Version, new: Version, roles: list[str], seconds: float
) -> bool:
    """A risk rule that waits for a client's call would now miss these principals."""
    call = Call(tool, seconds)
    holds_one = any_of(call.roles.has(constant(role)) for role in roles)
    as_model = Verdicts(call, new.policy, origin=constant("model"))
    return _never_looser(
        Verdicts(call, old.policy), as_model, both(holds_one, call.origin == "client")
    )
