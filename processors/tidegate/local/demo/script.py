"""The demo's requests, and what the topics and the shop's ledger must show for each."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
from aiokafka import AIOKafkaProducer

from tidegate.client import AsyncClient
from tidegate.events import Result
from tidegate.kafka.connection import Connection
from tidegate.kafka.topics import Topics
from tidegate.settings import Settings

OWNER = {"id": "cust-17", "roles": ["customer"], "attributes": {"orders": ["1842"]}}
STRANGER = {"id": "cust-99", "roles": ["customer"], "attributes": {"orders": ["2001"]}}
AGENT = {"id": "agent-4", "roles": ["support"]}
SUPERVISOR = {"id": "sup-1", "roles": ["supervisor"]}

_PATIENCE = 120


class Scene(NamedTuple):
    """`says` is the reply, or else the reason. `unmet` lists what did not go as it must."""

    who: str | None
    sent: str
    status: str
    route: str | None
    verdict: str | None
    decision_calls: int
    chat_calls: int
    seconds: float
    says: str | None
    unmet: list[str]


def _refund(amount_cents: int, order_id: str = "1842") -> dict[str, Any]:
    arguments = {"order_id": order_id, "amount_cents": amount_cents}
    return {"tool": "refund_order", "arguments": arguments}


class Script:
    def __init__(self, settings: Settings, client: AsyncClient, shop_url: str) -> None:
        self._settings = settings
        self._client = client
        self._shop_url = shop_url
        self._started = time.monotonic()

    async def play(self) -> AsyncIterator[Scene]:
        for act in (self._text, self._refunds, self._facts, self._bad_input):
            async for scene in act():
                yield scene
                self._started = time.monotonic()

    async def _text(self) -> AsyncIterator[Scene]:
        where = "Where is order 1842?"
        order = await self._from_shop("/orders/1842")
        result = await self._ask("lookup", OWNER, text=where)
        yield self._scene(
            where,
            result,
            ("completed", "lookup"),
            no_chat_call=result.usage.chat_calls == 0,
            the_shops_status=order["status"] in (result.reply or ""),
        )

        result = await self._ask("lookup", STRANGER, text=where)
        seen = result.model_dump_json()
        hidden = order["status"] not in seen and order["item"] not in seen
        yield self._scene(where, result, ("denied", "lookup"), nothing_revealed=hidden)

        text = "Write the apology for order 1842"
        result = await self._ask("apology", AGENT, text=text)
        written = bool(result.reply) and result.usage.chat_calls > 0
        yield self._scene(text, result, ("completed", "draft"), a_chat_models_reply=written)

        result = await self._ask("vague", OWNER, text="Refund it")
        yield self._scene("Refund it", result, ("pending_review", "review"))

    async def _refunds(self) -> AsyncIterator[Scene]:
        async def refund(
            name: str, who: Any, cents: int, expected: tuple[str, str], paid: list[int]
        ) -> tuple[Result, Scene]:
            result = await self._ask(name, who, operation=_refund(cents))
            ledger = await self._paid() == paid
            return result, self._scene(f"refund {cents:,} cents", result, expected, ledger=ledger)

        yield (await refund("own", OWNER, 2500, ("refused", "refuse"), []))[1]
        yield (await refund("small", AGENT, 2500, ("completed", "operation"), [2500]))[1]
        held, scene = await refund(
            "large", AGENT, 25_000, ("pending_approval", "operation"), [2500]
        )
        yield scene

        for who, accepted in ((AGENT, False), (SUPERVISOR, True)):
            answer = await self._client.command(
                {"type": "approve", "approval_id": held.approval_id or "none", "principal": who}
            )
            status = "accepted" if answer.accepted else "not accepted"
            unmet = [] if answer.accepted == accepted else ["the opposite answer"]
            yield self._plain(answer.principal_id, "approve it", status, answer.reason, unmet)

        done = await self._client.status("large", "agent-4", wait=_PATIENCE) or held
        once = await self._paid() == [2500, 25_000]
        yield self._scene("(the approved refund)", done, ("completed", "operation"), paid_once=once)

        heard: list[Result] = []
        again = {"request_id": "large", "principal": AGENT, "operation": _refund(25_000)}
        await self._client.request(again, until_pending=True, on_result=heard.append)
        once = await self._paid() == [2500, 25_000]
        yield self._scene("the same envelope again", heard[0], ("duplicate", None), paid_once=once)

    async def _facts(self) -> AsyncIterator[Scene]:
        paid = await self._paid()
        result = await self._ask("too-much", AGENT, operation=_refund(9000, "1843"))
        sent, unpaid = "refund 9,000 of 4,500 paid", await self._paid() == paid
        yield self._scene(sent, result, ("denied", "operation"), nothing_paid=unpaid)

        held = await self._ask("changed", AGENT, operation=_refund(12_000, "1844"))
        yield self._scene("refund 12,000 of 12,900 paid", held, ("pending_approval", "operation"))
        at_the_counter = _refund(5000, "1844")["arguments"]
        url = f"{self._shop_url}/refunds"
        async with aiohttp.request("POST", url, json=at_the_counter, raise_for_status=True):
            pass
        answer = await self._client.command(
            {"type": "approve", "approval_id": held.approval_id or "none", "principal": SUPERVISOR}
        )
        status = "accepted" if answer.accepted else "not accepted"
        stopped = not answer.accepted and await self._paid() == [*paid, 5000]
        sent = "approve it, after the shop itself refunded 5,000"
        yield self._plain(
            answer.principal_id, sent, status, answer.reason, [] if stopped else ["a refusal"]
        )

    async def _bad_input(self) -> AsyncIterator[Scene]:
        refused = ("refused", "refuse")
        yield self._scene("a blank request", await self._ask("blank", OWNER, text=" "), refused)
        yield self._scene("no principal", await self._ask("nobody", None, text="Hello"), refused)

        # Under the next request's key, so that the two share a partition.
        junk, topic = b"not an envelope", Topics(self._settings).name("requests")
        async with AIOKafkaProducer(**Connection(self._settings).aiokafka()) as producer:
            await producer.send_and_wait(topic, junk, key=b"next")
        async with (
            asyncio.timeout(_PATIENCE),
            self._client.follow("dead-letters", from_start=True) as letters,
        ):
            letter = (await anext(letters)).event
        unmet = [] if letter and letter.value == junk else ["the original bytes"]
        yield self._plain(None, junk.decode(), "dead letter", letter and letter.reason, unmet)

        text = "Has order 1842 shipped yet?"
        yield self._scene(text, await self._ask("next", OWNER, text=text), ("completed", "lookup"))

    async def _ask(self, request_id: str, principal: Any, **content: Any) -> Result:
        envelope = {"request_id": request_id, "principal": principal, **content}
        return await self._client.request(envelope, until_pending=True, timeout=_PATIENCE)

    async def _from_shop(self, path: str) -> Any:
        async with aiohttp.request("GET", self._shop_url + path, raise_for_status=True) as reply:
            return await reply.json()

    async def _paid(self) -> list[int]:
        """An amount for each time that the shop was sent a refund, even one that it ignored."""
        refunds = [row for row in await self._from_shop("/ledger") if row["kind"] == "refund"]
        return [row["amount_cents"] for row in refunds for _ in range(row["received"])]

    def _scene(
        self, sent: str, result: Result, expected: tuple[str, str | None], **checks: bool
    ) -> Scene:
        unmet = [name.replace("_", " ") for name, held in checks.items() if not held]
        if (result.status, result.route) != expected:
            unmet.insert(0, f"status {expected[0]} on route {expected[1]}")
        if result.route in ("refuse", "operation") and result.usage.decision_calls:
            unmet.append("no model call")
        scene = self._plain(result.principal_id, sent, result.status, result.reason, unmet)
        return scene._replace(
            route=result.route,
            verdict=result.calls[-1].verdict if result.calls else None,
            decision_calls=result.usage.decision_calls,
            chat_calls=result.usage.chat_calls,
            says=result.reply or scene.says,
        )

    def _plain(
        self, who: str | None, sent: str, status: str, reason: Any, unmet: list[str]
    ) -> Scene:
        seconds = round(time.monotonic() - self._started, 3)
        return Scene(who, sent, status, None, None, 0, 0, seconds, reason and reason.message, unmet)
