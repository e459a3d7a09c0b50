"""Facts, votes, amendments and observed rules, verified and replayed with no target."""

import pytest

from tests.support.auditing import edit, evidence_of, exported, faults, find, rechained
from tests.support.hotel import CREDITS, GUEST, MANAGERS, OUTSIDER, RULES, Hotel, hotel_desk
from tidegate.audit.log import Log
from tidegate.audit.replay import replay
from tidegate.audit.timeline import describe
from tidegate.console.trail import Trail

ONE, TWO, THREE = MANAGERS
STRICT = RULES.replace('@ask("manager")', '@ask("manager") @approvals("2")') + (
    f'@id("tiny") @observe forbid {CREDITS} when {{ context.facts.cents < 500 }};'
)


@pytest.fixture(scope="module")
def hotel():
    hotel = Hotel(STRICT)
    for name, amount, who in [("tiny", 1, GUEST), ("outsider", 1, OUTSIDER), ("over", 900, GUEST)]:
        hotel.credit(amount, who, name)
    hotel.credit(1, request_id="absent", stay="S9")
    hotel.credit(200, request_id="voted")
    hotel.decide("approve", ONE, "voted")
    hotel.decide("approve", TWO, "voted")
    hotel.credit(200, request_id="lowered")
    hotel.decide("approve", ONE, "lowered", arguments={"amount": 150})
    hotel.decide("approve", TWO, "lowered")
    while hotel.jobs:
        hotel.end_job()
    hotel.system[7] = "down"
    hotel.credit(1, request_id="unread")
    assert hotel.credited == [1, 200, 150]
    return hotel


def replayed(hotel, rules, **desk):
    changes = []
    with Log(evidence_of(hotel)) as log:
        replay(log, hotel_desk(rules, **desk)[1], on_change=changes.append)
    return [(change.request_id, change.was, change.now, change.unknown) for change in changes]


def test_it_verifies(hotel):
    assert faults(evidence_of(hotel)) == {}


@pytest.mark.parametrize(
    ("where", "old", "new", "fault"),
    [
        ({"request_id": "over", "ruling": "DENY"}, '"paid":45000', '"paid":99000', "wrong_verdict"),
        ({"observed": ["tiny"]}, '"observed":["tiny"]', '"observed":[]', "wrong_verdict"),
        (
            {"request_id": "voted", "rules": ["large", "staff"], "ruling": "ALLOW"},
            ONE["id"],
            TWO["id"],
            "wrong_verdict",
        ),
        (
            {"request_id": "voted", "rules": ["large", "staff"], "ruling": "ALLOW"},
            ONE["id"],
            THREE["id"],
            "invalid_approval",
        ),
    ],
    ids=["a fact", "an observation", "one person twice", "a vote that nobody cast"],
)
def test_a_forgery_is_found(hotel, where, old, new, fault):
    evidence = evidence_of(hotel)
    edit(evidence, find(evidence, "gateway", **where), old, new)
    assert faults(rechained(evidence)) == {fault: 1}


def test_show_tells_of_them(hotel):
    told = "\n".join(describe(e) for kind in ("verdict", "approval") for e in hotel.entries(kind))
    assert 'facts cents=100, paid=45000, guest="kim", damaged=false, remark=<text>' in told
    assert "a read for the facts of credit" in told
    assert "would have been stopped by tiny (observed)" in told
    assert "approved by manager-0 and manager-1" in told
    assert "replaced by manager-0, who changed amount" in told


def test_replay_judges_the_recorded_facts(hotel):
    assert replayed(hotel, STRICT + "// A comment.") == []
    assert replayed(hotel, STRICT.replace("@observe ", "")) == [("tiny", "ALLOW", "DENY", [])]


@pytest.mark.parametrize(
    ("rule", "facts"),
    [
        ("context.facts.late", {"late": {"type": "boolean", "value": "stay.late"}}),
        ('context.facts.remark == "VIP"', {}),
        ("false", {"paid": {"value": "stay.paid / 100"}}),
    ],
    ids=["new", "only a digest", "computed in another way"],
)
def test_replay_says_where_it_needs_a_fact_that_was_never_recorded(hotel, rule, facts):
    rules = f'{STRICT}@id("new") forbid {CREDITS} when {{ {rule} }};'
    changes = replayed(hotel, rules, tools={"credit": {"facts": facts}})
    assert ("tiny", "ALLOW", None, ["facts"]) in changes


def test_observed_lists_what_a_rule_would_have_stopped(hotel, audit, tmp_path):
    export = exported(evidence_of(hotel), tmp_path / "audit.jsonl")
    (line,) = audit("observed", "--file", export, "--json").lines
    assert (line["rule"], line["request_id"], line["ruling"]) == ("tiny", "tiny", "ALLOW")
    assert "tiny: would have stopped 1, failed on 0." in audit("observed", "--file", export).out


def test_observed_counts_a_held_call_once_even_if_it_matches_only_at_its_approval(audit, tmp_path):
    watch = f'@id("sum") @observe forbid {CREDITS} when {{ context.totals.credited > 25000 }};'
    hotel = Hotel(RULES + watch)
    hotel.credit(200, request_id="at-approval")
    hotel.credit(90, request_id="small")
    hotel.decide("approve", ONE, "at-approval")
    hotel.credit(120, request_id="both-times")
    hotel.decide("approve", ONE, "both-times")
    assert hotel.credited == [90, 200, 120]
    export = exported(evidence_of(hotel), tmp_path / "audit.jsonl")
    lines = audit("observed", "--file", export, "--json").lines
    assert [line["request_id"] for line in lines] == ["at-approval", "both-times"]


def test_the_console_too_leaves_out_a_call_that_was_denied_anyway(hotel):
    matched = [entry for entry in hotel.entries("verdict") if entry.observed]
    assert {entry.ruling for entry in matched} == {"ALLOW", "DENY"}
    for entry in matched:
        trail = Trail(None, entry.at)
        trail.note_entry(entry)
        assert len(trail.observed) == (entry.ruling == "ALLOW")


def test_observed_warns_of_an_export_that_is_cut_short(hotel, audit, tmp_path):
    export = tmp_path / "audit.jsonl"
    exported(evidence_of(hotel), export)
    export.write_text("".join(export.read_text().splitlines(keepends=True)[:3]))
    assert "some records could not be read" in audit("observed", "--file", export).err


def test_replay_keeps_the_denial_for_a_missing_fact_that_no_rule_reads():
    hotel = Hotel()
    del hotel.system["S1"]["remark"]
    hotel.credit(1)
    assert hotel.ending() == ("denied", "policy_error")
    assert replayed(hotel, RULES + "// A comment.") == []
