"""What each hosted service wants of a client, against stand-ins that refuse anything else."""

import json
from decimal import Decimal

import pytest
from aiohttp import web

from tests.support.chat_services import (
    completion,
    drafted,
    rejection,
    service,
    tool_call,
    turns_in,
)
from tests.support.models import desk, draft_question
from tidegate.chat import OpenAIChat
from tidegate.settings.draft import ChatModelSettings

PRICED = {"name": "ours", "prices": [{"provider": "ours", "model": "*", "input": 1, "output": 10}]}
OTHER_ORDER = '{"order_id":"1843"}'
USE_RESPONSES = "Function tools are not supported in /v1/chat/completions. Use /v1/responses."


def signed(text):
    return {"google": {"thought_signature": text}}


async def test_gemini_gets_each_turns_signature_back_on_its_first_call():
    def gemini(body):
        turns = turns_in(body)
        for number, turn in enumerate(turns):
            if turn["tool_calls"][0].get("extra_content") != signed(f"sig{number}"):
                return rejection("Function call is missing a thought_signature.")
        if len(turns) == 2:
            return completion("Both have shipped.")
        first = tool_call("", extra_content=signed(f"sig{len(turns)}"))
        return completion(None, first, tool_call("", arguments=OTHER_ORDER))

    answers, seen = await drafted(gemini)
    assert answers[-1].reply == "Both have shipped."
    calls = [call for turn in turns_in(seen[-1]) for call in turn["tool_calls"]]
    assert ["extra_content" in call for call in calls] == [True, False, True, False]
    assert len({call["id"] for call in calls}) == 4


async def test_a_signature_on_a_search_goes_to_the_call_that_is_made():
    def gemini(body):
        search = tool_call("s", "search_tools", '{"query":"x"}', extra_content=signed("sig"))
        return completion("Done.") if turns_in(body) else completion(None, search, tool_call("g"))

    tools = {"mode": "search", "relevance": {"by": "model"}}
    _, seen = await drafted(gemini, tools=tools)
    assert turns_in(seen[-1])[0]["tool_calls"] == [tool_call("g", extra_content=signed("sig"))]


@pytest.mark.parametrize("reasoning", ["I should look it up.", ""])
async def test_deepseek_gets_its_reasoning_and_call_ids_back(reasoning):
    def deepseek(body):
        if turns_in(body):
            return completion("Shipped.", reasoning_content="They may be lying.")
        return completion("", tool_call("call_00_x"), reasoning_content=reasoning)

    answers, seen = await drafted(deepseek)
    turn, result = seen[-1]["messages"][-2:]
    assert (turn["reasoning_content"], result["tool_call_id"]) == (reasoning, "call_00_x")
    assert (answers[-1].reply, answers[-1].memo) == ("Shipped.", None)


@pytest.mark.parametrize("field", ["reasoning_details", "thinking_blocks"])
async def test_a_gateway_gets_signed_reasoning_back_whole(field):
    blocks = [{"type": "thinking", "thinking": "Look it up.", "signature": "EqQB"}]
    _, seen = await drafted(
        lambda body: completion("Hi", *([] if turns_in(body) else [tool_call()]), **{field: blocks})
    )
    assert turns_in(seen[-1])[0][field] == blocks


async def test_long_reasoning_is_shortened_so_that_the_draft_stays_within_its_bytes():
    def deepseek(body):
        if len(turns_in(body)) == 3:
            return completion("Shipped.")
        return completion("", tool_call(), reasoning_content="hm " * 40_000 + "\ud83d so.")

    answers, seen = await drafted(deepseek)
    assert [len(turn["reasoning_content"]) for turn in turns_in(seen[-1])] == [120_005, 1000, 1000]
    assert sum(len(answer.memo or "") for answer in answers) < 262_144
    assert answers[-1].reply == "Shipped."


REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "get_order",
    "arguments": '{"order_id":"1842"}',
}


def response(*output, **fields):
    usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
    return {"status": "completed", "output": output, "usage": usage, **fields}


def said(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def openai_responses(body):
    if body["input"][-1].get("type") == "function_call_output":
        return response(REASONING, said("Hm.", phase="commentary"), said("Shipped."))
    return response(REASONING, CALL, CALL | {"id": "fc_2", "call_id": "call_2"})


@pytest.mark.parametrize(("api", "requests"), [(None, 3), ("responses", 2)])
async def test_a_model_drafts_with_tools_on_the_responses_api(api, requests):
    answers, seen = await drafted(
        lambda _: rejection(USE_RESPONSES),
        openai_responses,
        api=api,
        reasoning_effort="low",
        **PRICED,
    )
    assert (answers[-1].reply, answers[-1].usage.cost_usd) == ("Shipped.", Decimal("0.0015"))
    body = seen[-1]
    assert (len(seen), body["store"], body["max_output_tokens"]) == (requests, False, 1024)
    assert (body["reasoning"], body["include"]) == (
        {"effort": "low"},
        ["reasoning.encrypted_content"],
    )
    assert (body["tools"][0]["name"], body["tools"][0]["strict"]) == ("get_order", False)
    *echoed, result = body["input"][2:]
    assert (echoed, result["call_id"]) == ([REASONING, CALL], "call_1")


@pytest.mark.parametrize(("effort", "field"), [(None, "input"), ("none", "messages")])
async def test_openais_newest_models_go_straight_to_the_api_that_takes_their_tools(
    effort, field, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    async with service(lambda _: completion("Hi"), lambda _: response(said("Hi"))) as (url, seen):
        monkeypatch.setattr(ChatModelSettings, "vendor_url", url)
        model = OpenAIChat(ChatModelSettings(model="gpt-6-sol", reasoning_effort=effort))
        tool = {"type": "function", "function": {"name": "t", "parameters": {"type": "object"}}}
        reply = await model.complete([{"role": "user", "content": "Hi"}], [tool])
        await model.aclose()
    assert (reply.text, [field in body for body in seen]) == ("Hi", [True])
    assert "max_tokens" not in seen[0]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (response(said("Sor"), status="incomplete"), "reply_cut_off"),
        (response(said("") | {"content": [{"type": "refusal", "refusal": "No"}]}), "model_refused"),
        (response(status="failed"), "model_unavailable"),
        (response(REASONING, 7), "reply_empty"),
        ({}, "model_unparseable"),
    ],
)
async def test_a_response_that_did_not_finish_is_no_reply(reply, code):
    [answer], _ = await drafted(None, lambda _: reply, api="responses")
    assert answer.failure.code == code


@pytest.mark.parametrize("finish", ["error", "abort", "insufficient_system_resource"])
async def test_text_that_the_server_broke_off_is_no_reply(finish):
    choice = {"message": {"content": "They may be ly"}, "finish_reason": finish}
    [answer], _ = await drafted(lambda _: {"choices": [choice]})
    assert (answer.reply, answer.failure.code) == (None, "model_unavailable")


async def test_mistral_and_ollama_get_max_tokens_and_may_answer_in_parts():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "They may be lying."}]},
        {"type": "text", "text": "Sorry "},
        {"type": "text", "text": "for that."},
    ]
    as_object = tool_call(arguments={"order_id": "1842"})
    answers, seen = await drafted(
        lambda body: completion(parts) if turns_in(body) else completion("", as_object),
        max_tokens=77,
    )
    assert answers[0].proposals[0].arguments == {"order_id": "1842"}
    assert answers[1].reply == "Sorry for that."
    assert [(b["max_tokens"], "max_completion_tokens" in b) for b in seen] == [(77, False)] * 2


async def test_a_server_that_asks_for_max_completion_tokens_gets_it_from_then_on():
    def azure(body):
        if "max_tokens" in body:
            return rejection("Unsupported parameter. Use 'max_completion_tokens' instead.")
        return completion("Hi")

    async with service(azure) as (url, seen):
        model = OpenAIChat(ChatModelSettings(model="our-deployment", base_url=url))
        replies = [await model.complete([{"role": "user", "content": "Hi"}], []) for _ in range(2)]
        await model.aclose()
    assert [reply.text for reply in replies] == ["Hi", "Hi"]
    assert [body.get("max_completion_tokens") for body in seen] == [None, 1024, 1024]


@pytest.mark.parametrize("takes_none", [True, False])
async def test_a_bedrock_gateway_gets_tools_beside_tool_history_on_the_last_turn(takes_none):
    def bedrock(body):
        if turns_in(body) and not body.get("tools"):
            return rejection("The toolConfig field must be defined when using toolUse blocks.")
        if "tool_choice" in body and not takes_none:
            return rejection("Bedrock doesn't support tool_choice=none.")
        return completion("Shipped.") if turns_in(body) else completion(None, tool_call())

    answers, seen = await drafted(bedrock, turns=2)
    assert answers[-1].reply == "Shipped."
    assert [tool["function"]["name"] for tool in seen[-1]["tools"]] == ["get_order"]
    assert seen[-1].get("tool_choice") == ("none" if takes_none else None)


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
async def test_a_union_at_the_top_of_a_schema_is_offered_as_one_object(union):
    def branch(by, name):
        properties = {"by": {"const": by}, name: {"type": "string"}}
        return {"properties": properties, "required": ["by", name]}

    schema = {
        "type": "object",
        "$defs": {"Email": branch("email", "email")},
        union: [branch("id", "order_id"), {"$ref": "#/$defs/Email"}],
    }
    tools = {"find": desk().tools["get_order"].model_copy(update={"arguments": schema})}
    _, [body] = await drafted(lambda _: completion("Hi"), offered=tools)
    function = body["tools"][0]["function"]
    assert function["parameters"] == {
        "type": "object",
        "$defs": schema["$defs"],
        "properties": {
            "by": {"anyOf": [{"const": "id"}, {"const": "email"}]},
            "order_id": {"type": "string"},
            "email": {"type": "string"},
        },
        "required": ["by"],
    }
    assert json.dumps(schema[union]) in function["description"]


PRIVATE = "Zoë Quillfeather\nHarbourside 7731, about my divorce"
EXTRA = {"loc": ["body", "seed"], "msg": "Extra inputs are not permitted", "input": PRIVATE}


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (
            {"error": {"message": "Unsupported value: 'temperature' must be 1.", "param": None}},
            ": Unsupported value: 'temperature' must be 1.",
        ),
        (
            [{"error": {"code": 400, "message": "Function call is missing a thought_signature."}}],
            ": Function call is missing a thought_signature.",
        ),
        ({"message": {"detail": [EXTRA]}}, ": body seed Extra inputs are not permitted"),
        ({"error": "model does not support tools"}, ": model does not support tools"),
        ({"error": {"message": f"Invalid content: {PRIVATE}"}}, ": Invalid content: …"),
        ({"error": {"message": f"Invalid content: {PRIVATE!a}"}}, ": Invalid content: …'"),
        ({"error": {"message": "Bad text near Quillfea"}}, ": Bad text near …"),
        ({"error": {"message": "No route to http://10.0.0.7/v1"}}, ": No route to …"),
        ("unknown field seed", ": unknown field seed"),
        (f"<html>{PRIVATE}", "."),
    ],
)
async def test_a_400_shows_the_providers_cause_and_no_customer_text(body, shown, caplog):
    text = body if isinstance(body, str) else json.dumps(body)
    [answer], _ = await drafted(
        lambda _: web.Response(status=400, text=text), question=draft_question(PRIVATE)
    )
    assert answer.failure.message.endswith(f"The server rejected the request (HTTP 400){shown}")
    assert not any(word in caplog.text for word in ("Quill", "Harbour", "7731", "divorce"))


@pytest.mark.parametrize(("total", "output"), [(1510, 510), (1010, 10), (0, 10)])
async def test_thinking_tokens_that_show_only_in_the_total_are_costed(total, output):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": total}
    [answer], _ = await drafted(lambda _: completion("Hi", usage=usage), **PRICED)
    assert answer.usage.output_tokens == output
    assert answer.usage.cost_usd == Decimal(1000 + 10 * output) / 1_000_000
