"""The router's table, held against the manual and against what clients are told."""

from pathlib import Path
from typing import TypeVar, get_args, get_type_hints

from tidegate.core.router import admission, states
from tidegate.core.router.machine import TRANSITIONS
from tidegate.events.approvals import COMMANDS_TAKEN

ORDER = [state.__name__ for state in get_args(states.RequestState)]


def leads_to(handler):
    returned = get_type_hints(handler)["return"]
    if isinstance(returned, TypeVar):  # It gives back the state that it was given.
        return []
    return sorted((each.__name__ for each in get_args(returned) or [returned]), key=ORDER.index)


def diagram():
    lines = ["stateDiagram-v2", *(f"  [*] --> {name}" for name in leads_to(admission.begin))]
    for state, handlers in TRANSITIONS.items():
        for target in ORDER:
            triggers = [name for name, handler in handlers.items() if target in leads_to(handler)]
            if triggers and target != state.__name__:
                lines.append(f"  {state.__name__} --> {target}: {', '.join(triggers)}")
    return "\n".join(lines)


def test_the_manuals_diagram_is_drawn_from_the_table():
    page = (Path(__file__).parents[2] / "docs/contributing/architecture.md").read_text()
    assert f"```mermaid\n{diagram()}\n```" in page, f"Put this in the page:\n{diagram()}"


def test_every_open_state_has_a_row_and_can_be_cancelled():
    assert set(TRANSITIONS) == set(get_args(states.OpenState))
    assert all("cancel" in handlers for handlers in TRANSITIONS.values())


def test_each_wait_takes_the_commands_that_clients_are_told_of():
    waits = {
        "tool_call": states.AwaitingApproval,
        "review": states.AwaitingReview,
        "unknown_outcome": states.AwaitingResolution,
    }
    for kind, state in waits.items():
        taken = set(TRANSITIONS[state]) - {"timeout", "outcome", "cancel", "erase"}
        assert taken == set(COMMANDS_TAKEN[kind])
