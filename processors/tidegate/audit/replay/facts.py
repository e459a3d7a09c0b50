"""A recorded call's facts, as another policy would have seen them."""

import re
from functools import lru_cache

from tidegate.core.policy import Policy
from tidegate.events.audit import Facts


def restated(facts: Facts, old: Policy | None, new: Policy | None) -> Facts | None:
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
    digests = facts.arguments.keys() - old.recorded[facts.tool]
    if digests & new.needed[facts.tool]:
        return None
    if was.arguments != now.arguments:
        if facts.invalid or digests:
            return None
        checked = new.facts(
            "",
            requester=facts.requester,
            tool=facts.tool,
            arguments=facts.arguments,
            origin=facts.origin,
        )
        update["invalid"] = checked.invalid
    return facts.model_copy(update=update)


def same_limit(old: Policy, new: Policy, tool: str, limit: str) -> bool:
    was, now = old.bundle.tools[tool], new.bundle.tools[tool]
    return (was.partition_by, was.limits.get(limit)) == (now.partition_by, now.limits[limit])


@lru_cache(maxsize=32)
def _reads_new_attribute(old: Policy, new: Policy) -> bool:
    words = set(re.findall(r"\w+", " ".join(new.bundle.files.values())))
    return bool(words & (new.bundle.attributes.keys() - old.bundle.attributes.keys()))
