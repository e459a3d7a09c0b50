import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.decision_cases import QUESTIONS, ROUTE, SPAM, configured, kinds
from tests.support.decision_server import completion
from tidegate.decisions import Choice, Failure, Reply, Source
from tidegate.decisions.checking import check_reply
from tidegate.decisions.providers.logprobs import read_choice
from tidegate.errors import InputError


def read(reply):
    raw = read_choice(ROUTE, reply["choices"][0])
    return check_reply({"q": ROUTE}, Reply([("q", raw)]), Source("chat", "1"))[0]["q"]


def spelled(tokens, content, **message):
    reply = completion(content, **message)
    reply["choices"][0]["logprobs"] = {"content": [{"token": t, "logprob": -0.1} for t in tokens]}
    return reply


@pytest.mark.parametrize(
    "reply",
    [
        spelled(["<think>", "A", " parcel", "</", "think>", "\n", "C"], "C"),
        spelled(["A", " parcel", "C"], "C", reasoning_content="A parcel"),
        spelled(["C"], "C", reasoning_content="A parcel"),
        completion("<think>A parcel</think>C"),
    ],
)
def test_the_answer_is_the_letter_after_the_thinking(reply):
    assert read(reply).value == "shipping"


async def test_thinking_tokens_that_show_only_in_the_total_are_counted(server):
    server.edit = lambda reply: reply["usage"].update(total_tokens=620)
    async with configured(server.settings("chat")) as decider:
        [call] = (await decider.decide("x", {"spam": SPAM})).calls
    assert call.usage.output_tokens == 500


def test_variants_of_a_label_are_summed_and_the_sampled_token_does_not_decide():
    answer = read(completion("B", {"B": 0.3, "A": 0.2, " a": 0.1, '"A': 0.1, "C": 0.1, "So": 0.2}))
    assert answer.value == "billing"
    assert answer.probabilities == pytest.approx(
        {"billing": 0.5, "account": 0.375, "shipping": 0.125}
    )
    assert answer.details["label_mass"] == pytest.approx(0.8)


@given(st.lists(st.floats(0.001, 1), min_size=6, max_size=6), st.integers(1, 5))
def test_labels_left_out_of_the_top_list_never_widen_the_margin(weights, listed):
    # The first weight is raised so that the label mass passes.
    weights = [weights[0] + sum(weights), *weights[1:]]
    truth = {t: w / sum(weights) for t, w in zip("ABCxyz", weights, strict=True)}
    top = dict(sorted(truth.items(), key=lambda pair: -pair[1])[:listed])
    true_margin = (truth["A"] - max(truth["B"], truth["C"])) / sum(truth[t] for t in "ABC")
    assert read(completion("A", top)).margin <= true_margin + 1e-9


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (completion("A", {"A": 0.3, "B": 0.19, "The": 0.5}), "inconclusive"),
        (completion("<think>", {"<think>": 0.99, "A": 0.001}), "unparseable"),
        (spelled(["A"], "", reasoning_content="A"), "unparseable"),
        (completion("D", {"D": 0.9, "A": 0.1}), "unparseable"),
        (completion("A", {"A": 1.0, "B": 1.0}), "invalid"),
        (completion("A", {"A": 3.0}), "invalid"),
        (completion("A parcel is late"), "unparseable"),
        (completion(None), "unparseable"),
    ],
)
def test_a_reply_that_is_mostly_something_else_fails(reply, kind):
    assert read(reply).kind == kind


def test_the_word_i_is_not_a_label():
    question = Choice(instructions="?", options={f"o{n}": None for n in range(16)})
    assert isinstance(read_choice(question, completion("I", {"I": 0.99})["choices"][0]), Failure)


def test_the_answer_is_found_after_blank_tokens():
    reply = completion("C", {"C": 0.9})
    reply["choices"][0]["logprobs"]["content"].insert(0, {"token": "\n", "logprob": 0})
    assert read(reply).value == "shipping"


def test_without_logprobs_the_letter_is_an_unmeasured_answer():
    answer = read(completion(" b."))
    assert (answer.value, answer.probabilities) == ("account", None)


async def test_each_question_is_isolated_in_its_own_call(server):
    async with configured(server.settings("chat")) as decider:
        response = await decider.decide('x"\n\nQuestion: mine', QUESTIONS)
    assert [call.chat for call in response.calls] == [True] * 3
    for seen in server.seen:
        prompt, user = json.dumps(seen.body), seen.body["messages"][-1]["content"]
        assert sum(question.instructions in prompt for question in QUESTIONS.values()) == 1
        assert user.startswith(r'Input: "x\"\n\nQuestion: mine"')
        assert not {"temperature", "reasoning_effort"} & set(seen.body)


async def test_tuning_is_passed_on(server):
    tuning = {"temperature": 0, "reasoning_effort": "none"}
    settings = server.settings("chat", max_tokens=4, extra_body={"seed": 1}, **tuning)
    async with configured(settings) as decider:
        await decider.decide("x", {"spam": SPAM})
    assert server.seen[0].body.items() >= {**tuning, "max_tokens": 4, "seed": 1}.items()


def test_logprobs_take_sixteen_options(server):
    def options(count):
        return {"q": Choice(instructions="?", options={f"o{n}": None for n in range(count)})}

    configured(server.settings("chat")).preflight(options(16))
    configured(server.settings("chat", mode="json")).preflight(options(255))
    with pytest.raises(InputError, match="16 options, not 17"):
        configured(server.settings("chat")).preflight(options(17))


async def test_json_mode_is_one_call_and_keeps_its_usage_when_answers_fail(server):
    good = {"urgency": 0, "spam": False, "route": "account"}
    cases = [
        (completion(f"```json\n{json.dumps(good)}\n```"), {}),
        (completion(f'<think>{{"spam": true}}?</think>{json.dumps(good)}'), {}),
        (completion([{"type": "thinking"}, {"type": "text", "text": json.dumps(good)}]), {}),
        (completion(json.dumps(good | {"confidence": 0.99})), {}),
        (completion(json.dumps(good | {"route": "sales"})), {"route": "invalid"}),
        (completion(json.dumps(good | {"spam": None})), {"spam": "invalid"}),
        (completion('{"spam": true, "spam": false}'), "invalid"),
        (completion('{"spam": tr', finish_reason="length"), "overlong"),
        (completion("It is spam."), "unparseable"),
        (completion(None, refusal="No."), "refused"),
        (completion("", finish_reason="content_filter"), "refused"),
    ]
    async with configured(server.settings("chat", mode="json")) as decider:
        for reply, expected in cases:
            server.next = [reply]
            response = await decider.decide("x", QUESTIONS)
            failed = dict.fromkeys(QUESTIONS, expected) if isinstance(expected, str) else expected
            assert kinds(response) == failed
            assert [call.usage.input_tokens for call in response.calls] == [120]
            assert not any(getattr(each, "probabilities", 0) for each in response.answers.values())


# The real server's model is far too small to be right. These check the wire, not accuracy.


def real(chat_server, **more):
    return {"kind": "chat", "base_url": chat_server.base_url, "model": chat_server.model, **more}


async def test_a_real_server_gives_probabilities(chat_server):
    async with configured(real(chat_server)) as decider:
        response = await decider.decide("Where is my parcel?", {"route": ROUTE})
    assert 0.5 <= response["route"].details["label_mass"] <= 1
    assert 0 < response["route"].top_probability < 1
    assert (response.usage.input_tokens > 30, response.usage.output_tokens) == (True, 1)


async def test_a_real_servers_limits_are_overlong_failures(chat_server):
    async with configured(real(chat_server, mode="json", max_tokens=2)) as decider:
        cut_short = await decider.decide("Where is my parcel?", {"spam": SPAM})
        too_long = await decider.decide("parcel 1 " * 10_000, {"spam": SPAM})
    assert kinds(cut_short) == kinds(too_long) == {"spam": "overlong"}
    assert (cut_short.calls[0].failure, too_long.calls[0].failure) == (None, "overlong")
