"""All six stages on the real broker, exporting over OTLP. Only the models are scripted."""

import json
from collections import Counter
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest
import yaml

from tests.support.decision_server import SERVED_MODEL, completion
from tests.support.otlp import Receiver
from tests.support.pipeline import SUPPORT, Pipeline, operation, refund
from tests.support.services import JsonService
from tests.support.shop import FaultyShop
from tidegate._support.processes import free_port

# Everything that a customer, a model or a secret contributes below holds this word.
PRIVATE = "zanzibar"
PRODUCER_TRACE, PRODUCER_SPAN = "ab" * 16, "cd" * 8
UNSAMPLED_TRACE, COMMAND_TRACE = "ef" * 16, "12" * 16
WHO = SUPPORT | {"id": f"{PRIVATE}@example.com"}
ROUTES = {
    "kind": "scripted",
    "answers": {"route": {"draft": 1.0}},
    "rules": [{"pattern": "Where", "answers": {"route": {"lookup": 1.0}}}],
}


class Chat(JsonService):
    def answer(self, path, body, headers):
        return 200, completion(f"We are sorry, Ms {PRIVATE}.")


def traceparent(trace_id, flags="01"):
    return {"traceparent": f"00-{trace_id}-{PRODUCER_SPAN}-{flags}"}


def text(request_id, words):
    metadata = {"ticket": PRIVATE}
    return {"request_id": request_id, "principal": WHO, "text": words, "metadata": metadata}


def probe(port, path):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}", timeout=60) as reply:
            return reply.status, json.load(reply)
    except HTTPError as reply:
        with reply:
            return reply.code, json.load(reply)
    except OSError:
        return None, {"stages": {}}


@pytest.fixture(scope="module")
def run(bootstrap_servers, tmp_path_factory):
    """One run, with the router restarted while a refund waits. The tests read what it left."""
    folder, port = tmp_path_factory.mktemp("telemetry"), free_port()
    with Receiver() as otlp, Chat() as chat, FaultyShop(folder / "shop") as shop:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": otlp.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{PRIVATE}",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
            # So no span arrives unless SIGTERM flushes it.
            "OTEL_BSP_SCHEDULE_DELAY": "3600000",
            "CHAT_KEY": f"sk-{PRIVATE}",
        }
        prefix = f"test-telemetry-{port}-{otlp.url[-5:]}."
        with Pipeline(bootstrap_servers, prefix, folder, shop.url, env=env) as pipeline:
            draft = {"model": "chat-1", "base_url": f"{chat.url}/v1", "api_key_env": "CHAT_KEY"}
            desk = yaml.safe_load(pipeline.config.read_text())
            desk |= {"decision": {"providers": [ROUTES]}, "draft": draft}
            pipeline.config.write_text(yaml.safe_dump(desk, sort_keys=False))
            pipeline.configure(telemetry={"health_port": port, "stuck_after": "2s"})
            found = SimpleNamespace(otlp=otlp, shop=shop)
            _play(pipeline, port, found)
        pipeline.delete_topics()
    return found


def _play(pipeline, port, found):
    otlp, debug = found.otlp, ("--log-level", "debug")
    router = pipeline.start("router", *debug, wait=False)
    rest = pipeline.start("intake", "gateway", "dispatcher", "decision", "draft", *debug)
    pipeline.until_ready(router)
    found.ready = pipeline.until(lambda: (got := probe(port, "/readyz"))[0] == 200 and got[1])

    pipeline.send(text(f"lookup-{PRIVATE}", f"Where is order 1842, asks {PRIVATE}?"))
    pipeline.send(text("draft", f"Apologise to {PRIVATE}"), headers=traceparent(PRODUCER_TRACE))
    pipeline.send(text("unsampled", "Where is 1842?"), headers=traceparent(UNSAMPLED_TRACE, "00"))
    pipeline.send(
        operation("note", "add_note", WHO, order_id="999999", note=PRIVATE),
        operation("odd", PRIVATE, WHO, anything=PRIVATE),
        refund("huge", 500_000, principal=WHO),
        refund("held", 12_000, principal=WHO),
    )
    pipeline.publish("requests", f"not json, {PRIVATE}".encode())
    approval = pipeline.pending("held")
    pipeline.first("results", request_id="note")
    for request_id in (f"lookup-{PRIVATE}", "draft", "unsampled", "odd", "huge"):
        pipeline.final(request_id)

    assert pipeline.stop(router) == 0
    assert otlp.total("tidegate.waiting") is None
    again = pipeline.start("router", *debug)
    pipeline.until(lambda: otlp.total("tidegate.waiting", kind="tool_call") == 1)
    found.oldest = otlp.total("tidegate.waiting.oldest", kind="tool_call")
    headers = traceparent(COMMAND_TRACE)
    pipeline.command("approve", approval_id=approval.approval_id, note=PRIVATE, headers=headers)
    pipeline.final("held")
    pipeline.until(lambda: otlp.total("tidegate.waiting", kind="tool_call") == 0)
    for topic in ("routed.decision", "routed.draft", "admitted"):
        name = pipeline.topics.name(topic)
        pipeline.until(lambda name=name: otlp.total("tidegate.lag", topic=name) == 0)

    _freeze(pipeline, rest, port, found)
    assert [pipeline.stop(rest), pipeline.stop(again)] == [0, 0]
    found.results = {result.request_id: result for result in pipeline.events("results")}
    found.logs = [worker.output() for worker in (router, rest, again)]


def _freeze(pipeline, worker, port, found):
    """Stop a Faust stage and an authority stage, neither of which is serving the port."""

    def stuck():
        status, report = probe(port, "/healthz")
        return status, {name for name, stage in report["stages"].items() if stage["stuck"]}

    def serves(stage):
        sockets = pipeline.process_of(worker, stage).net_connections()
        return any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets)

    pipeline.until(lambda: stuck() == (200, set()))
    pairs = (("decision", "draft"), ("intake", "gateway"))
    frozen = {next(stage for stage in pair if not serves(stage)) for pair in pairs}
    processes = [pipeline.process_of(worker, stage) for stage in frozen]
    for process in processes:
        process.suspend()
    try:
        pipeline.until(lambda: stuck() == (503, frozen))
        found.ready_while_stuck = probe(port, "/readyz")[0]
    finally:
        for process in processes:
            process.resume()
    pipeline.until(lambda: stuck() == (200, set()))


def whole_trace(run, request_id):
    """The request's spans, once it is shown that they form one tree under intake's."""
    spans = run.otlp.trace(run.results[request_id].trace_id)
    ids = {span.id for span in spans}
    assert len(ids) == len(spans)
    (top,) = (span for span in spans if span.parent not in ids)
    assert (top.name, top.service) == ("process requests", "tidegate-intake")
    return top, spans


def named(spans, name):
    (span,) = (span for span in spans if span.name == name)
    return span


def test_a_lookup_has_a_root_and_shows_that_no_chat_model_ran(run):
    root, spans = whole_trace(run, f"lookup-{PRIVATE}")
    assert root.parent == ""
    assert Counter((span.service, span.name) for span in spans) == Counter(
        [
            ("tidegate-intake", "process requests"),
            ("tidegate-decision", "decision"),
            ("tidegate-decision", "decide"),
            ("tidegate-decision", "decision scripted-1"),
            ("tidegate-router", "route lookup"),
            ("tidegate-gateway", "authorize get_order"),
            ("tidegate-dispatcher", "dispatch get_order"),
            ("tidegate-dispatcher", "execute_tool get_order"),
            ("tidegate-dispatcher", "outcome get_order"),
            ("tidegate-router", "request"),
        ]
    )
    decide, request = named(spans, "decide"), named(spans, "request")
    assert named(spans, "decision scripted-1").parent == decide.id
    assert [event.name for event in decide.raw.events] == ["tidegate.decision.answer"]
    assert request.attributes["tidegate.chat_calls"] == 0
    assert request.attributes["tidegate.decision_calls"] == 1


def test_a_draft_continues_the_producers_trace_and_its_cost_is_unknown(run):
    top, spans = whole_trace(run, "draft")
    assert (top.trace_id, top.parent) == (PRODUCER_TRACE, PRODUCER_SPAN)
    assert named(spans, "chat chat-1").parent == named(spans, "draft").id
    request = named(spans, "request").attributes
    assert (request["tidegate.chat_calls"], request["tidegate.cost_known"]) == (1, False)
    assert "tidegate.cost_usd" not in request
    total = run.otlp.total
    assert total("tidegate.model.tokens", model=SERVED_MODEL, type="input") == 120
    assert total("tidegate.model.unpriced", model=SERVED_MODEL) == 1
    assert total("tidegate.model.cost", model=SERVED_MODEL) is None


def test_an_approval_wait_and_a_restart_leave_one_trace(run):
    root, spans = whole_trace(run, "held")
    in_order = sorted(spans, key=lambda span: span.raw.end_time_unix_nano)
    rulings = [s.attributes["tidegate.ruling"] for s in in_order if s.name.startswith("authorize")]
    assert rulings == ["ASK", "ALLOW"]
    hold, wait = named(spans, "hold tool_call"), named(spans, "wait tool_call")
    assert abs(wait.raw.start_time_unix_nano - hold.raw.start_time_unix_nano) < 0.5e9
    assert (wait.raw.end_time_unix_nano - wait.raw.start_time_unix_nano) / 1e9 > run.oldest > 0
    assert named(spans, "request").attributes["tidegate.status"] == "completed"

    assert named(spans, "command approve").links == [COMMAND_TRACE]
    command = run.otlp.trace(COMMAND_TRACE)
    assert named(command, "command approve").links == [root.trace_id]
    assert named(command, "command approve").parent == named(command, "process commands").id

    (sent,) = (seen for seen in run.shop.requests if seen.path == "/refunds")
    call = named(spans, "execute_tool refund_order")
    assert sent.headers["traceparent"] == f"00-{root.trace_id}-{call.id}-01"


def test_no_stage_records_what_the_producer_did_not_sample(run):
    assert run.results["unsampled"].trace_id == UNSAMPLED_TRACE
    assert run.otlp.trace(UNSAMPLED_TRACE) == []
    assert run.otlp.total("tidegate.requests", route="lookup", status="completed") == 2


def test_metrics_count_what_was_committed(run):
    total = run.otlp.total
    assert total("tidegate.denials", tool="_OTHER", code="unknown_tool") == 1
    assert total("tidegate.policy.violations", rule="refund-ceiling") == 1
    assert total("tidegate.verdicts", tool="refund_order", ruling="ASK") == 1
    assert total("tidegate.tool.outcomes", tool="refund_order", outcome="succeeded") == 1
    assert total("tidegate.dead_letters") == 1
    assert total("tidegate.request.duration", route="draft") == 1
    for stage in ("intake", "router", "decision", "draft", "gateway", "dispatcher"):
        assert total("tidegate.stage.duration", **{"tidegate.stage": stage}) > 0


def test_nothing_private_is_exported_or_logged(run):
    assert PRIVATE in run.results["draft"].reply
    assert run.otlp.authorizations == {f"Bearer {PRIVATE}"}
    _, spans = whole_trace(run, "note")
    assert "mcp-python-sdk" in {span.scope for span in spans}
    exported = b"".join(run.otlp.bodies).lower()
    for private in (PRIVATE, "where is", "apologise", "we are sorry", "order 999999"):
        assert private.encode() not in exported
        assert private not in "".join(run.logs).lower()
    assert all("is running" in log and "telemetry is lost" not in log for log in run.logs)


def test_one_port_reports_every_stage(run):
    assert len(run.ready["stages"]) == 6
    assert run.ready_while_stuck == 503
