import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.decision_cases import PRIVATE, QUESTIONS, ROUTE, SPAM, URGENCY, Fake, ask, kinds
from tidegate.decisions import Choice, Failure, FailureKind, RawAnswer, Reply, Source, Tier, Tiers
from tidegate.decisions.checking import check_reply
from tidegate.errors import InputError

GOOD = {
    "urgency": RawAnswer("scale", probabilities={"0": 0.1, "1": 0.2, "2": 0.7}),
    "spam": RawAnswer("yes_no", probabilities={"yes": 0.3, "no": 0.7}),
    "route": RawAnswer("choice", "billing", {"billing": 0.6, "account": 0.3, "shipping": 0.1}),
}


def checked(question, raw):
    return check_reply({"q": question}, Reply([("q", raw)]), Source("test", "1"))[0]["q"]


def route(value=None, **probabilities):
    return RawAnswer("choice", value, probabilities)


async def test_answers_come_in_the_order_asked_with_their_measures():
    response = await ask(Fake(Reply(list(reversed(GOOD.items())), "fake-1.0.3")))
    assert list(response.answers) == list(QUESTIONS)
    urgency, spam, team = response.scale("urgency"), response.yes_no("spam"), response["route"]
    assert (urgency.value, urgency.mean, urgency.margin) == (2, pytest.approx(1.6), 0.5)
    assert (spam.value, spam.p_yes, spam.top_probability, spam.margin) == (False, 0.3, 0.7, 0.4)
    assert (team.value, team.margin, team.source) == ("billing", 0.3, Source("fake", "fake-1.0.3"))
    assert response.model == "fake-1.0.3"
    with pytest.raises(InputError, match="not a ChoiceAnswer"):
        response.choice("spam")


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("route", None),
        ("route", GOOD["spam"]),
        ("route", RawAnswer("choice")),
        ("route", RawAnswer("choice", PRIVATE)),
        ("route", RawAnswer("choice", ["billing"])),
        ("route", RawAnswer("choice", "billing", reported_confidence=7)),
        ("route", RawAnswer("choice", "billing", [1.0])),
        ("route", route("billing")),
        ("route", route(billing=0.5, **{PRIVATE: 0.5})),
        ("route", route(billing=0.5, account=0.2, shipping=0.1)),
        ("route", route(billing=0.8, account=0.3)),
        ("route", route(billing=0.0)),
        ("route", route(billing=1.2, account=-0.2, shipping=0)),
        ("route", route(billing=math.nan, account=0.5, shipping=0.5)),
        ("route", route(billing="1.0")),
        ("route", route(billing=True)),
        ("route", route("account", billing=0.8, account=0.1, shipping=0.1)),
        ("route", route("account", billing=0.4)),
        ("spam", RawAnswer("yes_no", "yes")),
        ("spam", RawAnswer("yes_no", 1)),
        ("urgency", RawAnswer("scale", 3)),
        ("urgency", RawAnswer("scale", -1)),
        ("urgency", RawAnswer("scale", True)),
        ("urgency", RawAnswer("scale", 1, reported_mean=2.5)),
    ],
)
async def test_a_bad_answer_fails_only_its_own_question(name, raw):
    answers = [(key, each) for key, each in (GOOD | {name: raw}).items() if each]
    response = await ask(Fake(Reply(answers)))
    assert kinds(response) == {name: FailureKind.INVALID}
    assert PRIVATE not in repr(response)


async def test_a_repeated_name_fails_every_question():
    response = await ask(Fake(Reply([*GOOD.items(), ("spam", GOOD["spam"])])))
    assert kinds(response) == dict.fromkeys(QUESTIONS, FailureKind.INVALID)


async def test_unknown_names_are_counted_and_ignored():
    response = await ask(Fake(Reply([*GOOD.items(), ("x", GOOD["spam"]), ("y", GOOD["spam"])])))
    assert (list(response.answers), kinds(response)) == (list(QUESTIONS), {})
    assert response.unknown_answers == 2


def test_two_decimal_rounding_passes_and_never_flatters():
    low = checked(ROUTE, route(billing=0.33, account=0.33, shipping=0.33))
    high = checked(ROUTE, route(billing=0.9, account=0.06, shipping=0.05))
    near_tie = checked(ROUTE, route("account", billing=0.5, account=0.49, shipping=0.01))
    assert low.top_probability == 0.33
    assert high.top_probability < 0.9
    assert (near_tie.value, near_tie.margin) == ("account", 0)


def test_many_options_do_not_excuse_two_certain_ones():
    question = Choice(instructions="?", options={f"o{n}": None for n in range(255)})
    probabilities = dict.fromkeys(question.outcomes, 0.0) | {"o1": 1.0, "o2": 0.9}
    assert checked(question, route(**probabilities)).kind == FailureKind.INVALID


def test_missing_mass_counts_against_the_margin_and_withholds_the_mean():
    assert checked(ROUTE, route(billing=0.6, account=0.1)).margin == pytest.approx(0.3)
    assert checked(URGENCY, RawAnswer("scale", probabilities={"2": 0.7})).mean is None


@given(st.lists(st.tuples(st.floats(0.001, 1), st.booleans()), min_size=2, max_size=12))
def test_a_margin_never_overestimates_whatever_is_missing(weights):
    total = sum(weight for weight, _ in weights)
    truth = {f"o{n}": weight / total for n, (weight, _) in enumerate(weights)}
    shown = {name: p for (name, p), (_, seen) in zip(truth.items(), weights, strict=True) if seen}
    question = Choice(instructions="?", options=dict.fromkeys(truth))
    answer = checked(question, route(**(shown or truth)))
    rival = max(p for name, p in truth.items() if name != answer.value)
    assert answer.margin <= max(0, truth[answer.value] - rival) + 1e-9


def test_reported_confidence_is_kept_apart_and_escalates():
    answer = checked(SPAM, RawAnswer("yes_no", True, reported_confidence=0.99))
    assert answer.reported_confidence == 0.99
    assert (answer.probabilities, answer.p_yes, answer.margin) == (None, None, None)
    assert Tiers(act=0, confirm=0).of(answer) == Tier.ESCALATE


@pytest.mark.parametrize(
    ("p", "by", "tier"),
    [
        (0.9, "probability", Tier.ACT),
        (0.89, "probability", Tier.CONFIRM),
        (0.6, "probability", Tier.CONFIRM),
        (0.59, "probability", Tier.ESCALATE),
        (0.9, "margin", Tier.CONFIRM),
        (0.95, "margin", Tier.ACT),
    ],
)
def test_tiers(p, by, tier):
    assert Tiers(by=by).of(checked(ROUTE, route(billing=p, account=1 - p, shipping=0))) == tier


def test_a_failure_escalates_and_tiers_must_be_in_order():
    assert Tiers().of(Failure(FailureKind.TIMEOUT, "")) == Tier.ESCALATE
    with pytest.raises(ValidationError, match="must not be above"):
        Tiers(act=0.5, confirm=0.6)


async def test_an_answer_or_a_failure_can_name_its_own_model():
    answers = {
        "urgency": GOOD["urgency"],
        "spam": RawAnswer("yes_no", False, model="spam-7"),
        "route": Failure(FailureKind.NO_OPTION_FITS, "None.", source=Source("other", "route-2")),
    }
    response = await ask(Fake(Reply(list(answers.items()), "fake-1.0.3")))
    assert {name: answer.source for name, answer in response.answers.items()} == {
        "urgency": Source("fake", "fake-1.0.3"),
        "spam": Source("fake", "spam-7"),
        "route": Source("fake", "route-2"),
    }
