"""Rows about the model stages: lookups by the real local model, and slow drafts."""

import asyncio
import time
from collections.abc import Iterator

import uvloop

from benchmarks.performance.deployment import Deployment
from benchmarks.performance.figures import Figure, WrongResultError, ratios
from benchmarks.performance.rig import Rig
from benchmarks.performance.services import CHAT_SECONDS, REPLY
from benchmarks.performance.work import lookup_text
from tidegate.decisions import Request
from tidegate.decisions.building import build_provider
from tidegate.kafka.catalogue import AUTHORITY_STAGES
from tidegate.models import routing_question
from tidegate.models.guards import Checks
from tidegate.settings import Settings
from tidegate.settings.decision import ROUTE, URGENCY

_DRAFTS_IN_FLIGHT = 200


def lookups(rig: Rig) -> Iterator[Figure]:
    def through(tidegate: Deployment, count: int) -> float:
        requests = rig.work.texts(count)
        rate = tidegate.traffic.burst(requests)
        routes = {result.route for result in tidegate.check_results(requests)}
        reads = rig.check_refunds([])["reads"]
        if (routes, reads) != ({"lookup"}, count):
            raise WrongResultError(f"{count} lookups took the routes {routes}, and {reads} reads.")
        return rate

    alone, whole = [], []
    with Deployment(rig) as tidegate:
        tidegate.start(*AUTHORITY_STAGES, "decision")
        through(tidegate, rig.size(100))
        for _ in range(rig.rounds):
            texts = list(map(lookup_text, rig.work.numbers(rig.size(1500))))
            alone.append(uvloop.run(_model_alone(tidegate.settings, texts)))
            whole.append(through(tidegate, rig.size(2500)))
    yield Figure("The local model alone, three questions of each text", "/s", alone)
    yield Figure("Lookups from text", "/s", whole)
    yield Figure("Of the model's rate", "%", [100 * r for r in ratios(whole, alone)], at_least=60)


async def _model_alone(settings: Settings, texts: list[str]) -> float:
    """The desk's provider and questions, with as many texts at once as the stage gives it."""
    decision = settings.decision
    questions = {ROUTE: routing_question(settings.routing), URGENCY: decision.urgency.question}
    questions |= Checks(decision.guards).questions
    provider = build_provider(decision.providers[0], settings.base_dir)
    slots = asyncio.Semaphore(provider.capabilities.concurrency)

    async def ask(text: str) -> None:
        async with slots:
            await provider.answer(Request(text, questions))

    try:
        await ask(texts[0])
        began = time.monotonic()
        await asyncio.gather(*map(ask, texts))
        return len(texts) / (time.monotonic() - began)
    finally:
        await provider.aclose()


def drafts(rig: Rig) -> Iterator[Figure]:
    def through(tidegate: Deployment, count: int) -> float:
        requests = rig.work.texts(count)
        rate = tidegate.traffic.burst(requests)
        replies = {result.reply for result in tidegate.check_results(requests)}
        counts = rig.check_refunds([])
        if (replies, counts["chats"]) != ({REPLY}, count):
            raise WrongResultError(f"{count} drafts took {counts['chats']} calls, for {replies}.")
        if counts["chats_at_once"] > _DRAFTS_IN_FLIGHT:
            raise WrongResultError(f"{counts['chats_at_once']} drafts were in flight.")
        return rate

    always_draft = {"kind": "scripted", "answers": {"route": {"draft": 1.0}}}
    decision = {"providers": [always_draft], "guards": None, "urgency": None}
    draft = {"model": "slow", "base_url": f"{rig.url}/v1", "concurrency": _DRAFTS_IN_FLIGHT}
    draft |= dict.fromkeys(["tools", "grounding", "screening"])
    with Deployment(rig, decision=decision, draft=draft) as tidegate:
        tidegate.start(*AUTHORITY_STAGES, "decision", "draft")
        through(tidegate, rig.size(_DRAFTS_IN_FLIGHT))
        rates = [through(tidegate, rig.size(3000)) for _ in range(rig.rounds)]
    ideal = _DRAFTS_IN_FLIGHT / CHAT_SECONDS
    yield Figure(f"Drafts, {_DRAFTS_IN_FLIGHT} in flight, {CHAT_SECONDS} s each", "/s", rates)
    yield Figure("Of the ideal rate", "%", [100 * rate / ideal for rate in rates], at_least=80)
