import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.auditing import (
    busy_day,
    edit,
    evidence_of,
    exported,
    faults,
    find,
    rechained,
    report_on,
)
from tests.support.world import refund
from tidegate.events.audit import AuditRecord, link_hash


def records(evidence):
    return [index for index, item in enumerate(evidence) if isinstance(item, AuditRecord)]


def without(evidence, indexes):
    return [item for index, item in enumerate(evidence) if index not in indexes]


@pytest.mark.parametrize("partitions", [1, 3])
def test_an_untouched_log_passes_with_nothing_left_unchecked(partitions):
    world = busy_day(partitions=partitions)
    report = report_on(evidence_of(world))
    assert report.findings == []
    assert not report.unchecked
    assert report.checked["records"] == len(world.records["audit"])
    assert [report.checked[name] for name in ("verdicts", "effects", "approvals")] == [9, 6, 2]


def test_an_edited_record_is_named(evidence):
    index = find(evidence, "router", kind="command", accepted=False)
    edit(evidence, index, "agent-5", "agent-6")
    (finding,) = report_on(evidence).findings
    assert (finding.code, finding.where) == ("edited", f"router/0 #{evidence[index].sequence}")


def test_an_edit_with_a_fresh_hash_breaks_the_next_link(evidence):
    index = find(evidence, "router", kind="command", accepted=False)
    edit(evidence, index, "agent-5", "agent-6")
    link = evidence[index].model_dump(exclude={"hash"})
    evidence[index] = AuditRecord(**link, hash=link_hash(**link))
    assert faults(evidence) == {"broken_link": 1}


def test_whichever_record_is_removed_it_is_missed(evidence):
    heads = report_on(evidence).heads
    last = {head.hash for head in heads}
    for index in records(evidence):
        expected = "cut" if evidence[index].hash in last else "removed"
        assert expected in faults(without(evidence, {index}), heads), evidence[index]


def test_reordered_records_are_told_from_removed_ones(evidence):
    first = find(evidence, "router", kind="route")
    second = find(evidence, "router", kind="result")
    evidence[first], evidence[second] = evidence[second], evidence[first]
    assert faults(evidence) == {"reordered": 1}


def test_a_record_written_twice_is_found(evidence):
    assert faults([*evidence, evidence[find(evidence, "router")]]) == {"repeated": 1}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("2030-", "2029-", "time_reversed"),
        ('"result"', '"other"', "unreadable"),
        ('00Z"', '00"', "unreadable"),
    ],
)
def test_a_chained_entry_must_still_make_sense(evidence, old, new, code):
    edit(evidence, find(evidence, "router", kind="result"), old, new)
    assert faults(rechained(evidence)) == {code: 1}


def test_only_saved_heads_show_a_full_rewrite(evidence):
    heads = report_on(evidence).heads
    rewritten = evidence.copy()
    edit(rewritten, find(evidence, "router", kind="command", accepted=False), "agent-5", "agent-6")
    assert faults(rechained(rewritten)) == {}
    assert faults(rechained(rewritten), heads) == {"rewritten": 1}


def test_only_saved_heads_show_a_cut_tail(evidence):
    cut = without(evidence, {find(evidence, "router", kind="result", request_id="lost")})
    assert faults(cut) == {}
    assert faults(cut, report_on(evidence).heads) == {"cut": 1}


def test_heads_still_match_once_the_log_has_grown():
    world = busy_day()
    heads = report_on(evidence_of(world)).heads
    world.request("later", operation=refund(1, "3003"))
    report = report_on(evidence_of(world), heads)
    assert (report.findings, report.checked["saved_heads"]) == ([], len(heads))


def test_retention_is_no_fault_wherever_it_cuts(day):
    evidence = evidence_of(day, trimmed=[0])
    indexes = records(evidence)
    for count in range(1, len(indexes) + 1):
        report = report_on(without(evidence, set(indexes[:count])))
        assert report.findings == [], count
        assert report.unchecked


def test_retention_excuses_only_the_chains_on_the_partition_that_it_cut():
    world = busy_day(partitions=8)
    firsts = {}
    for record in world.records["audit"]:
        assert record.partition == record.event.task // 4
        if record.event.stage == "router":
            firsts.setdefault(record.partition, record.event)
    for partition, first in firsts.items():
        for trimmed in (0, 1):
            evidence = [item for item in evidence_of(world, trimmed=[trimmed]) if item != first]
            assert ("removed" in faults(evidence)) == (trimmed != partition)
    assert firsts.keys() == {0, 1}


def test_the_outbox_may_have_aged_out_before_the_audit_topic(day):
    report = report_on(evidence_of(day)[: -len(day.records["outbox"])])
    assert (report.findings, dict(report.unchecked)) == ([], {"allow_effect": 6})


@pytest.mark.parametrize(("days", "expected"), [(30, {"cut": 3}), (401, {})])
def test_deleting_a_saved_head_is_retention_only_once_it_is_old(day, evidence, days, expected):
    heads = report_on(evidence).heads
    later = evidence_of(day, trimmed=[0], taken_at=day.now + timedelta(days=days))
    assert faults(without(later, set(records(later))), heads) == expected


def test_the_manuals_script_checks_a_chain_with_none_of_our_code(evidence, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/reference/audit-log.md").read_text()
    script, _ = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert "tidegate" not in script

    def run(evidence):
        path = exported(evidence, tmp_path / "audit.jsonl")
        command = [sys.executable, "-I", "-S", "-c", script, path]
        return subprocess.run(command, capture_output=True, text=True)

    edit(evidence, find(evidence, "router", request_id="huge"), "huge", "größer 💶")
    evidence = rechained(evidence)
    heads = {f"{h.stage} {h.task} {h.sequence} {h.hash}" for h in report_on(evidence).heads}
    assert set(run(evidence).stdout.splitlines()) == heads
    edit(evidence, find(evidence, "gateway"), "6000", "600")
    assert "edited" in run(evidence).stderr
