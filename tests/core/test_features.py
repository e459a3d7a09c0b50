"""What needs a later version of the events is refused until the deployment has moved on."""

import pytest

from tests.events import grown
from tests.support.intake import command, take
from tidegate.core import features
from tidegate.core.desk import Desk
from tidegate.core.features import Feature, desk_problem, input_refusal
from tidegate.core.intake import Intake
from tidegate.events import Command, Envelope
from tidegate.events.codec import Codec


def test_a_desk_is_refused_only_for_a_later_feature_that_it_uses(monkeypatch):
    feature = Feature(2, "model roles", lambda desk, policy: bool(desk.policy.model_roles))
    monkeypatch.setattr(features, "DESK_FEATURES", [feature])
    using = Desk(policy={"model_roles": ["agent"]})
    problem = desk_problem(using, None, 1)
    assert problem.startswith("The desk uses model roles, which needs version 2 of the events")
    assert "`tidegate topics upgrade`" in problem
    assert desk_problem(using, None, 2) is None
    assert desk_problem(Desk(), None, 1) is None


@pytest.mark.parametrize(
    "later", [{"minutes": 0}, {"type": "snooze"}, {"operation": {"tool": "t", "dry_run": True}}]
)
def test_a_later_field_or_symbol_is_refused_with_no_line_for_it(later):
    command = grown.Command(**{"command_id": "c", "type": "review"} | later)
    refusal = input_refusal(command, 1)
    assert refusal.code == "upgrade_needed"
    assert "`tidegate topics upgrade`" in refusal.message
    assert input_refusal(command, 2) is None


def test_a_new_use_of_an_old_field_is_refused_by_its_line(monkeypatch):
    feature = Feature(2, "a note on a pause", lambda c: c.type == "pause" and c.note is not None)
    monkeypatch.setattr(features, "COMMAND_FEATURES", [feature])
    noted = Command(command_id="c", type="pause", tool="t", note="Why")
    assert input_refusal(noted, 1).message.startswith("The command uses a note on a pause, which")
    assert input_refusal(noted, 2) is None
    assert input_refusal(grown.Command(command_id="c", type="pause", tool="t"), 1) is None
    assert input_refusal(Envelope(request_id="r", text="Hi"), 1) is None


@pytest.mark.parametrize(("version", "code"), [(1, "upgrade_needed"), (2, None)])
def test_intake_refuses_by_the_version_that_it_writes(monkeypatch, version, code):
    monkeypatch.setattr(features, "COMMAND_FEATURES", [Feature(2, "a pause", lambda c: c.tool)])
    refusal = take(command("pause", tool="t"), Intake(Desk(), Codec(version=version))).event.refusal
    assert (refusal and refusal.code) == code


def test_a_claim_nested_past_all_limits_does_not_stop_the_check():
    attributes = {}
    for _ in range(5000):
        attributes = {"a": attributes}
    principal = {"id": "a", "attributes": attributes}
    assert (
        input_refusal(grown.Command(command_id="c", type="pause", principal=principal), 1) is None
    )
