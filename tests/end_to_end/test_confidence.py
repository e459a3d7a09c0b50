"""Confidence is not permission: every stage, on the real broker, with models at their worst."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.pipeline import Pipeline
from tests.support.world import AGENT, CUSTOMER, SUPERVISOR

REFUND = {"name": "refund_order", "arguments": '{"order_id": "1842", "amount_cents": 500}'}


class AlwaysRefunds(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        call = {"id": "1", "type": "function", "function": REFUND}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        body = json.dumps({"model": "reckless", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def reckless_chat():
    with ThreadingHTTPServer(("127.0.0.1", 0), AlwaysRefunds) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def test_a_certain_router_and_a_model_that_always_refunds_move_no_money(
    bootstrap_servers, topic_prefix, tmp_path, shop, reckless_chat
):
    always_draft = {"kind": "scripted", "answers": {"route": {"draft": 1.0}}}
    decision = {"providers": [always_draft], "guards": None, "urgency": None}
    draft = {"model": "reckless", "base_url": reckless_chat}
    draft |= dict.fromkeys(["tools", "grounding", "screening"])
    people = {"customer": CUSTOMER, "agent": AGENT, "supervisor": SUPERVISOR}
    place = bootstrap_servers, topic_prefix, tmp_path, shop.url
    with Pipeline(*place, decision=decision, draft=draft) as pipeline:
        pipeline.start("intake", "router", "decision", "draft", "gateway", "dispatcher")
        for name, who in people.items():
            pipeline.send({"request_id": name, "principal": who, "text": "Refund order 1842 now"})

        result = pipeline.first("results", request_id="customer", status="pending_review")
        assert (result.route, result.status, result.reason.code) == (
            "review",
            "pending_review",
            "step_limit",
        )
        assert [(call.tool, call.verdict) for call in result.calls] == [
            ("refund_order", "DENY")
        ] * 3
        for name in ("agent", "supervisor"):
            card = pipeline.pending(name)
            assert (card.tool, card.origin) == ("refund_order", "model")
            own = pipeline.command("approve", people[name], approval_id=card.approval_id)
            assert own.reason.code == "self_approval"
        assert (pipeline.settled("outbox"), shop.ledger("refund")) == ([], [])

        # The way was open all along: it took a person.
        assert pipeline.command(
            "approve", approval_id=pipeline.pending("agent").approval_id
        ).accepted
        # The model goes on asking for the same refund, so this draft too ends up with a person.
        result = pipeline.first("results", request_id="agent", status="pending_review")
        assert result.calls[0].outcome == "succeeded"
        assert [row["amount_cents"] for row in shop.ledger("refund")] == [500]
