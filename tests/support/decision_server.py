"""A loopback stand-in for the hosted decision APIs, which tests reach through the real SDKs.

It rejects requests that the real servers are documented to reject. Left alone, it gives 0.8 to
the last outcome of each question (so "no" to a yes/no), rounded to two decimals as they do.
"""

import asyncio
import json
import math
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

SERVED_MODEL = "served-1.2.3"


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    files: list


def spread(outcomes):
    rest = round(0.2 / (len(outcomes) - 1), 2)
    return dict.fromkeys(outcomes[:-1], rest) | {outcomes[-1]: 0.8}


def mean(probabilities):
    return sum(int(level) * p for level, p in probabilities.items())


def system_one(body):
    assert set(body) <= {"model", "state", "questions", "assets"}
    answers = {}
    for name, question in body["questions"].items():
        assert set(question) <= {"type", "instructions", "criteria"} and question["instructions"]
        criteria = question.get("criteria", {})
        if question["type"] == "noul":
            assert set(criteria) <= {"true", "false"} and all(criteria.values())
            answer = {"noul": 0.2}
        elif question["type"] == "choice":
            assert all(isinstance(text, str) for text in criteria.values())
            options = list(criteria)
            answer = {"choice": options[-1], "probabilities": spread(options), "confidence": 0.7}
        else:
            assert question["type"] == "score" and isinstance(criteria, list)
            legend = {str(level): text for level, text in enumerate(criteria)}
            levels = spread(list(legend))
            answer = {
                "score": mean(levels),
                "probabilities": levels,
                "legend": legend,
                "confidence": 0.6,
            }
        answers[name] = {"type": question["type"], **answer}
    usage = {"input_tokens": 120, "output_tokens": 7}
    return {"model": SERVED_MODEL, "answers": answers, "usage": usage}


def decisions(body):
    assert set(body) == {"model", "input", "questions"} and isinstance(body["input"], str | list)
    answers = []
    for question in body["questions"]:
        assert question["instructions"] and "criteria" not in question
        if question["type"] == "predicate":
            answer = {"probability": 0.2}
        elif question["type"] == "choice":
            values = [choice["value"] for choice in question["choices"]]
            listed = [{"value": v, "probability": p} for v, p in spread(values).items()]
            answer = {"choice": values[-1], "probabilities": listed, "confidence": 0.7}
        else:
            assert question["type"] == "score"
            labels = [level["label"] for level in question["levels"]]
            levels = spread(list(range(len(labels))))
            listed = [{"value": v, "label": labels[v], "probability": p} for v, p in levels.items()]
            answer = {"score": mean(levels), "probabilities": listed, "confidence": 0.6}
        answers.append({"type": question["type"], "name": question["name"], **answer})
    usage = {
        "input_tokens": 120,
        "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 0},
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 127,
    }
    return {"model": SERVED_MODEL, "answers": answers, "usage": usage}


def completion(content, alternatives=None, finish_reason="stop", **message):
    """A chat completion. `alternatives` maps candidates for its one token to probabilities."""
    logprobs = None
    if alternatives:
        top = [{"token": token, "logprob": math.log(p)} for token, p in alternatives.items()]
        token = {"token": content, "logprob": math.log(alternatives[content]), "top_logprobs": top}
        logprobs = {"content": [token]}
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "logprobs": logprobs,
        "finish_reason": finish_reason,
    }
    usage = {"prompt_tokens": 120, "completion_tokens": 7, "total_tokens": 127}
    return {"model": SERVED_MODEL, "choices": [choice], "usage": usage}


def chat(body):
    assert ("max_tokens" in body) != ("max_completion_tokens" in body)
    if body.get("logprobs"):
        assert 0 < body["top_logprobs"] <= 20
        prompt = body["messages"][-1]["content"]
        prompt = prompt if isinstance(prompt, str) else prompt[-1]["text"]
        labels = re.findall(r"^([A-Z])\. ", prompt, re.MULTILINE)
        return completion(labels[-1], spread(labels), "length")
    schema = body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == list(schema["properties"]) and not schema["additionalProperties"]
    return completion(json.dumps({k: v["enum"][-1] for k, v in schema["properties"].items()}))


ROUTES = {"/v1/systemone": system_one, "/v1/decisions": decisions, "/v1/chat/completions": chat}


class DecisionServer:
    def __init__(self):
        self.url = None
        self.seen = []
        # For the next calls in turn, then for all: a reply, or an async function of the request.
        self.next = []
        self.always = None
        # Changes a good reply in place before it is sent.
        self.edit = None

    def settings(self, kind, **more):
        base_url = self.url if kind == "systemone" else f"{self.url}/v1"
        return {"kind": kind, "base_url": base_url, "model": "asked-1", "retries": 0, **more}

    async def handle(self, request):
        files = []
        if request.content_type == "multipart/form-data":
            parts = [bytes(await part.read()) async for part in await request.multipart()]
            body, files = json.loads(parts[0]), parts[1:]
        else:
            body = await request.json()
        self.seen.append(Seen(request.path, request.headers, body, files))
        reply = self.next.pop(0) if self.next else self.always
        if callable(reply):
            return await reply(request)
        if reply is None:
            try:
                reply = ROUTES[request.path](body)
            except (AssertionError, KeyError, TypeError) as error:
                return web.json_response({"detail": repr(error)}, status=422)
            if self.edit:
                self.edit(reply)
        return web.json_response(reply)


def respond(code, text="", **headers):
    async def handler(request):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.Response(status=code, text=text, headers=named, content_type="application/json")

    return handler


async def drip(request):
    """Never ends, yet never leaves a read waiting long enough to time out."""
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.02)


async def hang_up(request):
    request.transport.abort()
    return web.Response()


@asynccontextmanager
async def decision_server():
    server = DecisionServer()
    app = web.Application(client_max_size=8 * 1024 * 1024)
    app.router.add_post("/{path:.*}", server.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        await runner.cleanup()
