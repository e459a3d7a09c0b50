"""What a deployment may do only once it writes a later version of the events.

Until then its records leave out the fields of later versions. An approver would decide without
seeing them, so whatever depends on them is refused. To add such a feature, add a line to a table.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from tidegate.core.desk import Desk
from tidegate.events.approvals import Command
from tidegate.events.base import Reason
from tidegate.events.requests import Envelope
from tidegate.events.versions import NEWEST, oldest_version_for

if TYPE_CHECKING:
    from tidegate.core.policy import Policy

Test = TypeVar("Test")


class Feature(NamedTuple, Generic[Test]):
    version: int
    name: str
    is_used: Test


DESK_FEATURES: list[Feature[Callable[[Desk, "Policy"], bool]]] = [
    Feature(2, "`routing.spot_check`", lambda desk, _: desk.routing.spot_check > 0),
    Feature(2, "`facts`", lambda _, policy: bool(policy.plans)),
    Feature(2, "`amendable`", lambda desk, _: any(tool.amendable for tool in desk.tools.values())),
    Feature(
        2,
        "`@approvals`",
        lambda _, policy: any(rule.approvals > 1 for rule in policy.rules.risks.values()),
    ),
]
# A new field or enum symbol of a command or an envelope needs no line: `input_refusal` sees it.
# This is for a new use of an old field.
COMMAND_FEATURES: list[Feature[Callable[[Command], bool]]] = []


def desk_problem(desk: Desk, policy: "Policy", version: int) -> str | None:
    """Why a deployment that writes `version` cannot run the desk."""
    for feature in DESK_FEATURES:
        if feature.version > version and feature.is_used(desk, policy):
            return _needs(f"The desk uses {feature.name}, which", feature.version, version)
    return None


def input_refusal(payload: Envelope | Command, version: int) -> Reason | None:
    """Why a deployment that writes `version` cannot take the envelope or command."""
    if version == NEWEST:
        return None
    what = type(payload).__name__.lower()
    needs = {"a later field or value": oldest_version_for(payload)}
    if isinstance(payload, Command):
        needs |= {each.name: each.version for each in COMMAND_FEATURES if each.is_used(payload)}
    name, needed = max(needs.items(), key=lambda need: need[1])
    if needed <= version:
        return None
    message = _needs(f"The {what} uses {name}, which", needed, version)
    return Reason(code="upgrade_needed", message=message)


def _needs(subject: str, needed: int, version: int) -> str:
    return (
        f"{subject} needs version {needed} of the events, and this deployment writes version "
        f"{version}. Once every program that reads its topics knows version {needed}, run "
        "`tidegate topics upgrade` and restart the workers."
    )
