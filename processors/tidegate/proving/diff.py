"""Where one policy's verdicts and approvers differ from another's."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

from tidegate.core.policy import Policy
from tidegate.events.base import Ruling
from tidegate.proving.calls import Call
from tidegate.proving.examples import Doubt, Example, Finding, Level, search
from tidegate.proving.terms import Term, both
from tidegate.proving.verdicts import (
    STRICTEST_FIRST,
    Verdicts,
    actions_of,
    demands_as_much,
    needs_less,
)


def differences(old: Policy, new: Policy, seconds: float) -> Iterator[Finding]:
    """For each action, one example of each way in which its verdict can change."""
    for action in actions_of(new, old):
        call = Call(action, seconds)
        before, after = Verdicts(call, old), Verdicts(call, new)
        was, now = before.gives(), after.gives()
        find = partial(_find, call, [old, new])
        for a, b in permutations(STRICTEST_FIRST, 2):
            if not (was[a].eq(now[a]) or was[b].eq(now[b])):
                looser = STRICTEST_FIRST.index(b) > STRICTEST_FIRST.index(a)
                level: Level = "looser" if looser else "stricter"
                yield from find(level, f"{a} becomes {b}", both(was[a], now[b]), _goes(a, b))
        held = both(was["ASK"], now["ASK"])
        easier = both(held, needs_less(after.holds(), before.holds()))
        harder = both(held, needs_less(before.holds(), after.holds()))
        yield from find("looser", "approval may take other or fewer people", easier, _is_easier)
        yield from find("stricter", "approval may take other or more people", harder, _is_harder)


def _find(
    call: Call,
    policies: list[Policy],
    level: Level,
    change: str,
    question: Term,
    confirms: Callable[[Example, Example], bool],
) -> Iterator[Finding]:
    found = search(call, question, policies, confirms)
    if isinstance(found, Doubt):
        # A doubt about being stricter lets nothing through.
        doubt: Level = "cannot tell" if level == "looser" else "changed"
        yield Finding(doubt, call.action, f"Perhaps {change}: {found.why}.")
    elif found:
        before, after = found
        case = after.as_case(f"{call.action}, where {change}")
        yield Finding(level, call.action, f"{change}. Before: {_why(before, after)}. Now:", case)


def _why(before: Example, after: Example) -> str:
    judgement = before.judgement
    causes = list(judgement.rules) or ([judgement.reason.code] if judgement.reason else [])
    for name in ("totals", "facts"):
        then, now = getattr(before.case, name), getattr(after.case, name)
        causes += [f"{name}.{key} = {value!r}" for key, value in then.items() if key not in now]
    return judgement.ruling + (f" ({', '.join(causes)})" if causes else "")


def _goes(a: Ruling, b: Ruling) -> Callable[[Example, Example], bool]:
    return lambda before, after: (before.judgement.ruling, after.judgement.ruling) == (a, b)


def _is_easier(before: Example, after: Example) -> bool:
    return after.judgement.ruling == "ASK" and any(
        not any(demands_as_much(other, rule) for other in after.judgement.risks)
        for rule in before.judgement.risks
    )


def _is_harder(before: Example, after: Example) -> bool:
    return _is_easier(after, before)
