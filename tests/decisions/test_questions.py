import hashlib
import re
from enum import Enum, IntEnum
from typing import Literal

import pytest
import yaml
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, create_model

from tests.support.decision_cases import PRIVATE, QUESTIONS, ROUTE, SPAM, URGENCY
from tidegate.decisions import (
    Choice,
    Decider,
    Image,
    Question,
    Request,
    Scale,
    ScriptedProvider,
    YesNo,
    questions_of,
    rubric_hash,
)
from tidegate.errors import InputError

NAMED = TypeAdapter(dict[str, Question])


def test_questions_read_from_yaml_without_a_kind_and_survive_json():
    questions = NAMED.validate_python(
        yaml.safe_load("""
        urgency: {instructions: "How urgent is it?", levels: [Can wait, This week, Today]}
        spam: {instructions: "Is it spam?", yes_when: It advertises, no_when: It asks for help}
        route:
          instructions: Which team should take it?
          options: {billing: Charges and refunds, account: , shipping: Parcels}
        """)
    )
    assert questions == QUESTIONS
    assert NAMED.validate_json(NAMED.dump_json(questions)) == QUESTIONS


@pytest.mark.parametrize(("count", "allowed"), [(1, False), (2, True), (255, True), (256, False)])
def test_option_limits(count, allowed):
    options = {f"option {n}": "text" for n in range(count)}
    if allowed:
        assert len(Choice(instructions="?", options=options).outcomes) == count
    else:
        with pytest.raises(ValidationError, match="options"):
            Choice(instructions="?", options=options)


@pytest.mark.parametrize(
    "question",
    [
        {"instructions": " "},
        {"instructions": "?", "levels": ["one"]},
        {"instructions": "?", "levels": list("abcdefghijk")},
        {"instructions": "?", "options": {"a": "x", "a ": "y", "b": "z"}},
        {"instructions": "?", "criteria": "misspelt"},
        {"instructions": "?", "kind": "essay"},
    ],
)
def test_bad_questions_are_refused(question):
    with pytest.raises(ValidationError):
        NAMED.validate_python({"q": question})


def test_rubric_hash_keeps_its_stored_layout():
    stored = b'[1,"scale","How urgent is it?",["Can wait","This week","Today"]]'
    assert rubric_hash(URGENCY) == hashlib.sha256(stored).hexdigest()[:16]


def test_rubric_hash_follows_wording_and_order():
    variants = [
        ROUTE,
        ROUTE.model_copy(update={"instructions": "Which team?"}),
        ROUTE.model_copy(update={"options": dict(reversed(ROUTE.options.items()))}),
        ROUTE.model_copy(update={"options": {**ROUTE.options, "account": "Logins"}}),
        YesNo(instructions="?", yes_when="x"),
        YesNo(instructions="?", no_when="x"),
    ]
    assert len({rubric_hash(each) for each in variants}) == len(variants)


def test_request_limits_are_inclusive():
    request = Request("x" * 262_144, {f"q{n}": SPAM for n in range(64)})
    assert (len(request.text), len(request.questions)) == (262_144, 64)


def circular():
    mapping = {}
    mapping["self"] = mapping
    return mapping


@pytest.mark.parametrize(
    ("input", "questions", "message"),
    [
        pytest.param("x" * 262_145, QUESTIONS, "limit is 262,144", id="long text"),
        ({"text": "x" * 262_144}, QUESTIONS, "limit is 262,144"),
        ("x", {}, "1 to 64"),
        ("x", {f"q{n}": SPAM for n in range(65)}, "not 65"),
        ("x", [SPAM], "mapping by name"),
        ("x", {" ": SPAM}, "blank"),
        ("x", {"q": "Is it spam?"}, "must be a YesNo"),
        (b"x", QUESTIONS, "not bytes"),
        ({"a": float("nan")}, QUESTIONS, "NaN"),
        ({"a": {PRIVATE}}, QUESTIONS, "holds a set"),
        ({1: "a"}, QUESTIONS, "keys"),
        (circular(), QUESTIONS, "nested"),
    ],
)
def test_bad_requests_name_their_cause(input, questions, message):
    with pytest.raises(InputError, match=message) as raised:
        Request(input, questions)
    assert PRIVATE not in str(raised.value)


def test_a_request_copies_its_input_and_keeps_it_out_of_repr():
    input = {"history": [PRIVATE]}
    request = Request(input, QUESTIONS, (Image(PRIVATE.encode()),))
    input["history"].clear()
    assert request.input == {"history": [PRIVATE]}
    assert PRIVATE not in repr(request) + repr(request.images)


class Team(Enum):
    BILLING = "Charges and refunds"
    SHIPPING = "shipping"


class Urgency(IntEnum):
    TODAY = 30
    CAN_WAIT = 10


class Triage(BaseModel):
    spam: bool = Field(default=False, description="Is it spam?", alias="isSpam")
    team: Team = Field(description="Which team?")
    urgency: Urgency = Field(description="How urgent?")
    tone: Literal["calm", "angry"] | None = Field(description="What tone?")


def test_fields_become_questions():
    assert questions_of(Triage) == {
        "spam": YesNo(instructions="Is it spam?"),
        "team": Choice(
            instructions="Which team?", options={"billing": "Charges and refunds", "shipping": None}
        ),
        "urgency": Scale(instructions="How urgent?", levels=("can wait", "today")),
        "tone": Choice(instructions="What tone?", options={"calm": None, "angry": None}),
    }


async def test_a_model_comes_back_filled_in_with_none_for_an_optional_failure():
    script = {"spam": 0.9, "team": "billing", "urgency": 1, "tone": {"failure": "refused"}}
    filled = await Decider(ScriptedProvider(script), timeout=120).fill("text", Triage)
    assert filled.value == Triage(isSpam=True, team=Team.BILLING, urgency=Urgency.TODAY, tone=None)
    assert filled.response.yes_no("spam").p_yes == 0.9


async def test_a_default_never_stands_in_for_a_failed_answer():
    script = {"spam": {"failure": "timeout"}, "team": "billing", "urgency": 1, "tone": "calm"}
    filled = await Decider(ScriptedProvider(script), timeout=120).fill("text", Triage)
    assert filled.value is None
    assert list(filled.response.failures) == ["spam"]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ((bool, Field()), "needs its question"),
        ((str, Field(description="?")), "must be a bool"),
        ((Literal["only"], Field(description="?")), "at least 2"),
        ((Enum("Case", ["a", "A", "b"]), Field(description="?")), "only by case"),
    ],
)
def test_a_field_that_makes_no_question_is_named(field, message):
    with pytest.raises(InputError, match=re.escape("Form.x") + f".*{message}"):
        questions_of(create_model("Form", x=field))
