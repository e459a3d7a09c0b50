"""A hosted model sees no private value, and tools and customers see no placeholder."""

import json
import re

import pytest

from tests.support.chat_services import after, drafted_by
from tests.support.models import ScriptedChat, calls, desk, draft_question
from tidegate.events import Call, Turn
from tidegate.models import build_draft_worker

VALUES = ["kim@example.org", "5512345678901", "+49 30 901820", "DE89 3704 0044 0532 0130 00"]
TEXT = "Write to '{}' about parcel {}, ring {} and pay {} please".format(*VALUES)
PLACEHOLDER = re.compile(r"\[\w+_[0-9a-f]{8}\]")


class Hosted(ScriptedChat):
    """Each line is a function of the placeholders in the prompt, in order."""

    hosted = True

    async def complete(self, messages, tools):
        self.placeholders = PLACEHOLDER.findall(json.dumps(messages))
        write = await super().complete(messages, tools)
        return await ScriptedChat(write(*self.placeholders)).complete([], [])


def read(output):
    return [[Call(tool="get_order", arguments={}, dedup_key="k", output=output)]]


async def test_values_are_hidden_alike_on_every_turn_and_restored_in_calls_and_replies():
    chat = Hosted(
        lambda *seen: calls("add_note", {"note": " / ".join(seen), "more": [{seen[0]: 1}]}),
        lambda *seen: f"I wrote to {seen[0]} and {seen[-1]}.",
    )
    first = await drafted_by(chat, question := draft_question(TEXT))
    assert first.proposals[0].arguments == {"note": " / ".join(VALUES), "more": [{VALUES[0]: 1}]}
    before = chat.placeholders
    assert [each[1:-10] for each in before] == ["email", "card", "phone", "iban"]

    second = await drafted_by(chat, after(question, first, {"cc": "lee@example.org"}))
    assert second.reply == "I wrote to kim@example.org and lee@example.org."
    assert chat.placeholders[:8] == before * 2
    assert not any(value in json.dumps(chat.seen) + first.memo for value in VALUES)


async def test_a_number_known_only_by_the_word_before_it_stays_hidden_in_later_turns():
    chat = Hosted(lambda phone: calls("add_note", {"note": phone}), lambda *_: "Done.")
    first = await drafted_by(chat, question := draft_question("My phone is 4155552671"))
    await drafted_by(chat, after(question, first, {"to": 4155552671}))
    assert first.proposals[0].arguments == {"note": "4155552671"}
    assert len(chat.placeholders) == 3 and len(set(chat.placeholders)) == 1


async def test_digits_become_a_number_where_the_schema_wants_one():
    chat = Hosted(lambda it: calls("refund_order", {"order_id": it, "amount_cents": it}))
    got = await drafted_by(chat, draft_question("Parcel 5512345678901"))
    assert got.proposals[0].arguments == {
        "order_id": "5512345678901",
        "amount_cents": 5512345678901,
    }


@pytest.mark.parametrize(
    "mangle", [str.upper, lambda it: it[1:-1], lambda it: re.sub(r"([][_])", r"\\\1", it)]
)
async def test_a_placeholder_that_the_model_restyled_is_restored(mangle):
    chat = Hosted(lambda it: f"Sent to {mangle(it)}.")
    assert (await drafted_by(chat, draft_question(VALUES[0]))).reply == "Sent to kim@example.org."


async def test_guards_see_the_restored_reply_and_the_second_try_stays_hidden():
    chat = Hosted(lambda it: f"Ask {it}.", lambda *_: "Ask us.")
    guards = {"address": {"patterns": ["kim@"]}}
    got = await drafted_by(chat, draft_question(VALUES[0]), guards=guards)
    assert (got.reply, "kim@" in chat.prompt) == ("Ask us.", False)


@pytest.mark.parametrize("where", ["history", "output", "passage"])
async def test_a_real_placeholder_in_the_input_is_not_restored(where, tmp_path):
    await drafted_by(chat := Hosted(lambda *_: "Hi"), draft_question(VALUES[0]))
    [real] = chat.placeholders
    (tmp_path / "a.md").write_text(f"<<{real}>>")
    by_model = {"by": "model"}
    folders = {"a": {"path": tmp_path, "description": "a"}}
    grounding = {"folders": folders, "folder_relevance": by_model, "relevance": by_model}
    question = draft_question(
        VALUES[0],
        history=[Turn(role="user", text=f"<<{real}>>")] if where == "history" else [],
        rounds=read(f"<<{real}>>") if where == "output" else [],
    )
    chat = Hosted(lambda *_: re.search("<<(.*)>>", chat.prompt)[1])
    got = await drafted_by(chat, question, grounding=grounding if where == "passage" else None)
    assert (got.reply, real in chat.placeholders) == (real, True)


@pytest.mark.parametrize("typed", ["[email]", "[email_1]", "[email_0123abcd]"])
async def test_a_placeholder_that_a_user_typed_stays_as_typed(typed):
    question = draft_question(f"Tell me what {typed} is", rounds=read(VALUES[0]))
    assert (await drafted_by(Hosted(lambda *_: typed), question)).reply == typed


@pytest.mark.parametrize(
    "invented", ["[email]", "[phone_2]", "[name_0123abcd]", "[card 1]", "[email_0123abcd]"]
)
@pytest.mark.parametrize("write", [str, lambda it: calls("add_note", {"note": [f"To {it}"]})])
async def test_an_invented_placeholder_reaches_no_tool_and_no_customer(invented, write):
    got = await drafted_by(Hosted(lambda *_: write(invented)), draft_question(TEXT))
    assert (got.failure.code, got.reply, got.proposals) == ("placeholder_unknown", None, [])


async def test_another_requests_placeholder_stands_for_nothing():
    chat = Hosted(lambda *_: "Hi", lambda *_: earlier)
    async with build_draft_worker(desk(), chat=chat) as worker:
        await worker.answer(draft_question(VALUES[0]))
        [earlier] = chat.placeholders
        got = await worker.answer(draft_question(VALUES[0], request_key="another"))
    assert got.failure.code == "placeholder_unknown"


async def test_a_declared_pattern_is_restored_and_spoils_no_other_placeholder():
    redact = ["email", {"name": "member", "pattern": r"\d+"}]
    chat = Hosted(lambda *seen: " ".join(seen))
    got = await drafted_by(chat, draft_question("kim7@example.org is 12"), redact=redact)
    assert got.reply == "kim7@example.org 12"


@pytest.mark.parametrize(
    ("output", "value"),
    [
        (r'{"note": "Write to:\nkim@example.org"}', "kim@example.org"),
        (r'{"from": "Kim \u003ckim@example.org\u003e"}', "kim@example.org"),
        (r'{"note": "Pay:\nDE89370400440532013000"}', "DE89370400440532013000"),
        ('{"phone_number": "4155552671"}', "4155552671"),
        ({"phones": ["4155552671"]}, "4155552671"),
        ({"phone": {"kind": "home", "number": "4155552671"}}, "4155552671"),
    ],
)
async def test_a_value_in_json_text_or_under_a_key_is_hidden_and_comes_back_whole(output, value):
    chat = Hosted(lambda *seen: calls("add_note", {"note": " ".join(seen)}))
    got = await drafted_by(chat, draft_question("Hello", rounds=read(output)))
    assert (got.proposals[0].arguments, value in chat.prompt) == ({"note": value}, False)
