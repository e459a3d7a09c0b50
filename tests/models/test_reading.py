"""What a chat model writes, and what of it becomes a reply or a call."""

import json

import pytest

from tests.support.chat_services import after, drafted_by, results_in
from tests.support.models import ScriptedChat, calls, desk, draft_question
from tidegate.chat import ChatReply, ToolRequest
from tidegate.decisions import ScriptedProvider
from tidegate.events import Call
from tidegate.models import build_draft_worker

ORDER = {"order_id": "1842"}


@pytest.mark.parametrize(
    "text",
    [
        "<think>This customer may be lying.</think>Sorry.",
        "Lying?\n</think>\n\nSorry.",
        "<think>They wrote </think> and may be lying.</think>Sorry.",
        "<Thinking>Lying?</Thinking>Sor<thought>Yes.</thought>ry.",
        "<reasoning>Lying?</reasoning>Sorry.",
        "analysisThey may be lying.assistantfinalSorry.",
        "[THINK]Lying?[/THINK]Sorry.",
        "<|channel|>analysis<|message|>Lying?<|end|><|channel|>final<|message|>Sorry.",
        'Sorry.<think>Or {"name": "refund_order", "arguments": {}}',
    ],
)
async def test_thinking_is_dropped(text):
    assert (await drafted_by(ScriptedChat(text))).reply == "Sorry."


async def test_thinking_in_an_argument_reaches_no_tool():
    note = ORDER | {"note": "<think>They may be lying.</think>Sorry."}
    got = await drafted_by(ScriptedChat(calls("add_note", note)))
    assert (got.proposals, got.failure.code) == ([], "call_unparseable")


async def test_thinking_alone_is_no_reply():
    assert (await drafted_by(ScriptedChat("<think>Lying?"))).failure.code == "reply_empty"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "refund_order", "arguments": {"order_id": "1842"}}',
        'One moment.\n```json\n[{"parameters": {}, "name": "invented"}]\n```',
        "{'tool': 'get_order', 'order_id': '1842'}",
        '{"refund_order": {"order_id": "18',
        '[TOOL_CALLS]get_order[ARGS]{"order_id": "1842"}',
        "<function=get_order><parameter=order_id>1842</parameter></function>",
        '[get_order(order_id="1842")]',
        "<｜tool▁calls▁begin｜>",
    ],
)
async def test_a_call_written_as_text_is_never_a_reply(text):
    got = await drafted_by(ScriptedChat(text))
    assert (got.failure.code, got.reply, got.proposals) == ("call_unparseable", None, [])


@pytest.mark.parametrize(
    "text", ['Send {"name": "Kim"} to our API.', "I think (and get_order agrees) that 1 < 2."]
)
async def test_a_reply_may_hold_json_or_name_a_tool(text):
    assert (await drafted_by(ScriptedChat(text))).reply == text


async def test_arguments_that_were_encoded_twice_are_decoded():
    got = await drafted_by(ScriptedChat(calls("get_order", json.dumps(json.dumps(ORDER)))))
    assert [proposal.arguments for proposal in got.proposals] == [ORDER]


async def test_nine_of_one_call_are_merged_and_the_model_is_told_that_it_ran_once():
    refund = ORDER | {"amount_cents": 500}
    reordered = {"amount_cents": 500.0, **ORDER}
    chat = ScriptedChat(calls("refund_order", *[refund] * 8, reordered), "Refunded.")
    first = await drafted_by(chat, question := draft_question())
    assert [proposal.arguments for proposal in first.proposals] == [refund]
    await drafted_by(chat, after(question, first))
    assert results_in(chat.seen[-1][0]) == [
        {"outcome": "succeeded", "repeated": "You made this call 9 times in one turn. It ran once."}
    ]


async def test_the_model_is_told_what_an_approver_changed():
    call = Call(
        tool="refund_order",
        arguments=ORDER | {"amount_cents": 500},
        amended_from={"amount_cents": 9000},
        dedup_key="k",
        outcome="succeeded",
    )
    await drafted_by(chat := ScriptedChat("Done."), draft_question(rounds=[[call]]))
    messages = chat.seen[0][0]
    proposed = json.loads(messages[-2]["tool_calls"][0]["function"]["arguments"])
    assert proposed == ORDER | {"amount_cents": 9000}
    assert results_in(messages)[0]["amended"]["arguments"] == {"amount_cents": 500}


THOUGHTFUL = ChatReply(None, [ToolRequest("get_order", "{}", "id-1")], echo={"mine": "kim@x.org"})


async def test_a_custom_models_echo_comes_back_to_it_and_goes_to_no_other_model():
    chat, question = ScriptedChat(THOUGHTFUL, "Done."), draft_question()
    question = after(question, await drafted_by(chat, question))
    await drafted_by(chat, question)
    await drafted_by(other := ScriptedChat("Done.", hosted=True), question)
    assert chat.seen[-1][0][-2]["mine"] == "kim@x.org"
    assert "kim" not in other.prompt and "id-1" not in other.prompt


async def test_the_model_that_began_a_draft_finishes_it():
    choice = {"default": "Hard.", "models": {"small": {"description": "Easy."}}}
    chats = {"default": ScriptedChat("default"), "small": ScriptedChat(THOUGHTFUL, "small")}
    question, settings = draft_question(), desk(draft={"model_choice": choice})
    for chosen in ("small", "default"):
        decider = ScriptedProvider({"model": {chosen: 1.0}})
        async with build_draft_worker(settings, chat=chats, decider=decider) as worker:
            question = after(question, got := await worker.answer(question))
    assert got.reply == "small"
