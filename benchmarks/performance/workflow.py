"""The same job as a DBOS workflow, in one of the peer's processes.

The request id is the workflow's id, which dedups it. One step authorizes, with Tidegate's own
policy, and the next posts with a key. DBOS records what each step and the workflow return. It is
spared the running limit, the audit chain and any queue: callers' threads run the workflow directly.
"""

import gc
import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import orjson
from dbos import DBOS, SetWorkflowID

from benchmarks.performance.figures import WrongResultError
from tests.support.world import PLAIN_DESK
from tidegate.events import keys
from tidegate.events.base import Identity
from tidegate.settings import load_policy, load_settings

_policy = load_policy(load_settings(PLAIN_DESK))
_connections = threading.local()
_shop = ""


@DBOS.step()
def authorize(envelope: dict[str, Any]) -> dict[str, Any]:
    who, call = Identity(**envelope["principal"]), envelope["operation"]
    key = keys.request_key(who.tenant, who.id, envelope["request_id"])
    facts = _policy.input_of(key, requester=who, origin="client", **call)
    judgement = _policy.judge(facts, datetime.now(UTC))
    return {"key": key, "ruling": judgement.ruling, "rules": judgement.rules, "by": _policy.hash}


@DBOS.step()
def post(arguments: dict[str, Any], key: str) -> Any:
    if not hasattr(_connections, "shop"):
        _connections.shop = http.client.HTTPConnection(_shop)
    headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
    _connections.shop.request("POST", "/refunds", orjson.dumps(arguments), headers)
    return orjson.loads(_connections.shop.getresponse().read())


@DBOS.workflow()
def refund(envelope: dict[str, Any]) -> str:
    verdict = authorize(envelope)
    if verdict["ruling"] != "ALLOW":
        return "denied"
    return post(envelope["operation"]["arguments"], verdict["key"])["status"]


def launch(database_url: str, shop_url: str, executor: str) -> None:
    global _shop
    _shop = urlsplit(shop_url).netloc
    config = {"name": "refunds", "system_database_url": database_url, "executor_id": executor}
    DBOS(config=config | {"log_level": "ERROR", "db_engine_kwargs": {"pool_pre_ping": False}})
    DBOS.launch()
    # As Tidegate's stages do.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def run(schedule: list[tuple[float | None, bytes]], threads: int) -> list[float]:
    """Each envelope starts when it is due, or with None when a thread is free. Gives latencies."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: _call(*item), schedule))


def _call(due: float | None, value: bytes) -> float:
    due = due or time.monotonic()
    if (wait := due - time.monotonic()) > 0:
        time.sleep(wait)
    envelope = orjson.loads(value)
    with SetWorkflowID(f"{envelope['principal']['id']}/{envelope['request_id']}"):
        if (status := refund(envelope)) != "refunded":
            raise WrongResultError(f"A workflow ended as {status}.")
    return time.monotonic() - due
