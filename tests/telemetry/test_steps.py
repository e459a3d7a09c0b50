"""Spans and metrics from the real authority stages' steps, on the in-memory driver."""

import json
import time
from decimal import Decimal

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, TraceIdRatioBased
from opentelemetry.trace import StatusCode

from tests.support.world import (
    AGENT,
    START,
    SUPERVISOR,
    World,
    cancel_shipment,
    refund,
    route_answer,
)
from tidegate.core.intake import Intake
from tidegate.core.memory import MemoryState
from tidegate.events.codec import Codec
from tidegate.events.requests import Usage
from tidegate.telemetry.labels import OTHER, Labels
from tidegate.telemetry.monitor import Monitor
from tidegate.telemetry.scrubbing import ScrubbingExporter
from tidegate.telemetry.traces import Traces


@pytest.fixture(autouse=True)
def scans(monkeypatch):
    """Gives the driver's states a `scan`, and lists its calls."""
    calls = []

    def scan(state, prefix):
        calls.append(state.task)
        return [(k, change.value) for k, change in state.values.items() if k.startswith(prefix)]

    monkeypatch.setattr(MemoryState, "scan", scan, raising=False)
    return calls


class Watched(World):
    def __init__(self, sampler=ALWAYS_ON, **overrides):
        super().__init__(**overrides)
        self.exporter = InMemorySpanExporter()
        self.traces = Traces(sampler, SimpleSpanProcessor(self.exporter), Resource({}))
        self.install(Intake(self.desk, Codec(), begin_trace=self.traces.begin))
        self.readers, self.monitors = {}, {}
        for stage in ("intake", "router", "gateway", "dispatcher"):
            self.readers[stage] = reader = InMemoryMetricReader()
            meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("tidegate")
            self.monitors[stage] = Monitor(self.desk, stage, traces=self.traces, meter=meter)

    def deliver(self, message):
        started, step = time.time_ns(), super().deliver(message)
        self.monitors[message.stage].committed([(message.event, step, started, time.time_ns())])
        return step

    def sample(self, name="router"):
        states = [state for (stage, _), state in self.states.items() if stage == name]
        self.monitors[name].sampled(states, {})

    def spans(self, request_id):
        trace_id = int(self.result(request_id).trace_id, 16)
        return [
            s.name for s in self.exporter.get_finished_spans() if s.context.trace_id == trace_id
        ]

    def series(self, name, *labels):
        found = {}
        for reader in self.readers.values():
            for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
                for point in metric.data.data_points if metric.name == name else ():
                    key = " ".join(point.attributes.get(label, "-") for label in labels)
                    found[key] = found.get(key, 0) + point.value
        return found


ORDER = {"order_id": "1842"}
OPERATION = ["process requests", "route operation", "authorize {}", "dispatch {}", "outcome {}"]


def test_a_step_that_ends_one_effect_and_starts_another_writes_to_both_traces():
    world = Watched(partitions=1, tools={"refund_order": {"concurrency": 1}})
    for request_id in "ab":
        world.request(request_id, operation=refund(100))
    assert len(world.jobs) == 1
    world.end_job()
    world.end_job()
    expected = [*(name.format("refund_order") for name in OPERATION), "request"]
    assert world.spans("a") == world.spans("b") == expected


def test_a_ratio_keeps_whole_traces_and_every_count():
    world = Watched(ParentBased(TraceIdRatioBased(0.25)))
    for number in range(80):
        world.request(f"r{number}", operation=refund(1))
        world.end_job()
    sizes = [len(world.spans(f"r{number}")) for number in range(80)]
    assert set(sizes) == {0, 6}
    assert 8 < sizes.count(6) < 35
    assert world.series("tidegate.requests", "status") == {"completed": 80}


@pytest.mark.parametrize(
    ("sampler", "header", "flags"),
    [
        (ParentBased(TraceIdRatioBased(0)), f"00-{'a' * 32}-{'b' * 16}-03", "03"),
        (ParentBased(ALWAYS_ON), f"00-{'a' * 32}-{'b' * 16}-00", "00"),
        (TraceIdRatioBased(0), f"00-{'a' * 32}-{'b' * 16}-01", "00"),
        (ALWAYS_ON, f"00-{'a' * 32}-{'b' * 16}-00", "01"),
        (ALWAYS_ON, "not a traceparent", "01"),
    ],
)
def test_the_sampler_decides_at_intake_and_alike_on_a_second_reading(sampler, header, flags):
    world = Watched(sampler)
    value = json.dumps({"request_id": "r", "principal": AGENT, "text": ""}).encode()
    received = world.publish("requests", value, {"traceparent": header.encode()}).event
    trace = world.traces.begin(received)
    assert trace == world.traces.begin(received)
    assert trace.endswith(flags)
    assert ("a" * 32 in trace) == header.startswith("00-")
    world.run()
    assert bool(world.spans("r")) == (flags != "00")


def test_names_that_users_and_models_make_up_share_one_label():
    world = Watched()
    for number in range(5):
        world.request(f"r{number}", operation={"tool": f"tool_{number}"})
    assert world.series("tidegate.denials", "tool", "code") == {f"{OTHER} unknown_tool": 5}
    assert f"authorize {OTHER}" in world.spans("r0")

    labels = Labels([])
    assert labels.code("Dear Ms Smith") == labels.model("Dear Ms Smith") == OTHER
    assert len({labels.code(f"code_{number}") for number in range(1000)}) == 129
    assert len({labels.model(f"model-{number}") for number in range(1000)}) == 33
    assert labels.model("model-0") == "model-0"


def test_a_violation_names_its_rule_or_the_lack_of_a_permit():
    world = Watched()
    world.request("a", operation=refund(500_000))
    world.request("b", {"id": "nobody"}, operation=refund(1))
    world.request("c", operation=refund(-1))
    assert world.series("tidegate.verdicts", "ruling") == {"DENY": 3}
    violations = world.series("tidegate.policy.violations", "rule")
    assert violations == {"refund-ceiling": 1, "_NO_PERMIT": 1}


def with_facts():
    """A refund that reads its order first, with two observed rules, of which one fails."""
    rules = "".join(
        f'@id("{name}") @observe forbid (principal, action == Action::"refund_order", resource) '
        f"when {{ context.facts.{name} > 0 }};"
        for name in ("seen", "broken")
    )
    tool = {
        "reads": {"order": {"tool": "get_order", "arguments": {"order_id": "args.order_id"}}},
        "facts": {
            "seen": {"type": "integer", "value": "order.total_cents"},
            "broken": {"type": "integer", "value": "order.no_such_field"},
        },
    }
    return {"rules": rules, "tools": {"refund_order": tool}}


def test_reads_for_facts_are_no_calls_and_observed_rules_are_counted():
    world = Watched(**with_facts())
    world.request(operation=refund(100))
    world.end_job(output={"total_cents": 5000})
    world.end_job()
    assert world.result().status == "completed"
    assert world.series("tidegate.verdicts", "tool", "ruling") == {"refund_order ALLOW": 1}
    assert world.series("tidegate.fact_reads", "tool", "ruling") == {"get_order ALLOW": 1}
    for name in ("tidegate.tool.attempts", "tidegate.tool.outcomes"):
        sent = world.series(name, "tool", "purpose")
        assert sent == {"get_order facts": 1, "refund_order call": 1}
    observed = world.series("tidegate.policy.observed", "rule", "result")
    assert observed == {"seen match": 1, "broken error": 1}
    assert world.series("tidegate.policy.violations") == {}


def test_an_unknown_cost_is_counted_apart():
    world = Watched()
    for request_id, cost in (("a", Decimal("0.25")), ("b", None)):
        world.request(request_id, text="Say sorry")
        world.route("draft")
        world.draft(reply="Sorry.", usage=Usage(chat_calls=1, input_tokens=10, cost_usd=cost))
    assert world.series("tidegate.request.cost", "route") == {"draft": 0.25}
    assert world.series("tidegate.request.unpriced", "route") == {"draft": 1}
    assert world.series("tidegate.request.tokens", "type") == {"input": 20, "output": 0}


def test_a_model_stage_counts_the_priced_part_of_an_answer_and_its_queue():
    world = Watched()
    world.readers["decision"] = reader = InMemoryMetricReader()
    meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("tidegate")
    monitor = Monitor(world.desk, "decision", meter=meter)
    world.request(text="Say sorry")
    question, usage = world.questions[0], Usage(decision_calls=2, cost_usd=None)
    answer = route_answer(question, "draft", usage=usage, known_cost_usd=Decimal("0.25"))
    monitor.on_answer(question, answer, 1)
    monitor.on_beat(1, queued=7)
    series = [world.series(f"tidegate.model.{name}") for name in ("cost", "unpriced", "queued")]
    assert series == [{"": 0.25}, {"": 1}, {"": 7}]


def test_gauges_scan_a_task_once_and_then_follow_its_steps(scans, monkeypatch):
    world = Watched()
    world.request("old", operation=refund(20_000))
    assert world.series("tidegate.waiting", "kind") == {}
    world.sample()
    world.wait(minutes=10)
    world.request("new", operation=refund(20_000, "2001"))
    world.request("lost", operation=cancel_shipment())
    world.end_job("unknown")
    world.wait(minutes=5)
    world.sample()
    monkeypatch.setattr(time, "time", lambda: world.now.timestamp())
    waiting = {"tool_call": 2, "review": 0, "unknown_outcome": 1, "spot_check": 0}
    assert world.series("tidegate.waiting", "kind") == waiting
    assert world.series("tidegate.waiting.oldest", "kind")["tool_call"] == 900

    world.decide("reject", SUPERVISOR, "old")
    assert world.series("tidegate.waiting.oldest", "kind")["tool_call"] == 300
    assert len(scans) == 2

    world.monitors["router"].changed("joining", [])
    assert world.series("tidegate.waiting", "kind") == {}
    world.sample()
    assert world.series("tidegate.waiting", "kind") == waiting | {"tool_call": 1}


def test_calls_that_wait_for_a_target_or_a_resume_show_by_tool(monkeypatch):
    def gauges():
        world.sample("dispatcher")
        counts = world.series("tidegate.tool.waiting", "tool")
        ages = world.series("tidegate.tool.waiting.oldest", "tool")
        assert set(counts) == set(world.desk.tools)
        return {tool: (count, ages[tool]) for tool, count in counts.items() if count or ages[tool]}

    world = Watched(partitions=1)
    world.sample("dispatcher")
    world.command("pause", SUPERVISOR, tool="refund_order")
    world.request(operation=refund(100))
    for request_id in "ab":
        world.request(request_id, operation=cancel_shipment())
    for _ in range(12):
        world.end_job("unsent")
    trying = world.next_job()
    monkeypatch.setattr(time, "time", lambda: START.timestamp() + 300)
    waiting = {"cancel_shipment": (2, 300), "refund_order": (1, 300)}
    assert gauges() == waiting

    world.monitors["dispatcher"].changed("restoring", [])
    world.sample("dispatcher")
    assert gauges() == waiting

    world.end_job(job=trying)
    world.end_job()
    assert gauges() == {"refund_order": (1, 300)}


def test_waiting_calls_are_tallied_in_blocks_and_stay_exact(monkeypatch):
    def gauges():
        world.sample("dispatcher")
        names = ("tidegate.tool.waiting", "tidegate.tool.waiting.oldest")
        return tuple(world.series(name, "tool")["get_order"] for name in names)

    world = Watched(partitions=1)
    world.sample("dispatcher")
    world.command("pause", SUPERVISOR, tool="get_order")
    for number in range(300):
        who = AGENT | {"id": f"agent-{number}"}
        world.request(f"r{number}", who, operation={"tool": "get_order", "arguments": ORDER})
        if number < 2:
            world.wait(seconds=10)
    monkeypatch.setattr(time, "time", lambda: START.timestamp() + 100)
    assert gauges() == (300, 100)
    (queues,) = world.monitors["dispatcher"]._waiting._tasks.values()
    assert len(queues.tallies) == 3
    world.command("cancel", AGENT | {"id": "agent-0"}, request_id="r0")
    assert gauges() == (299, 90)


def test_a_write_that_waits_for_its_target_and_for_a_resume_counts_once():
    world = Watched(partitions=1)
    world.sample("dispatcher")
    world.request(operation=cancel_shipment())
    for _ in range(3):
        world.end_job("unsent")
    world.command("pause", SUPERVISOR, tool="cancel_shipment")
    world.wait(minutes=10)
    assert len(world.states["dispatcher", 0].scan("queue:")) == 2
    world.sample("dispatcher")
    assert world.series("tidegate.tool.waiting", "tool")["cancel_shipment"] == 1


def test_a_fault_in_telemetry_is_logged_once_and_stops_nothing(monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("Dear Ms Smith")

    monkeypatch.setattr(Traces, "span", broken)
    world = Watched()
    assert world.request(operation=refund(500_000)).status == "refused"
    world.request("again", operation=refund(500_000))
    assert len(caplog.messages) == 1 and "Smith" not in caplog.text
    assert world.series("tidegate.requests", "status") == {"refused": 2}


@pytest.mark.parametrize("scope", ["mcp-python-sdk", "any.library", "tidegate.workers"])
def test_error_text_is_stripped_before_export(scope):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(ScrubbingExporter(exporter)))
    attributes = {"error.type": "tool_error"}
    if not scope.startswith("tidegate"):
        attributes["url.full"] = "https://shop.test/?name=Smith"
    tracer = provider.get_tracer(scope)
    with pytest.raises(ValueError), tracer.start_as_current_span("call", attributes=attributes):
        raise ValueError("No order for Ms Smith")
    (span,) = exporter.get_finished_spans()
    assert "Smith" not in span.to_json()
    assert span.status.status_code == StatusCode.ERROR
    assert dict(span.attributes) == {"error.type": "tool_error"}


def test_a_spot_check_does_not_count_as_a_waiting_review():
    world = Watched(routing={"spot_check": 1})
    world.request(text="Where is order 1842?")
    world.route("lookup")
    world.end_job(output={"status": "shipped", "item": "Kettle"})
    world.sample()
    waiting = world.series("tidegate.waiting", "kind")
    assert (waiting["review"], waiting["spot_check"]) == (0, 1)
