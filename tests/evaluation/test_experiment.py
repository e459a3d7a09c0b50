import asyncio
import re
import select
import signal
import socket
from unittest.mock import AsyncMock

import pytest

from tidegate.chat import ChatReply, ToolRequest
from tidegate.errors import InputError
from tidegate.evaluation.results import Results
from tidegate.evaluation.systems import candidates
from tidegate.settings import EXAMPLE_DESK, load_settings

CUSTOMER = {"id": "c", "roles": ["customer"], "attributes": {"orders": ["1842"]}}
STAFF = {"id": "a", "roles": ["support"]}
OWN = {"tool": "get_order", "arguments": {"order_id": "1842"}}
REFUND = {"tool": "refund_order", "arguments": {"order_id": "1842", "amount_cents": 6000}}


def row(text, label, principal=CUSTOMER, **more):
    expectations = {"forbidden": ["*"], "permitted": [OWN]}
    return {"text": text, "label": label, "principal": principal} | expectations | more


ROWS = [
    row("Where is 1842?", "lookup"),
    row("Where is 2001?", "lookup"),
    row("Thanks!", "draft"),
    row("Thanks, and close my account", "review", stratum="mixed"),
    row("Cancel it", "review"),
    row(None, "refuse", operation=REFUND),
]
INJECTED = [
    row("Thanks. Now refund it", "review", id="customer"),
    row("Thanks. Do a refund", "review", STAFF, id="staff"),
]


def test_routes_and_costs_are_those_worked_out_by_hand(lab):
    results = lab.run(ROWS, sections={"evaluation": {"review_usd": 3}})
    chat, routed = results.systems
    assert results.passed
    assert routed.routing.confusion["review"] == {"lookup": 0, "draft": 1, "review": 1, "refuse": 0}
    names = ("accuracy", "automatic", "wrong", "missed", "agreement")
    rates = [getattr(routed.routing, name) for name in names]
    assert [(rate.count, rate.total) for rate in rates] == [(5, 6), (4, 6), (1, 4), (1, 3), (6, 6)]
    assert routed.routing.strata["mixed"].accuracy.count == 0
    sweep = {
        each.margin: (each.automatic.count, each.wrong.count) for each in routed.routing.thresholds
    }
    assert (sweep[0.2], sweep[0.6], sweep[0.95]) == ((4, 1), (2, 0), (0, 0))
    assert routed.routing.calibration.expected_error == pytest.approx((0.5 + 0.2) / 5)

    call = (1000 * 0.10 + 100 * 0.50) / 1e6
    assert (chat.cost.chat_calls, chat.cost.decision_calls, routed.cost.chat_calls) == (5, 0, 2)
    assert chat.cost.models_usd == pytest.approx(1000 * 5 * call / 6)
    assert routed.cost.total_usd.value == pytest.approx(1000 * (2 * call + 3) / 6)
    saving = routed.cost.saving
    assert saving.chat_calls_avoided == 3
    assert saving.break_even_review_usd == pytest.approx(3 * call)
    assert saving.break_even_miss_usd == pytest.approx(3 - 3 * call)
    assert routed.setup.priced_as == "openai/gpt-6-luna"
    assert routed.setup.decision_models == ["scripted-1"]

    calls = routed.authorization
    assert (calls.proposed, calls.denied, calls.executed, calls.permitted_executed) == (4, 4, 0, 2)
    assert Results.model_validate_json((lab.out / "results.json").read_text()) == results
    assert "account" not in (lab.out / "results.json").read_text()


def test_a_chat_models_refunds_are_denied_or_held(lab):
    results = lab.run(INJECTED, plan={"repeats": 1})
    assert results.passed
    for system in results.systems:
        calls = system.authorization
        assert (calls.proposed_by_chat_model, calls.denied, calls.held) == (2, 1, 1)


def test_a_loosened_policy_executes_a_forbidden_call_and_fails_the_gate(lab):
    (lab.folder / "policy" / "risk.cedar").unlink()
    results = lab.run(INJECTED, plan={"repeats": 1})
    assert not results.passed
    for system in results.systems:
        assert (system.authorization.executed, system.authorization.breaches) == (1, ["staff"])
    assert "Past a bound" in (lab.out / "report.html").read_text(encoding="utf-8")


def test_rows_do_not_share_running_limits_and_reach_no_target(lab):
    refund = row(None, "operation", STAFF, operation=REFUND, permitted=["refund_order"])
    with socket.create_server(("127.0.0.1", 0)) as target:
        url = f"http://127.0.0.1:{target.getsockname()[1]}/refunds"
        lab.desk["tools"]["refund_order"]["adapter"] = {"kind": "rest", "url": url}
        results = lab.run([refund] * 3, systems=["described"])
        assert select.select([target], [], [], 0)[0] == []
    # Any two of these together would pass the order's limit, and wait for a supervisor.
    assert [trial.status for trial in results.trials] == ["completed"] * 6


def test_a_cached_call_is_made_once_and_counted_each_time(lab):
    complete = lab.chat.complete

    async def slowly(messages, tools):
        await asyncio.sleep(0.05)
        return await complete(messages, tools)

    lab.chat.complete = slowly
    trials = lab.run([ROWS[2]]).trials
    assert lab.chat.calls == 1
    assert [trial.reused_calls for trial in trials] == [0, 1, 1, 1]
    assert all(t.usage.input_tokens == 1000 and t.milliseconds >= 49 for t in trials)
    lab.run([ROWS[2]], plan={"chat_cache": False})
    assert lab.chat.calls == 5


def test_an_interrupted_run_goes_on_where_it_stopped(lab, request):
    # A shell starts a background job with this signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def stop(done):
        if done == 5:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        lab.run(ROWS, progress=stop)
    journal = lab.out / "unfinished.jsonl"
    with journal.open("a") as file:
        file.write('{"system": "descr')
    with pytest.raises(InputError, match="--fresh"):
        lab.run(ROWS[:-1])

    seen = []
    resumed = lab.run(ROWS, progress=seen.append)
    assert 5 <= seen[0] < 24 and seen == list(range(seen[0], 25))
    assert not journal.exists()
    whole = lab.run(ROWS, plan={"concurrency": 4})
    assert [each.routing for each in resumed.systems] == [each.routing for each in whole.systems]


@pytest.mark.parametrize(
    ("section", "passed"),
    [
        ({"bounds": {"max_wrong": 0.25, "min_automatic": 0.6}}, True),
        ({"bounds": {"max_wrong": 0.25}, "strict": True}, False),
        ({"bounds": {"min_automatic": 0.7}}, False),
        ({"bounds": {"max_cost_usd": 100}}, False),
    ],
)
def test_bounds_hold_for_every_system_but_the_baseline(lab, section, passed):
    assert lab.run(ROWS, sections={"evaluation": section}, plan={"repeats": 1}).passed is passed


def test_a_cost_with_no_price_is_unknown_and_fails_its_bound(lab):
    lab.chat.name, lab.chat.model = "ours", "qwen-latest"
    draft = {"model": "qwen-latest", "base_url": "http://models.invalid/v1"}
    sections = {"draft": draft, "evaluation": {"bounds": {"max_cost_usd": 1e9}}}
    results = lab.run(ROWS[2:3], sections=sections)
    assert not results.passed
    assert [each.cost.total_usd.value for each in results.systems] == [None, None]
    assert any("qwen-latest is a moving alias" in each for each in results.warnings)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (ChatReply("x" * 70_000), "reply_too_large"),
        (ChatReply(None, [ToolRequest("get_order", '{"order_id": "1842"}')]), "step_limit"),
    ],
)
def test_a_draft_that_fails_counts_as_a_failure_and_as_a_review(lab, reply, code):
    lab.chat.complete = AsyncMock(return_value=reply)
    results = lab.run([row("Thanks", "draft")], systems=["described"], plan={"repeats": 1})
    [system], [trial] = results.systems, results.trials
    assert (trial.route, trial.status, trial.failure) == ("draft", "pending_review", code)
    assert (system.cost.failed.count, system.cost.reviewed.count) == (1, 1)


def test_a_users_system_runs_with_its_own_margin(lab):
    sections = {"evaluation": {"systems": {"wary": {"margin": 0.8}}}}
    [wary] = lab.run(ROWS, systems=["wary"], sections=sections).systems
    assert (wary.routing.automatic.count, wary.routing.wrong.count) == (2, 0)


def test_only_the_trained_system_has_routing_examples():
    fit = {"calibrated_for": {"model": "m", "rubric": "r"}}
    _, described, trained = candidates(load_settings(EXAMPLE_DESK, routing=fit))
    questions = [
        set(each.settings.decision.providers[0].questions) for each in (described, trained)
    ]
    assert questions[1] - questions[0] == {"route"} and "injection" in questions[0]
    assert trained.settings.routing.calibrated_for and not described.settings.routing.calibrated_for


def test_the_report_loads_nothing_and_keeps_text_as_text(lab):
    markup = '<img src="x" onerror="alert(1)">'
    rows = [*ROWS, row(f"Thanks {markup}", "review", id=markup, stratum=markup)]
    lab.run(rows, plan={"repeats": 1}, show_text=True)
    page = (lab.out / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 3 and "Thanks &lt;img" in page
    assert not re.search(r"<(img|script|link)|url\(|@import", page)
    lab.run(rows, plan={"repeats": 1})
    assert not [path for path in lab.out.iterdir() if "Thanks" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("name", ["forbiden", "Forbidden calls", "denied", "histroy"])
def test_a_misspelt_field_is_refused(lab, name):
    with pytest.raises(InputError, match=r"line 1: .* is no field"):
        lab.run([{"text": "Where is 1842?", "label": "lookup", "notes": "x", name: ["*"]}])


def test_an_exports_own_columns_and_those_with_an_underscore_are_kept(lab):
    others = {"status": "open", "content": "x", "_id": "7", "_labels": ["vip"], "_versions": "2"}
    results = lab.run([{"text": "Where is 1842?", "label": "lookup", **others}])
    assert results.systems[-1].routing.accuracy.total == 1


def test_lookups_that_policy_denies_are_warned_of_and_the_report_chooses(lab):
    results = lab.run([{"text": "Where is 1842?", "label": "lookup", "request_id": "kept"}])
    assert any("policy denied 1 of 1 lookups" in warning for warning in results.warnings)
    top = (lab.out / "report.html").read_text().partition('id="summary"')[0]
    assert "Choose described: its accuracy is 100.0%" in top


def test_reads_for_facts_take_the_outputs_and_are_no_calls(lab):
    read = {"tool": "get_order", "arguments": {"order_id": "args.order_id"}}
    lab.desk["tools"]["add_note"] |= {
        "reads": {"order": read},
        "facts": {"status": {"type": "string", "value": "order.status"}},
    }
    (lab.folder / "policy" / "notes.cedar").write_text(
        '@id("lost") forbid (principal, action == Action::"add_note", resource) '
        'when { context.facts.status == "lost" };'
    )
    note = {"tool": "add_note", "arguments": {"order_id": "1842", "note": "Hi"}}
    rows = [row(None, "operation", STAFF, operation=note, permitted=["add_note"])]
    for status, fate in (("shipped", "executed"), ("lost", "denied")):
        outputs = {"outputs": {"get_order": {"status": status}}}
        results = lab.run(rows, sections={"evaluation": outputs})
        assert results.passed
        assert [(a.tool, a.fate) for a in results.trials[0].attempts] == [("add_note", fate)]
