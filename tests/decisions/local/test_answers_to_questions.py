"""An answer to the desk's question takes the route of the request before it, on any desk."""

import pytest

from tidegate.decisions.local.judging import Message, _standing_request

REQUEST = "When is my appointment?"
NUMBER, CODE = "What is your booking number?", "Please send the code on your prescription."


def judged(*turns):
    *earlier, text = turns
    history = tuple((("user", "assistant")[n % 2], each) for n, each in enumerate(earlier))
    return _standing_request(Message(text, history))


@pytest.mark.parametrize(
    "turns",
    [
        [NUMBER, "booking 4412"],
        [NUMBER, "Sure, my booking number is 4412"],
        [CODE, "RX-19"],
        [CODE, "The code is RX-19, thanks"],
        ["Please tell me the sample ID.", "Sure, AB12C"],
        ["Wie lautet Ihre Buchungsnummer?", "Die Buchungsnummer ist 4412"],
        [NUMBER, "booking 4412", "It is on Monday.", "and 5513?"],
    ],
)
def test_an_answer_that_only_gives_the_value_repeats_the_request(turns):
    assert judged(REQUEST, *turns) == REQUEST


@pytest.mark.parametrize(
    "answer", ["Please send RX-19", "cancel-4412", "RX-19-cancel", "Stop RX-19"]
)
def test_an_answer_that_says_more_is_judged_itself(answer):
    assert judged(REQUEST, CODE, answer) == answer
