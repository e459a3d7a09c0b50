"""Rows about `tidegate serve`: what it adds to a request, and how it bears callers and history."""

import asyncio
import resource
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from statistics import median
from typing import Any

import aiohttp
import orjson
import psutil
from confluent_kafka import Producer

from benchmarks.performance.deployment import Deployment, peak_megabytes
from benchmarks.performance.figures import Figure, WrongResultError
from benchmarks.performance.rig import Rig
from benchmarks.performance.traffic import PAUSE
from benchmarks.performance.work import Request
from tests.support.door import serving
from tests.support.services import Issuer
from tidegate.client import AsyncClient
from tidegate.events import Call, Result
from tidegate.events.codec import Codec

_PEOPLE = 1000
_SUPERVISOR = ("sup-1", ["supervisor"])


def door(rig: Rig) -> Iterator[Figure]:
    """Both ways send the same token, so intake does the same work for each."""
    # This process holds the callers' end of every connection.
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(4096, most)), most))
    with Issuer() as issuer, Deployment(rig, identity=issuer.settings()) as tidegate:
        tidegate.start()
        with serving(tidegate) as server:
            p50 = asyncio.run(_latencies(rig, tidegate, issuer, server.url))
        memory, callers = [], rig.size(1000)
        for _ in range(rig.rounds):
            with serving(tidegate) as server:
                asyncio.run(_crowd(rig, tidegate, issuer, server.url, callers))
                memory.append(peak_megabytes(psutil.Process(server.pid)))
    for way, samples in p50.items():
        yield Figure(f"One refund at a time, p50, {way}", "ms", samples)
    added = [http - client for client, http in zip(*p50.values(), strict=True)]
    yield Figure("What the door adds", "ms", added, at_most=10)
    yield Figure(f"The door's peak memory, {callers:,} callers waiting", "MB", memory, at_most=300)


def status(rig: Rig) -> Iterator[Figure]:
    for count in (rig.size(1000), rig.size(1_000_000)):
        with Issuer() as issuer, Deployment(rig, identity=issuer.settings()) as tidegate:
            _write_results(tidegate, count)
            began = time.monotonic()
            with serving(tidegate, "--no-console") as server:
                ready_at, p50 = asyncio.run(_ask(rig, issuer, server.url, count))
                memory = peak_megabytes(psutil.Process(server.pid))
        yield Figure(f"{count:,} results: a status, p50", "ms", p50)
        yield Figure(f"{count:,} results: from start until all are read", "s", [ready_at - began])
        yield Figure(f"{count:,} results: the door's peak memory", "MB", [memory], at_most=300)


@asynccontextmanager
async def _session(url: str) -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http:
        yield http


def _envelope(request: Request) -> dict[str, Any]:
    """The token says who asks."""
    return orjson.loads(request.envelope) | {"principal": None}


async def _call(http: aiohttp.ClientSession, path: str, token: str, body: object = None) -> Any:
    headers = {"Authorization": f"Bearer {token}"}
    async with http.request("POST" if body else "GET", path, json=body, headers=headers) as reply:
        if reply.status != 200:
            raise WrongResultError(f"{path} was answered {reply.status}: {await reply.text()}")
        return await reply.json()


async def _latencies(
    rig: Rig, tidegate: Deployment, issuer: Issuer, url: str
) -> dict[str, list[float]]:
    token, p50 = issuer.token("agent-0", ["support"], exp=time.time() + 3600), defaultdict(list)
    async with AsyncClient(tidegate.settings, token=token) as client, _session(url) as http:

        async def by_client(envelope: dict[str, Any]) -> str:
            return (await client.request(envelope)).status

        async def by_http(envelope: dict[str, Any]) -> str:
            return (await _call(http, "/v1/requests?wait=60", token, envelope))["status"]

        ways = {"Python client": by_client, "HTTP": by_http}
        for round_number in range(rig.rounds + 1):
            requests, times = rig.work.refunds(2 * rig.size(200)), defaultdict(list)
            # They take turns, so that a slow spell of the machine falls on both.
            for request, (way, send) in zip(
                requests, [*ways.items()] * len(requests), strict=False
            ):
                await asyncio.sleep(PAUSE)
                began = time.monotonic()
                if (ending := await send(_envelope(request))) != "completed":
                    raise WrongResultError(f"A refund ended {ending}.")
                times[way].append(time.monotonic() - began)
            rig.check_refunds(requests)
            if round_number:  # The first warms both up.
                for way in ways:
                    p50[way].append(median(times[way]) * 1000)
    return p50


async def _crowd(rig: Rig, tidegate: Deployment, issuer: Issuer, url: str, count: int) -> None:
    """The tool is paused until Kafka has every request, so all the callers wait at once."""
    requests, boss = rig.work.refunds(count), issuer.token(*_SUPERVISOR)
    tokens = [issuer.token(f"agent-{number}", ["support"]) for number in range(count)]
    goal = len(tidegate.settled("requests")) + count
    async with _session(url) as http:

        async def switch(command: str) -> None:
            body = {"type": command, "tool": "refund_order"}
            if not (await _call(http, "/v1/commands?wait=60", boss, body))["accepted"]:
                raise WrongResultError(f"The {command} was refused.")

        await switch("pause")
        calls = [
            asyncio.create_task(_call(http, "/v1/requests?wait=240", token, _envelope(request)))
            for request, token in zip(requests, tokens, strict=True)
        ]
        while len(await asyncio.to_thread(tidegate.settled, "requests")) < goal:
            for call in filter(asyncio.Task.done, calls):
                raise WrongResultError(f"A caller did not wait: {call.result()['status']}.")
        await switch("resume")
        endings = Counter(result["status"] for result in await asyncio.gather(*calls))
    if endings != {"completed": count}:
        raise WrongResultError(f"The results should all be completed, and are {dict(endings)}.")
    rig.check_refunds(requests)


def _write_results(tidegate: Deployment, count: int) -> None:
    producer = Producer({"bootstrap.servers": tidegate.settings.bootstrap_servers, "linger.ms": 20})
    call = Call(tool="refund_order", arguments={"order_id": "1842"}, dedup_key="0" * 64)
    usual = Result(
        request_id="", status="completed", final=True, calls=[call], at=datetime.now(UTC)
    )
    codec, topic = Codec(), tidegate.topics.name("results")
    for number in range(count):
        whose = {"request_id": f"r-{number}", "principal_id": f"agent-{number % _PEOPLE}"}
        value, _ = codec.encode(usual.model_copy(update=whose), "results")
        producer.produce(topic, value, whose["request_id"])
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


async def _ask(rig: Rig, issuer: Issuer, url: str, count: int) -> tuple[float, list[float]]:
    """When the door had read everything, and each round's p50 for results of every age."""
    async with _session(url) as http:
        while True:
            async with http.get("/readyz") as reply:
                if reply.ok:
                    break
            await asyncio.sleep(0.2)
        ready_at, p50 = time.monotonic(), []
        for round_number in range(rig.rounds):
            times = []
            for number in range(round_number % count, count, max(1, count // 200)):
                token = issuer.token(f"agent-{number % _PEOPLE}")
                began = time.monotonic()
                await _call(http, f"/v1/requests/r-{number}", token)
                times.append(time.monotonic() - began)
            p50.append(median(times) * 1000)
    return ready_at, p50
