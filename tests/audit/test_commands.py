"""The commands on an export, with no broker."""

import pytest

from tests.support.auditing import SECRET, edit, evidence_of, exported, find
from tests.support.desks import copy_example
from tests.support.world import AGENT, OTHER_AGENT, SUPERVISOR, World, cancel_shipment, refund
from tidegate.settings import EXAMPLE_DESK


@pytest.fixture
def file(evidence, tmp_path):
    return exported(evidence, tmp_path / "audit.jsonl")


def test_show_tells_an_approved_refund_in_order(audit, day, file):
    header, *lines = audit("show", "held", "--file", file).out.splitlines()
    call = 'refund_order(order_id="1842", amount_cents=6000) for agent-4 [support]'
    basis = (
        "refunded_24h was 6000; rules large-refunds, staff-use-tools; "
        f"policy version 1 ({day.policy.hash[:12]})"
    )
    assert header == "Request held from agent-4"
    assert [line.split(maxsplit=2)[2] for line in lines] == [
        "Routed to operation by a rule",
        f"ASK {call} (approval_required); origin client; {basis}",
        "Approval of refund_order waits for a person (approval_required)",
        f"ALLOW {call}; origin client; approver sup-1 [supervisor]; {basis}",
        "Command approve from agent-5 [support] refused (role_required)",
        "Approval of refund_order approved by sup-1",
        "Command approve from sup-1 [supervisor] accepted",
        "Dispatched refund_order, attempt 1",
        "refund_order succeeded after 1 attempt",
        "The gateway recorded that refund_order succeeded",
        "Result: completed; 0 decision calls, 0 chat calls, $0",
        "Command reject from sup-1 [supervisor] refused (already_decided)",
    ]


@pytest.mark.parametrize(
    ("request_id", "words"),
    [
        ("lookup", "by model local-7; it chose lookup with margin 0.500, against 0.2 needed"),
        ("huge", "(forbidden); origin client; rule refund-ceiling"),
        ("note", "note=<text>"),
        ("unsure", "Review resolved by agent-4: draft"),
        ("proposed", "The chat model proposed 1 call"),
        ("lost", "cancel_shipment succeeded after 1 attempt, on a person's word"),
    ],
)
def test_show_names_what_decided(audit, file, request_id, words):
    shown = audit("show", request_id, "--file", file).out
    assert words in shown
    assert SECRET not in shown


def test_show_keeps_apart_requests_that_share_an_id(audit, tmp_path):
    world = World()
    for who in (AGENT, OTHER_AGENT):
        world.request("r", who, operation=refund(1))
    file = exported(evidence_of(world), tmp_path / "a.jsonl")
    assert audit("show", "r", "--file", file).out.count("Request r from") == 2
    lines = audit("show", "r", "--file", file, "--principal", "agent-5", "--json").lines
    assert {line["principal_id"] for line in lines} == {"agent-5"}


def test_show_includes_a_late_success_and_no_escape_codes(audit, tmp_path):
    world, name = World(), 'é"\x1b[2J\x9b\n'
    world.request(name, AGENT | {"id": name}, operation=cancel_shipment())
    job = world.next_job()
    world.wait(minutes=5)
    world.decide("resolve", SUPERVISOR, name, outcome="failed")
    world.end_job("succeeded", job)
    file = exported(evidence_of(world), tmp_path / "a.jsonl")
    for command in (["show", name], ["show", name, "--json"], ["verify"], ["verify", "--json"]):
        out = audit(*command, "--file", file).out
        assert "late_success" in out
        assert out.replace("\n", "").isprintable()


def test_verify_saves_heads_and_keeps_them_from_a_damaged_log(audit, evidence, file, tmp_path):
    heads = tmp_path / "heads.json"
    ran = audit("verify", "--file", file, "--save-heads", heads)
    assert (ran.status, ran.out.splitlines()[-1]) == (0, "Verified.")
    saved = heads.read_text()
    del evidence[find(evidence, "router", kind="result", request_id="lost")]
    exported(evidence, file)
    ran = audit("verify", "--file", file, "--heads", heads, "--save-heads", heads, "--json")
    assert (ran.status, ran.lines[0]["faults"]) == (1, {"cut": 1})
    assert heads.read_text() == saved


def test_verify_fails_on_an_edit(audit, evidence, file):
    edit(evidence, find(evidence, "router"), "small", "other")
    ran = audit("verify", "--file", exported(evidence, file))
    assert ran.status == 1
    assert ran.out.startswith("edited: router/0 #1: ")


def test_a_filtered_export_never_passes_for_the_whole_log(audit, file, tmp_path):
    part = tmp_path / "part.csv"
    assert audit("export", "--file", file, "--tool", "refund_order", "--out", part).status == 0
    ran = audit("verify", "--file", part)
    assert (ran.status, "filtered (tool refund_order)" in ran.err) == (2, True)
    ran = audit("verify", "--file", part, "--partial", "--json")
    assert (ran.status, ran.lines[0]["status"]) == (0, "partial")
    assert audit("verify", "--file", part, "--partial", "--save-heads", tmp_path / "h").status == 2
    before = part.read_bytes()
    assert audit("export", "--file", part, "--tenant", "acme", "--out", part).status == 2
    assert part.read_bytes() == before


def test_export_writes_to_standard_output(audit, file):
    assert audit("export", "--file", file).out == file.read_text()


def test_replay_reports_changes_counts_and_what_it_cannot_know(audit, file, tmp_path):
    folder = copy_example(tmp_path / "desk", facts=False).with_name("policy")
    risk = folder / "risk.cedar"
    risk.write_text(risk.read_text().replace("> 10000", "> 5000"))
    arguments = ["replay", "--file", file, "--policy", folder, "--margin", "0.05"]
    arguments += ["--config", folder.parent]
    *changes, summary = audit(*arguments, "--json").lines
    assert [change["request_id"] for change in changes] == ["unsure", "small"]
    assert summary["approvals"] == {"was": 2, "now": 3, "change": 1}
    assert summary["reviews"] == {"was": 1, "now": 0, "change": -1}
    text = audit(*arguments, "--limit", "1").out
    assert "route: review -> draft" in text
    assert "and 1 more" in text
    assert "Cannot know (1): whether a person would have approved" in text
    assert "Changed: nothing." in audit(*arguments, "--since", "2030-01-01T03:00+01:00").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "nobody"], "no request 'nobody'"),
        (["replay"], "--policy DIR, --margin X"),
        (["replay", "--margin", "nan"], "from 0 to 1"),
        (["replay", "--policy", "missing"], "takes a folder"),
        (["export", "--since", "01/02/2030"], "is not a date"),
        (["export", "--since", "2030-01-01 09:00"], "has no zone"),
        (["export", "--since", "1d", "--until", "2d"], "before --until"),
        (["export", "--out", "missing/audit.jsonl"], "Cannot write"),
        (["export", "--training"], "takes no --file"),
        (["verify", "--heads", EXAMPLE_DESK], "not a file that --save-heads wrote"),
    ],
)
def test_bad_usage_names_its_cause(audit, file, arguments, message):
    ran = audit(*arguments, "--file", file)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
