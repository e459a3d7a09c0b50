"""What the systems call, in one process: a shop, a slow chat model and an OTLP sink.

The shop keeps its ledger in memory, so that it takes little of the cores that the systems share.
Like the example shop, it acts once for each idempotency key.
"""

import asyncio
import sys
from collections import Counter
from typing import Any

import orjson
import uvloop
from aiohttp import web

from tidegate._support.processes import LOOPBACK
from tidegate.local.shop.store import find_order

CHAT_SECONDS = 1
REPLY = "Thank you for writing to us. We are glad that you like it."
_COMPLETION = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "model": "slow",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": REPLY}}
    ],
    "usage": {"prompt_tokens": 60, "completion_tokens": 15, "total_tokens": 75},
}


class Services:
    def __init__(self) -> None:
        self._refunds: dict[str, dict[str, Any]] = {}
        self._counts: Counter[str] = Counter()
        self._chats = 0

    async def handle(self, request: web.BaseRequest) -> web.Response:
        answer = await self._answer(request)
        status = 404 if answer is None else 200
        return web.Response(
            body=orjson.dumps(answer), status=status, content_type="application/json"
        )

    async def _answer(self, request: web.BaseRequest) -> Any:
        body = await request.read()
        match request.path.split("/")[1:]:
            case ["refunds"]:
                self._counts["posts"] += 1
                news = {"refund_id": len(self._refunds) + 1, "status": "refunded"}
                key = request.headers["Idempotency-Key"]
                return self._refunds.setdefault(key, orjson.loads(body) | news)
            case ["refunds", key]:
                return self._refunds.get(key)
            case ["orders", order_id]:
                self._counts["reads"] += 1
                return find_order(order_id)
            case ["v1", "chat", "completions"]:
                return await self._chat()
            case ["v1", signal]:
                self._counts[signal] += 1
                return {}
            case ["ledger"]:
                return self._hand_over()
        return None

    async def _chat(self) -> Any:
        self._chats += 1
        self._counts["chats"] += 1
        self._counts["chats_at_once"] = max(self._counts["chats_at_once"], self._chats)
        try:
            await asyncio.sleep(CHAT_SECONDS)
        finally:
            self._chats -= 1
        return _COMPLETION

    def _hand_over(self) -> Any:
        """All that has happened since the last time."""
        refunds = [(each["order_id"], each["amount_cents"]) for each in self._refunds.values()]
        counts, self._counts, self._refunds = self._counts, Counter(), {}
        return {"refunds": refunds, "counts": counts}


async def _serve(port: int) -> None:
    server = web.Server(Services().handle, access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, LOOPBACK, port, backlog=2048)
    print("ready", flush=True)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
