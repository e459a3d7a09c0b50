"""A recorded call, as another policy would have seen them."""

import re
from functools import lru_cache

from tidegate.core.policy import Policy
from tidegate.events.audit import VerdictInput


def restated(facts: VerdictInput, old: Policy | None, new: Policy | None) -> VerdictInput | None:
    """None where the new policy reads something that the old one kept out of the log."""
    if old is None or new is None:
        return None
    if old.hash == new.hash:
        return facts
    was, now = old.bundle.tools.get(facts.tool), new.bundle.tools.get(facts.tool)
    if now is None or (facts.invalid and facts.invalid.code == "key_mismatch"):
        return facts
    if was is None or _reads_new_attribute(old, new):
        return None
    update: dict[str, object] = {
        "requester": new.visible(facts.requester),
        "proposer": facts.proposer and new.visible(facts.proposer),
    }
    kept = _kept_facts(facts, old, new)
    if kept is None:
        return None
    update |= kept
    digests = facts.arguments.keys() - old.recorded[facts.tool]
    if digests & new.needed[facts.tool]:
        return None
    if was.arguments != now.arguments:
        if facts.invalid or digests:
            return None
        checked = new.input_of(
            "",
            requester=facts.requester,
            tool=facts.tool,
            arguments=facts.arguments,
            origin=facts.origin,
        )
        update["invalid"] = checked.invalid
    return facts.model_copy(update=update)


def _kept_facts(call: VerdictInput, old: Policy, new: Policy) -> dict[str, object] | None:
    """A recorded fact serves a new policy only if that would compute it in the same way."""
    was, now = old.bundle.tools[call.tool], new.bundle.tools[call.tool]
    if call.invalid or not now.facts:
        return {"facts": None}
    needed = new.rules.facts_read(call.tool, new.rules.parsed) | now.summed_facts
    same = {
        name
        for name, fact in now.facts.items()
        if was.facts.get(name) == fact
        and all(was.reads.get(r) == now.reads[r] for r in new.plans[call.tool].reads_for(name))
    }
    if call.facts is None:
        # The call was denied before its reads, and the new policy may need them.
        return {"facts": None}
    if needed - (same & old.recorded_facts[call.tool]):
        return None
    # A fact that no rule reads only has to be there, so its digest will do.
    values = {name: value for name, value in call.facts.items() if name in same}
    return {"facts": dict.fromkeys(now.facts.keys() - same, "") | values}


@lru_cache(maxsize=256)
def earlier_names(old: Policy, new: Policy, tool: str) -> dict[str, str]:
    """What the old policy called each of the new one's limits, if it kept the same total."""

    def names(policy: Policy) -> dict[tuple[object, ...], str]:
        signature = policy.bundle.tools[tool]
        return {
            (stored, signature.partition_by, limit.sum, limit.per, limit.window): name
            for name, stored, limit in signature.stored_limits(tool)
        }

    was = names(old)
    return {name: was[total] for total, name in names(new).items() if total in was}


@lru_cache(maxsize=32)
def _reads_new_attribute(old: Policy, new: Policy) -> bool:
    words = set(re.findall(r"\w+", " ".join(new.bundle.files.values())))
    return bool(words & (new.bundle.attributes.keys() - old.bundle.attributes.keys()))
