"""The shop's HTTP interface."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Annotated

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tidegate._support.processes import LOOPBACK
from tidegate.errors import InputError
from tidegate.local.shop.notes import add_notes_route
from tidegate.local.shop.store import KeyReusedError, Store, UnknownOrderError, find_order

_STORE = web.AppKey("store", Store)
_routes = web.RouteTableDef()


class _Cancellation(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    order_id: str


class _Refund(_Cancellation):
    amount_cents: Annotated[int, Field(ge=0, lt=2**63)]


def create_app(
    store: Store, *, host: str = LOOPBACK, middlewares: Iterable[Middleware] = ()
) -> web.Application:
    """`middlewares` wrap the whole shop, and so see its refusals too."""
    app = web.Application(middlewares=[*middlewares, _refusals])
    app[_STORE] = store
    app.add_routes(_routes)
    add_notes_route(app, store, host)
    return app


@asynccontextmanager
async def serving(app: web.Application, host: str, port: int) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
        yield
    finally:
        await runner.cleanup()


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


@web.middleware
async def _refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A web page can post a form to loopback, but not JSON.
    if request.method == "POST" and request.content_type != "application/json":
        return _json({"error": "Send application/json."}, 415)
    try:
        return await handler(request)
    except UnknownOrderError as error:
        return _json({"error": str(error)}, 404)
    except KeyReusedError as error:
        return _json({"error": str(error)}, 422)
    except ValidationError as error:
        first = error.errors()[0]
        return _json(
            {"error": f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}"}, 400
        )


def _refund_reply(refund_id: int, order_id: str, amount_cents: int) -> web.Response:
    refund = {"refund_id": refund_id, "order_id": order_id, "amount_cents": amount_cents}
    return _json(refund | {"status": "refunded"})


@_routes.get("/health")
async def _health(request: web.Request) -> web.Response:
    return _json({"status": "ok"})


@_routes.get("/orders/{order_id}")
async def _get_order(request: web.Request) -> web.Response:
    order = find_order(request.match_info["order_id"])
    return _json({**order, **request.app[_STORE].refunded(order["order_id"])})


@_routes.post("/refunds")
async def _refund(request: web.Request) -> web.Response:
    refund = _Refund.model_validate_json(await request.read())
    key = request.headers.get("Idempotency-Key") or None
    store = request.app[_STORE]
    refund_id = store.record("refund", refund.order_id, key, amount_cents=refund.amount_cents)
    return _refund_reply(refund_id, refund.order_id, refund.amount_cents)


@_routes.get("/refunds/{key}")
async def _find_refund(request: web.Request) -> web.Response:
    if row := request.app[_STORE].find("refund", request.match_info["key"]):
        return _refund_reply(row["id"], row["order_id"], row["amount_cents"])
    return _json({"error": "No refund has this key."}, 404)


@_routes.post("/shipments/cancel")
async def _cancel_shipment(request: web.Request) -> web.Response:
    order_id = _Cancellation.model_validate_json(await request.read()).order_id
    key = request.headers.get("Idempotency-Key") or None
    cancellation_id = request.app[_STORE].record("cancel_shipment", order_id, key)
    return _json({"cancellation_id": cancellation_id, "order_id": order_id, "status": "cancelled"})


@_routes.get("/ledger")
async def _ledger(request: web.Request) -> web.Response:
    return _json(request.app[_STORE].ledger())
