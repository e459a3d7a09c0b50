"""What every provider must do, each built from settings as a user would."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

import pytest
import pytest_asyncio

from tests.support.decision_cases import PRIVATE, QUESTIONS, ROUTE, SPAM, configured, kinds
from tests.support.decision_server import decision_server
from tidegate.decisions import ChoiceAnswer, Failure, Image, ScaleAnswer, YesNoAnswer

pytestmark = pytest.mark.asyncio(loop_scope="module")

TEXT = "Where is my parcel? I need it today."
SCRIPT = {"spam": 0.2, "route": {"shipping": 0.8, "billing": 0.2}, "urgency": {2: 0.9, 1: 0.1}}
OPENINGS = ["", "Hello. ", "Hi there, ", "Excuse me, ", "Good morning. ", "Please help: "]
EXAMPLES = {
    "route": {
        "billing": ["I was charged twice", "refund my payment", "the invoice is wrong"],
        "account": ["I forgot my password", "I cannot log in", "change my username"],
        "shipping": ["where is my parcel", "the delivery is late", "track my package"],
    },
    "spam": {
        "yes": ["buy cheap watches", "you have won a prize", "earn money from home"],
        "no": ["where is my parcel", "I cannot log in", "I need my refund today"],
    },
    "urgency": {
        "0": ["no rush at all", "whenever you can", "just curious"],
        "1": ["by Friday would do", "some time this week", "within a few days"],
        "2": ["I need it today", "this is an emergency", "right now please"],
    },
}


@dataclass
class Subject:
    name: str
    decider: Any

    @property
    def can(self):
        return self.decider.providers[0].capabilities

    def failures_of(self, questions):
        """The failures to expect for questions that every real provider can answer."""
        return dict.fromkeys(questions, "unavailable") if self.name == "none" else {}


def local_settings(folder):
    for name, labelled in EXAMPLES.items():
        rows = [
            json.dumps({"text": opening + text, "label": label})
            for label, texts in labelled.items()
            for text in texts
            for opening in OPENINGS
        ]
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
    return {"kind": "local", "questions": {name: f"{name}.jsonl" for name in EXAMPLES}}


@pytest.fixture(
    scope="module",
    params=[
        *["scripted", "none", "systemone", "openai", "chat-logprobs", "chat-json"],
        *(
            pytest.param(name, marks=pytest.mark.model)
            for name in ["local", "real-logprobs", "real-json"]
        ),
    ],
)
def choice(request):
    """The provider's name, and the real chat server if it needs one."""
    real = request.param.startswith("real")
    return request.param, request.getfixturevalue("chat_server") if real else None


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def subject(choice, tmp_path_factory):
    (name, real), folder = choice, tmp_path_factory.mktemp("desk")
    async with decision_server() as server:
        match name.split("-"):
            case ["scripted"]:
                settings = {"kind": "scripted", "answers": SCRIPT}
            case ["none"]:
                settings = {"kind": "none"}
            case ["local"]:
                settings = local_settings(folder)
            case ["chat", mode]:
                settings = server.settings("chat", mode=mode)
            case ["real", mode]:
                address = {"base_url": real.base_url, "model": real.model}
                settings = {"kind": "chat", "mode": mode, "temperature": 0, **address}
            case [kind]:
                settings = server.settings(kind)
        async with configured(settings, base_dir=folder) as decider:
            yield Subject(name, decider)


async def test_each_question_gets_one_typed_result_in_order_and_each_call_is_listed(subject):
    response = await subject.decider.decide(TEXT, QUESTIONS)
    assert list(response.answers) == list(QUESTIONS)
    assert kinds(response) == subject.failures_of(QUESTIONS)
    if subject.name == "none":
        assert response.calls == ()
        return
    assert [type(x) for x in response.answers.values()] == [ScaleAnswer, YesNoAnswer, ChoiceAnswer]
    assert response["route"].value in ROUTE.options
    for answer in response.answers.values():
        assert answer.source.provider and answer.source.model
        if subject.can.probabilities:
            assert 0 <= answer.margin <= answer.top_probability <= 1
            assert 0.5 < sum(answer.probabilities.values()) < 1.001
        else:
            assert (answer.probabilities, answer.margin) == (None, None)
    assert sorted(name for call in response.calls for name in call.questions) == sorted(QUESTIONS)
    assert {call.chat for call in response.calls} == {subject.name.startswith(("chat", "real"))}
    assert response.usage.input_tokens is not None


@pytest.mark.parametrize(
    "input",
    [
        {"text": f"{TEXT} {PRIVATE}", "history": [{"role": "user", "text": "Hello"}]},
        f'{PRIVATE} "包裹" \x00\x1b[2J\r\n📦 \ud83d',
        "",
    ],
    ids=["mapping", "odd characters", "empty"],
)
async def test_any_input_is_taken_and_not_repeated(subject, input, caplog):
    response = await subject.decider.decide(input, {"route": ROUTE})
    # A model may abstain on such input, but it must not trip over it.
    faults = {
        k: v for k, v in kinds(response).items() if v not in ("no_option_fits", "inconclusive")
    }
    assert faults == subject.failures_of(["route"])
    assert PRIVATE not in repr(response) + caplog.text


async def test_concurrent_requests_get_their_own_answers(subject):
    asked = [{"spam": SPAM}, {"route": ROUTE}]
    responses = await asyncio.gather(*(subject.decider.decide(TEXT, each) for each in asked))
    assert [kinds(each) for each in responses] == [subject.failures_of(each) for each in asked]
    assert [list(each.answers) for each in responses] == [["spam"], ["route"]]


async def test_it_works_on_after_a_missed_deadline(subject):
    missed = await subject.decider.decide(TEXT, {"route": ROUTE}, timeout=1e-9)
    assert kinds(missed) == (subject.failures_of(["route"]) or {"route": "timeout"})
    again = await subject.decider.decide(TEXT, {"route": ROUTE})
    assert kinds(again) == subject.failures_of(["route"])


async def test_an_image_is_taken_or_refused_unsent_but_never_dropped(subject):
    response = await subject.decider.decide(TEXT, {"spam": SPAM}, images=[Image(b"png")])
    if subject.can.images:
        assert kinds(response) == subject.failures_of(["spam"])
    else:
        assert isinstance(response["spam"], Failure) and "no images" in response["spam"].cause
        assert response.calls == ()
