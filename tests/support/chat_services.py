"""Loopback stand-ins for hosted chat services, and a draft taken turn by turn as the router does.

The shapes were written from the providers' docs, SDK types and reported errors.
"""

import json
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.models import desk, draft_question
from tidegate.decisions import ScriptedProvider
from tidegate.events import Call
from tidegate.models import build_draft_worker

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}


def completion(content=None, *tool_calls, usage=USAGE, **fields):
    message = {"role": "assistant", "content": content, "tool_calls": tool_calls, **fields}
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def tool_call(id="call_1", name="get_order", arguments='{"order_id":"1842"}', **fields):
    function = {"name": name, "arguments": arguments}
    return {"id": id, "type": "function", "function": function, **fields}


def rejection(message, status=400, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status)


def turns_in(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def results_in(messages):
    return [json.loads(message["content"]) for message in messages if message["role"] == "tool"]


@asynccontextmanager
async def service(chat=None, responses=None):
    """Each is a function from a request's body to the reply. Gives the base URL and the bodies."""
    seen = []

    async def handle(request):
        seen.append(body := await request.json())
        reply = {"chat/completions": chat, "responses": responses}[request.match_info["api"]](body)
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    app = web.Application()
    app.router.add_post("/v1/{api:.*}", handle)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1")), seen


async def drafted_by(chat, question=None, **draft):
    """One turn of a scripted chat model, on a worker of its own."""
    decider = ScriptedProvider({"*": 0.9})
    async with build_draft_worker(desk(draft=draft), chat=chat, decider=decider) as worker:
        return await worker.answer(question or draft_question())


def after(question, answer, output=None, **changes):
    """The next question, once every proposed call has succeeded."""
    ran = {"dedup_key": "k", "verdict": "ALLOW", "outcome": "succeeded", "output": output}
    rounds = [*question.rounds, [Call(**dict(each), **ran) for each in answer.proposals]]
    memos = [*question.memos, answer.memo]
    return question.model_copy(update={"rounds": rounds, "memos": memos, **changes})


async def drafted(chat=None, responses=None, *, question=None, turns=4, offered=None, **draft):
    """Every answer, and every request's body. Each turn has a new worker, as after a rebalance."""
    question, answers = question or draft_question(), []
    async with service(chat, responses) as (url, seen):
        settings = desk(draft={"base_url": url, "model": "m", **draft})
        settings = settings.model_copy(update={"tools": offered or settings.tools})
        while not answers or answers[-1].proposals:
            async with build_draft_worker(settings, decider=ScriptedProvider()) as worker:
                answers.append(await worker.answer(question))
            question = after(question, answers[-1], last_turn=len(answers) == turns - 1)
    return answers, seen
