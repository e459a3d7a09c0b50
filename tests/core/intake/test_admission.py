import json
from datetime import UTC, datetime

import pytest

from tests.support.intake import AGENT, command, envelope, operation, take
from tidegate.core.desk import Desk
from tidegate.core.intake import Intake
from tidegate.events import Envelope, Identity, keys
from tidegate.events.codec import Codec

AT = datetime(2026, 12, 1, tzinfo=UTC)
REQUEST_KEY = keys.request_key(None, "agent-4", "r-1")
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_a_request_is_keyed_by_its_requester_and_loses_its_claim():
    record = take(envelope(), key=b"any key")
    assert (record.topic, record.key) == ("admitted", keys.router_key(REQUEST_KEY))
    assert record.event.requester == Identity(**AGENT)
    assert record.event.envelope == Envelope(request_id="r-1", text="Where is order 1842?")
    assert record.event.refusal is None


@pytest.mark.parametrize("principal", [None, {"id": ""}, {"id": " \t", "roles": ["supervisor"]}])
def test_without_a_principal_the_key_is_the_position(principal):
    first, again, other = (take(envelope(principal=principal), offset=n) for n in (1, 1, 2))
    assert (first.event.refusal.code, first.event.requester) == ("no_principal", None)
    assert first.event.envelope.text is None
    assert first.key == again.key != other.key


def test_tenants_get_their_own_keys_and_an_empty_tenant_is_none():
    none, empty, a, b = (
        take(envelope(principal=AGENT | {"tenant": tenant})) for tenant in (None, "", "a", "b")
    )
    assert empty.event.requester == none.event.requester
    assert len({none.key, empty.key, a.key, b.key}) == 3


def test_the_content_hash_covers_text_operation_and_history_only():
    def content(value):
        return take(value).event.content_hash

    base = operation(order_id="1842", amount_cents=2500)
    same = [
        operation(amount_cents=2500.0, order_id="1842"),
        base | {"metadata": {"a": "b"}, "deadline": "2030-01-01T00:00:00Z", "history": None},
        Codec().encode(Envelope(**base), "requests")[0],
        b"\xef\xbb\xbf" + json.dumps(base, indent=2).replace("\n", "\r\n").encode(),
    ]
    different = [
        operation(order_id="1842", amount_cents=2501),
        base | {"text": "Other"},
        base | {"history": [{"role": "user", "text": "Hello"}]},
        base | {"operation": base["operation"] | {"proposed_by": "model"}},
    ]
    assert {content(value) for value in same} == {content(base)}
    assert len({content(value) for value in [base, *different]}) == 5


def test_arguments_take_their_one_form():
    assert repr(take(operation(n=[2500.0])).event.envelope.operation.arguments) == "{'n': [2500]}"


@pytest.mark.parametrize(
    ("limit", "fits", "past"),
    [
        ("text_characters", envelope(text="é" * 32_768), envelope(text="a" * 32_769)),
        (
            "history_turns",
            *(envelope(history=[{"role": "user", "text": ""}] * n) for n in (100, 101)),
        ),
        ("arguments_bytes", operation(a="a" * 65_528), operation(a="a" * 65_529)),
        ("metadata_bytes", *(envelope(metadata={"a": "a" * n}) for n in (16_376, 16_377))),
        ("nesting", operation(**nested(16)), operation(**nested(17))),
        ("nesting", envelope(), envelope(principal=AGENT | {"attributes": nested(400)})),
        (
            "principal_bytes",
            *(envelope(principal=AGENT | {"roles": ["a" * n]}) for n in (32_000, 32_768)),
        ),
        (
            "envelope_bytes",
            *(envelope(history=[{"role": "user", "text": "a" * n}]) for n in (260_000, 900_000)),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_past_a_limit_is_refused_and_made_small(limit, fits, past):
    assert take(fits).event.refusal is None
    admitted = take(past).event
    assert f"limits.{limit}" in admitted.refusal.message
    assert admitted.requester.id == "agent-4"
    assert len(admitted.model_dump_json()) < 1000


def test_sizes_are_those_of_the_json_that_stages_pass_on():
    # In Avro a control character is one byte, and in JSON six.
    history = [{"role": "user", "text": "\x01" * 200_000}]
    value, _ = Codec().encode(Envelope(**envelope(history=history)), "requests")
    assert "limits.envelope_bytes" in take(value).event.refusal.message


def test_a_refusal_keeps_metadata_that_fits():
    admitted = take(envelope(metadata={"ticket": "9"}), text_characters=3).event
    assert admitted.envelope == Envelope(request_id="r-1", metadata={"ticket": "9"})


@pytest.mark.parametrize("number", [2**63, -(2**63) - 1, 10**30, 1e300])
def test_a_number_past_64_bits_is_refused_not_rounded(number):
    assert take(operation(amount_cents=[number])).event.refusal.code == "invalid_value"
    assert take(operation(high=2**63 - 1, low=-(2**63))).event.refusal is None


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (command("approve", approval_id=keys.approval_id(REQUEST_KEY, 1)), REQUEST_KEY[:16]),
        (command("cancel", request_id="r-1"), REQUEST_KEY[:16]),
        (
            command("cancel", request_id="r-1", requester_id="agent-4", principal={"id": "sup-1"}),
            REQUEST_KEY[:16],
        ),
        (command("pause", tool="refund_order"), keys.digest("tool", "refund_order")),
        (command("resume", tool="refund_order"), keys.digest("tool", "refund_order")),
        (command("approve", approval_id="made up"), keys.digest("position", "commands", 2, 7)),
    ],
)
def test_a_command_goes_to_the_task_that_can_answer_it(value, key):
    record = take(value)
    assert (record.key, record.event.refusal, record.event.command.principal) == (key, None, None)


def test_a_cancel_stays_in_its_senders_tenant():
    sender = {"id": "sup-1", "tenant": "b"}
    record = take(command("cancel", request_id="r-1", requester_id="agent-4", principal=sender))
    assert record.key == keys.router_key(keys.request_key("b", "agent-4", "r-1"))


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (command("approve"), "invalid_command"),
        (command("approve", approval_id="a", operation={"tool": "t"}), "invalid_command"),
        (command("approve", approval_id="a", principal=None), "no_principal"),
        (command("approve", approval_id="a", note="a" * 8_192), "too_large"),
        (command("review", approval_id="a", reply="a" * 65_536), "too_large"),
        (
            command("review", approval_id="a", operation=operation(a="a" * 70_000)["operation"]),
            "too_large",
        ),
        (
            command("review", approval_id="a", operation=operation(**nested(300))["operation"]),
            "too_deep",
        ),
    ],
)
def test_a_bad_command_is_admitted_with_its_refusal(value, code):
    admitted = take(value).event
    assert (admitted.refusal.code, admitted.command.command_id) == (code, "c-1")
    assert len(admitted.model_dump_json()) < 1000


def test_a_valid_traceparent_is_carried():
    record = take(envelope(), headers={"traceparent": TRACE.encode()})
    assert record.event.trace == record.headers["traceparent"] == TRACE


@pytest.mark.parametrize(
    "header", [None, b"\xff\xfe", TRACE.encode() + b"\n", b"00-" + b"0" * 32 + TRACE[35:].encode()]
)
def test_otherwise_the_trace_comes_from_the_position(header):
    trace = take(envelope(), headers={"traceparent": header}, at=AT).event.trace
    assert trace == take(envelope(), at=AT).event.trace
    assert trace != take(envelope(), at=AT, offset=8).event.trace


def test_telemetry_can_begin_the_trace():
    intake = Intake(Desk(), Codec(), begin_trace=lambda received: TRACE)
    assert take(envelope(), intake).event.trace == TRACE
