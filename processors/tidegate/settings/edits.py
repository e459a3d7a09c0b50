"""Which edits of a desk a running program may take up, and which need a restart.

Only router, gateway, console and `serve` take a new policy. So whatever the other stages would
have to know of, such as a tool's name, target or set of arguments, waits for a restart.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from tidegate.core.desk import schemas
from tidegate.core.desk.lookups import check_lookups
from tidegate.core.desk.tools import Signature, Tool
from tidegate.core.policy import Policy, limits
from tidegate.core.policy.bundle import missing_rules
from tidegate.core.policy.cases import mismatch
from tidegate.core.stage import changed_limit, other_rules
from tidegate.errors import InputError
from tidegate.settings.cases import load_cases
from tidegate.settings.model import Settings

# The dispatcher acts on the first two. The last places the calls that are under way.
_FIXED_IN_A_TOOL = ("adapter", "promise", "partition_by")
# Besides the policy and the tools, these follow the folder when a link to it is swapped.
_NOT_COMPARED = ("policy", "tools", "base_dir", "state_dir")


class Edition(NamedTuple):
    """A desk with its policy. `cases` counts the test cases in each file."""

    settings: Settings
    policy: Policy
    cases: dict[str, int]

    @classmethod
    def tested(cls, settings: Settings, policy: Policy) -> Self:
        """Raises `InputError` unless every case passes."""
        files = list(load_cases(settings, policy))
        for file in files:
            for where, case in file.cases:
                if how := mismatch(policy, case, datetime.now(UTC)):
                    raise InputError(f"{where}: {case.name}: {how}")
        return cls(settings, policy, {file.name: len(file.cases) for file in files})


def successor(old: Edition, settings: Settings, policy: Policy) -> Edition | None:
    """What follows `old`, or None if the policy is the same. Raises `InputError` to refuse it."""
    if policy.version < old.policy.version:
        raise InputError(
            f"policy.version is {policy.version}, which is lower. To roll back, publish the old "
            "rules under a higher version."
        )
    if policy.version == old.policy.version:
        if policy.bundle.rules_digest() != old.policy.bundle.rules_digest():
            raise InputError(other_rules(policy.version))
        return None
    shapes = (limits.shapes(each.bundle.tools) for each in (old.policy, policy))
    if problem := changed_limit(*shapes) or limits.lost_totals(old.policy.bundle, policy.bundle):
        raise InputError(problem)
    if changes := list(_fixed_changes(old.settings.tools, settings.tools)):
        raise InputError(
            f"version {policy.version} needs a restart, because {', and '.join(changes)}. "
            "Restart the dispatchers first, and then the rest."
        )
    new = Edition.tested(settings, policy)
    lost = missing_rules(old.policy.bundle, policy.bundle)
    if problem := lost or _missing_cases(old.cases, new.cases):
        raise InputError(problem)
    tools = {
        name: tool.model_copy(update=dict(policy.bundle.tools[name]))
        for name, tool in old.settings.tools.items()
    }
    check_lookups(old.settings.lookups, tools)
    running = old.settings.model_copy(update={"policy": settings.policy, "tools": tools})
    return new._replace(settings=running)


def left_for_restart(running: Settings, edited: Settings) -> list[str]:
    """The edited settings that are no part of the policy."""
    names = [
        name
        for name in Settings.model_fields
        if name not in _NOT_COMPARED and getattr(running, name) != getattr(edited, name)
    ]
    return names + [
        f"tools.{name}.{field}"
        for name, tool in running.tools.items()
        for field in Tool.model_fields
        if name in edited.tools
        and field not in Signature.model_fields
        and getattr(tool, field) != getattr(edited.tools[name], field)
    ]


def _fixed_changes(old: dict[str, Tool], new: dict[str, Tool]) -> Iterator[str]:
    for name in old | new:
        if name not in old or name not in new:
            yield f"the tool {name} is {'new' if name in new else 'gone'}"
            continue
        for field in _FIXED_IN_A_TOOL:
            if getattr(old[name], field) != getattr(new[name], field):
                yield f"tools.{name}.{field} has changed"
        if _outline(old[name]) != _outline(new[name]):
            yield f"tools.{name} has other arguments"


def _outline(tool: Tool) -> dict[str, Any]:
    """What models and agents, which are shown the old schema, must know to write a call."""
    root = tool.arguments
    return {
        name: (name in root["required"], schemas.argument_schema(root, name).get("type"))
        for name in root["properties"]
    }


def _missing_cases(old: dict[str, int], new: dict[str, int]) -> str | None:
    gone = [name for name, count in old.items() if count and name not in new]
    if gone and sum(new.values()) < sum(old.values()):
        return f"the test cases of {gone[0]} are missing, so this may be half a copy."
    return None
