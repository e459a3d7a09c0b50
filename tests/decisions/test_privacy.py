"""Where the input may go: redaction, log lines and spans."""

import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from tests.support.decision_cases import PRIVATE, QUESTIONS, SPAM, Fake, ask, kinds
from tidegate.decisions import FailureKind, ProviderError, Redaction, ScriptedProvider


async def sent(input, **options):
    await ask(provider := Fake(hosted=True), input=input, **options)
    return provider.requests[0].input


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to o'neil+shop@mail.example.co.uk.", "Write to [email]."),
        ("<zoë@bücher.example>, a@b.example", "<[email]>, [email]"),
        ("card 4111 1111 1111 1111, please", "card [card], please"),
        ("4111-1111-1111-1112", "[card]"),
        ("no4111111111111111x", "no[card]x"),
        ("4111\u00a01111\u00a01111\u00a01111", "[card]"),
        ("3782 822463 10005", "[card]"),
        ("order 1842 4111 1111 1111 1111", "order [card]"),
        ("Orders 1842 and 123456789 of 2026-12-20 @ 25.00", None),
    ],
)
async def test_emails_and_cards_are_redacted(text, expected):
    assert await sent(text) == (expected or text)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("phone", "+44 (0)20 7946 0958"),
        ("phone", "+4915112345678"),
        ("phone", "0049 30 901820"),
        ("phone", "(415) 555-2671"),
        ("phone", "1-415-555-2671"),
        ("phone", "06.12.34.56.78"),
        ("phone", "07700900123"),
        ("phone", "030/901820"),
        ("iban", "DE89 3704 0044 0532 0130 00"),
        ("iban", "DE89370400440532013000"),
        ("iban", "gb29 nwbk 6016 1331 9268 19"),
        ("iban", "nl91abna0417164300"),
        ("iban", "BE68 5390 0754 7034"),
        ("iban", "NO93 8601 1117 947"),
        ("iban", "FR14 2004 1010 0505 0001 3M02 606"),
    ],
)
async def test_phone_numbers_and_ibans_are_redacted(name, value):
    assert await sent(f"Use {value} from now.") == f"Use [{name}] from now."


async def test_bare_digits_are_a_phone_number_only_where_they_are_called_one():
    kept = {"at": 1798557821, "when": "01.02.2026 10:30, 2026-01-05T09:00:00+01:00", "sum": 0.0125}
    input = {"text": "Tel: 4155552671", "mobilePhone": 4155552671, **kept}
    assert await sent(input) == {"text": "Tel: [phone]", "mobilePhone": "[phone]", **kept}


async def test_redaction_reaches_keys_numbers_and_nested_values():
    input = {"a@x.example": 1, "b@x.example": [{"card": 4111111111111111}], "ok": True}
    assert await sent(input) == {"[email]": 1, "[email] 2": [{"card": "[card]"}], "ok": True}


async def test_declared_patterns_replace_the_defaults():
    redact = [Redaction(name="member", pattern=r"M-\d+")]
    assert await sent("M-12 a@x.example", redact=redact) == "[member] a@x.example"


@pytest.mark.parametrize("unit", ["a", "a.", "1", "a@", "1111 ", "+", "tel ", "'"])
async def test_the_longest_input_is_redacted_within_the_deadline(unit):
    text = unit * (262_144 // len(unit))
    assert await sent(text) == ("[card] " if unit == "1111 " else text)


async def test_text_that_redaction_makes_too_long_fails_unsent():
    response = await ask(provider := Fake(), {"spam": SPAM}, "a@b.c " * 43_000)
    assert (kinds(response), provider.requests) == ({"spam": "overlong"}, [])


async def test_only_the_hosted_provider_gets_redacted_text():
    local, hosted = Fake(KeyError(), hosted=False), Fake(hosted=True)
    await ask([local, hosted], input="a@x.example")
    assert (local.requests[0].text, hosted.requests[0].text) == ("a@x.example", "[email]")


@pytest.mark.parametrize("capture", [False, True])
async def test_one_log_line_names_cause_and_fix_and_has_content_only_under_capture(caplog, capture):
    error = ProviderError(FailureKind.CAPACITY, "Busy.", "Wait.", content=f"echo {PRIVATE}")
    await ask(Fake(error), input=f"{PRIVATE}\n\x1b[2J a@x.example", capture=capture)
    [line] = caplog.messages
    assert "['urgency', 'spam', 'route'] from fake: capacity: Busy. Wait." in line
    assert line.count(PRIVATE) == (2 if capture else 0)
    assert line.isprintable() and "a@x.example" not in line


async def test_a_model_that_abstains_is_no_warning(caplog):
    caplog.set_level(logging.INFO)
    await ask(ScriptedProvider({"*": {"failure": "no_option_fits"}}))
    assert [record.levelname for record in caplog.records] == ["INFO"]


async def test_a_decision_is_one_span_over_its_calls_with_an_event_for_each_answer(caplog):
    exporter, tracing = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    providers = [Fake(ValueError(PRIVATE)), Fake(name="llm", chat=True, max_options=2)]
    with tracing.get_tracer("test").start_as_current_span("outer") as outer:
        response = await ask(providers, input=PRIVATE, tracer_provider=tracing)

    failed, answered, decision, _ = spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["decision fake-1", "chat llm-1", "decide", "outer"]
    assert decision.parent == outer.get_span_context()
    assert failed.parent == answered.parent == decision.context
    assert failed.status.status_code == StatusCode.ERROR
    assert failed.attributes["error.type"] == "unavailable"
    assert "gen_ai.usage.input_tokens" not in failed.attributes
    assert answered.attributes["gen_ai.usage.input_tokens"] == 10
    events = [event.attributes for event in decision.events]
    assert [event["tidegate.question.name"] for event in events] == list(QUESTIONS)
    assert [event.get("tidegate.answer.value") for event in events] == ["0", "yes", None]
    assert events[2]["error.type"] == "unavailable"
    assert PRIVATE not in "".join(span.to_json() for span in spans) + caplog.text + repr(response)
