import asyncio
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tidegate.adapters.runner
from tests.support.clocks import timed_out
from tests.support.jobs import TRACEPARENT, job, run_once, running, tool
from tidegate.adapters import Reply
from tidegate.core.dispatcher.delivery import NEVER_STARTED
from tidegate.errors import InputError


class Scripted:
    def __init__(self, send):
        self.send = send

    async def aclose(self):
        pass


async def run_with(send, **how):
    declared = tool({"kind": "custom", "name": "replaced"})
    async with running(declared, adapters={"it": Scripted(send)}) as runner:
        return await runner.run(job({"name": "Ada"}, **how))


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ([], "unknown"),
        (["preparing"], "unsent"),
        (["preparing", "sending"], "unknown"),
        (["preparing", "sending", "preparing"], "unknown"),
    ],
)
async def test_an_exception_is_unknown_unless_nothing_can_have_left(steps, status):
    async def send(call):
        for step in steps:
            getattr(call, step)()
        raise KeyError(call.arguments["name"])

    report = await run_with(send)
    assert (report.status, report.error) == (status, "KeyError")


async def test_the_timeout_holds_for_an_adapter_that_ignores_cancellation():
    started, release = asyncio.Event(), asyncio.Event()

    async def send(call):
        started.set()
        try:
            await release.wait()
        finally:
            await release.wait()

    report = await timed_out(run_with(send), once=started.is_set)
    release.set()
    assert (report.status, report.error) == ("unknown", "no reply in 60 s")


async def test_an_adapter_that_was_given_up_on_as_unsent_cannot_send_later():
    reported, finished, prepared, sent = asyncio.Event(), asyncio.Event(), [], []

    async def send(call):
        call.preparing()
        prepared.append(call)
        try:
            await reported.wait()
        except asyncio.CancelledError:
            await reported.wait()
            call.sending()
            sent.append(call)
        finally:
            finished.set()

    assert (await timed_out(run_with(send), once=lambda: prepared)).status == "unsent"
    reported.set()
    await finished.wait()
    assert sent == []


@pytest.mark.parametrize("answer", [None, "succeeded", Reply("done"), Reply("not_found")])
async def test_an_answer_that_makes_no_sense_is_unknown(answer):
    assert (await run_with(lambda call: asyncio.sleep(0, answer))).status == "unknown"


async def test_an_adapter_cannot_change_the_effect_that_a_retry_will_send():
    async def send(call):
        call.arguments["lines"].clear()
        return Reply("unsent")

    declared, attempt = tool({"kind": "custom", "name": "replaced"}), job({"lines": [1]})
    async with running(declared, adapters={"it": Scripted(send)}) as runner:
        assert (await runner.run(attempt)).status == "unsent"
    assert attempt.effect.arguments == {"lines": [1]}


async def test_an_adapter_that_cancels_itself_is_unknown():
    async def send(call):
        raise asyncio.CancelledError

    assert (await run_with(send)).status == "unknown"


async def test_a_job_that_comes_too_late_to_start_says_so():
    assert (await run_with(print, send_within=-1)).error == NEVER_STARTED


@pytest.mark.parametrize("how", [{"send_within": -1}, {"tool": "removed"}])
async def test_a_late_or_undeclared_job_reaches_no_adapter(how):
    calls = []
    assert (await run_with(calls.append, **how)).status == "unsent"
    assert calls == []


async def test_a_job_has_a_span_in_its_trace_without_its_text(monkeypatch):
    provider, exporter, passed_on = TracerProvider(), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.setattr(tidegate.adapters.runner, "_tracer", provider.get_tracer("test"))

    async def send(call):
        passed_on.append(call.traceparent)
        raise ValueError(call.arguments["name"])

    await run_with(send)
    [span] = exporter.get_finished_spans()
    assert (span.name, span.attributes["error.type"]) == ("execute_tool it", "unknown")
    assert f"{span.parent.span_id:016x}" == TRACEPARENT[36:52]
    assert passed_on == [f"{TRACEPARENT[:36]}{span.context.span_id:016x}-01"]
    assert "Ada" not in span.to_json()

    async def refuse(call):
        return Reply("failed", explanation="Ada has no card.")

    assert (await run_with(refuse)).explanation == "Ada has no card."
    assert "Ada" not in exporter.get_finished_spans()[1].to_json()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The adapter in docs/guides/01e-custom-adapters.md, installed as a package would be."""
    page = (Path(__file__).parents[2] / "docs/guides/01e-custom-adapters.md").read_text()
    (tmp_path / "acme_credits.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    (metadata := tmp_path / "acme_credits-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: acme-credits\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[tidegate.adapters]\ncredits = acme_credits:Credits\nnot_one = builtins:dict\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


async def test_the_documented_adapter_is_found_sends_and_can_be_asked(installed, tmp_path):
    path = str(tmp_path / "credits.db")
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE credits (key TEXT PRIMARY KEY, account TEXT, cents INTEGER)")
    adapter = {"kind": "custom", "name": "credits", "options": {"path": path}}
    declared, credit = tool(adapter, promise="can_be_asked"), {"account": "a-1", "cents": 500}
    statuses = [(await run_once(declared, credit, action=a)).status for a in ("ask", "send", "ask")]
    assert statuses == ["not_found", "succeeded", "succeeded"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("credit", "found: credits, not_one"), ("credits", "'path'"), ("not_one", "send and aclose")],
)
def test_a_custom_adapter_that_cannot_be_made_is_named_at_the_start(installed, name, message):
    with pytest.raises(InputError, match=rf"tools\.it\.adapter: .*{message}"):
        running(tool({"kind": "custom", "name": name}))
