"""The same job as a DBOS workflow. It runs in the peer's own environment, without Tidegate.

The request id is the workflow's id, which dedups it. DBOS writes to PostgreSQL for each step, so
one step both authorizes and posts, and the example's rules are plain conditions. It is spared the
running limit, the audit chain and any queue: callers' threads run the workflow directly.
"""

import gc
import http.client
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from multiprocessing.connection import Listener
from typing import Any

from dbos import DBOS, SetWorkflowID

_connections = threading.local()
_shop = ""


def _call_shop(method: str, path: str, *request: Any) -> Any:
    if not hasattr(_connections, "shop"):
        _connections.shop = http.client.HTTPConnection(_shop)
    _connections.shop.request(method, path, *request)
    return json.loads(_connections.shop.getresponse().read())


@DBOS.step()
def read_left_to_refund(order_id: str) -> int:
    order = _call_shop("GET", f"/orders/{order_id}")
    return order["total_cents"] - order.get("refunded_cents", 0)


@DBOS.step()
def authorize_and_post(roles: list[str], arguments: dict[str, Any], left: int | None) -> str:
    amount = arguments["amount_cents"]
    if {"support", "supervisor"}.isdisjoint(roles) or amount > 100_000:
        return "denied"
    if left is not None and amount > left:
        return "denied"
    if amount > 10_000:
        return "held"
    headers = {"Idempotency-Key": DBOS.workflow_id, "Content-Type": "application/json"}
    return _call_shop("POST", "/refunds", json.dumps(arguments).encode(), headers)["status"]


@DBOS.workflow()
def refund(envelope: dict[str, Any], *, facts: bool) -> str:
    arguments = envelope["operation"]["arguments"]
    left = read_left_to_refund(arguments["order_id"]) if facts else None
    return authorize_and_post(envelope["principal"]["roles"], arguments, left)


def _run(schedule: list[tuple[float | None, bytes]], threads: int, facts: bool) -> list[float]:
    """Each envelope starts when it is due, or with None when a thread is free. Gives latencies."""

    def call(item: tuple[float | None, bytes]) -> float:
        due = item[0] or time.monotonic()
        if (wait := due - time.monotonic()) > 0:
            time.sleep(wait)
        envelope = json.loads(item[1])
        with SetWorkflowID(f"{envelope['principal']['id']}/{envelope['request_id']}"):
            if (status := refund(envelope, facts=facts)) != "refunded":
                raise RuntimeError(f"A workflow ended as {status}.")
        return time.monotonic() - due

    return list(_pool(threads).map(call, schedule))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Its threads keep their connections to the shop between runs, as the dispatcher does."""
    return ThreadPoolExecutor(threads)


def _serve(database_url: str, shop: str, executor: str, socket: str) -> None:
    global _shop
    _shop = shop
    config = {"name": "refunds", "system_database_url": database_url, "executor_id": executor}
    DBOS(config=config | {"log_level": "ERROR", "db_engine_kwargs": {"pool_pre_ping": False}})
    DBOS.launch()
    # As Tidegate's stages do.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    with Listener(socket) as listener:
        print("ready", flush=True)
        with listener.accept() as benchmark:
            while True:
                benchmark.send(_run(*benchmark.recv()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
