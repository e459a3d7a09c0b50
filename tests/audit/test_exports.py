import csv
import io
import json
import re
from datetime import timedelta

import pytest

from tests.support.auditing import SECRET, edit, evidence_of, exported, faults, find, report_on
from tests.support.world import AGENT, CUSTOMER, START, SUPERVISOR, World, refund
from tidegate._support.rows import read_rows
from tidegate.audit.evidence import Filter
from tidegate.audit.exports import read_export
from tidegate.audit.training import write_training
from tidegate.decisions.local.examples import read_examples
from tidegate.errors import InputError
from tidegate.events.audit import AuditRecord, read_entry

BOTH = pytest.mark.parametrize("name", ["audit.jsonl", "audit.csv"])
HOSTILE = [
    "=1+1",
    "+1",
    "-1",
    "@SUM(1)",
    " =1",
    "\t=1",
    "a;=1+1",
    "a\n=1",
    "\x1b[2J\x9b\u202e",
    'é",',
]


@BOTH
def test_an_export_verifies_as_its_source_does_and_holds_no_free_text(evidence, tmp_path, name):
    path = exported(evidence, tmp_path / name)
    assert report_on(read_export(path)) == report_on(evidence)
    assert SECRET not in path.read_text()


@BOTH
def test_tampering_before_the_export_survives_it(evidence, tmp_path, name):
    edit(evidence, find(evidence, "router"), "{", "[")
    assert faults(read_export(exported(evidence, tmp_path / name))) == {
        "edited": 1,
        "unreadable": 1,
    }


@BOTH
def test_a_byte_order_mark_line_ends_and_blank_lines_change_nothing(evidence, tmp_path, name):
    path = exported(evidence, tmp_path / name)
    path.write_bytes(("\ufeff\r\n" + path.read_text().replace("\n", "\r\n\r\n")).encode())
    assert report_on(read_export(path)) == report_on(evidence)


@BOTH
@pytest.mark.parametrize("lost", [-1, -2])
def test_a_lost_line_that_no_chain_covers_is_missed(evidence, tmp_path, name, lost):
    path = exported(evidence, tmp_path / name)
    lines = path.read_text().splitlines(keepends=True)
    del lines[lost]
    path.write_text("".join(lines))
    assert faults(read_export(path)) == {"export_incomplete": 1}


def test_the_readable_columns_of_a_table_are_checked_too(evidence, tmp_path):
    path = exported(evidence, tmp_path / "audit.csv")
    path.write_text(path.read_text().replace(",DENY,", ",ALLOW,"))
    assert faults(read_export(path)) == {"edited_row": 1}


@pytest.mark.parametrize(
    ("chosen", "requests"),
    [
        ({"tenant": "acme"}, {"note"}),
        ({"principal": "cust-17"}, {"lookup", "unsure"}),
        ({"principal": "sup-1"}, {"held", "lost", None}),
        ({"tool": "refund_order"}, {"small", "held", "huge", "proposed", None}),
        ({"since": START + timedelta(minutes=70)}, {"proposed", "lost"}),
        ({"until": START + timedelta(minutes=20)}, {"small"}),
        ({"tool": "nothing"}, set()),
    ],
)
def test_a_filter_picks_its_requests_and_is_not_taken_for_tampering(
    evidence, tmp_path, chosen, requests
):
    items = list(read_export(exported(evidence, tmp_path / "part.jsonl", **chosen)))
    assert {read_entry(i).request_id for i in items if isinstance(i, AuditRecord)} == requests
    assert faults(items, report_on(evidence).heads) == {}


def test_an_approvers_export_does_not_count_others_calls_against_limits(tmp_path):
    world = World()
    for request_id in ("first", "second"):
        world.request(request_id, operation=refund(20_000))
        world.decide("approve", SUPERVISOR, request_id)
        world.end_job()
        world.wait(days=2)
    path = exported(evidence_of(world), tmp_path / "part.jsonl", principal="sup-1")
    assert faults(read_export(path)) == {}


def test_a_span_of_time_still_has_unbroken_chains(evidence, tmp_path):
    del evidence[find(evidence, "router", request_id="proposed", kind="draft")]
    path = exported(evidence, tmp_path / "part.jsonl", since=START + timedelta(minutes=15))
    assert faults(read_export(path)) == {"removed": 1}


@BOTH
def test_hostile_names_stay_text(tmp_path, name):
    world = World()
    for text in HOSTILE:
        world.request(text, AGENT | {"id": text}, operation={"tool": text})
    path = exported(evidence_of(world), tmp_path / name)
    assert faults(read_export(path)) == {}
    content = path.read_text()
    assert content.replace("\n", "").isprintable()
    if name.endswith("csv"):
        for delimiter in ",;":
            cells = [
                c for row in csv.reader(io.StringIO(content), delimiter=delimiter) for c in row
            ]
            assert not [cell for cell in cells if re.match(r"\s*[=+\-@]", cell)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "does not start as an audit export"),
        (b"type;at\n", "does not start as an audit export"),
        (b'{"text": "hello"}\n', "does not start as an audit export"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'{"type":"scope","format":2,"taken_at":"2030-01-01T00:00:00Z"}', "Upgrade"),
        (b'{"type":"scope","taken_at":"2030-01-01T00:00:00Z"}\n' * 2, "more than one export"),
        pytest.param(b"{" * 2**24, "over 16 MiB", id="endless"),
    ],
)
def test_what_is_no_export_is_refused(tmp_path, content, message):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_export(path))


def training(world, path, **chosen):
    snapshots = [(record.key, record.event) for record in world.records["approvals"]]
    with path.open("w", newline="") as out:
        return write_training(snapshots, Filter(**chosen), path.suffix[1:], out)


def reviewed(*decisions):
    world = World()
    for number, (text, fields) in enumerate(decisions):
        world.request(f"r-{number}", CUSTOMER, text=text)
        world.route("review")
        if fields is not None:
            world.decide("review" if fields else "reject", AGENT, f"r-{number}", **fields)
        world.questions.clear()
        world.wait(seconds=1)
    return world


@BOTH
def test_reviewers_decisions_are_rows_that_train_reads(tmp_path, name):
    wanted = [
        ("Où est 1842,\nplease?", {"route": "lookup"}, "lookup"),
        ("Order 1842?", {"route": "lookup"}, "lookup"),
        ("Thanks", {"route": "draft"}, "draft"),
        ("Lovely mug", {"route": "draft"}, "draft"),
        ("I will sue", {"reply": "Call us."}, "review"),
        ("Refund me", {"operation": refund(5)}, "review"),
    ]
    world = reviewed(*(row[:2] for row in wanted), ("Rejected", {}), ("Undecided", None))
    while world.jobs:  # A review closes once the reviewer's call has succeeded.
        world.end_job(output={"item": "mug", "status": "shipped"})
    assert training(world, tmp_path / name) == 6
    rows = [(row.get("text"), row.get("label")) for row in read_rows(tmp_path / name)]
    assert sorted(rows) == sorted((text, label) for text, _, label in wanted)
    read_examples(tmp_path / name, None)


def test_training_rows_obey_filters_and_erasure(tmp_path):
    world, path = reviewed(("One", {"reply": "."}), ("Two", {"reply": "."})), tmp_path / "t.jsonl"
    assert training(world, path, tenant="acme") == 0
    assert training(world, path, since=START + timedelta(seconds=1)) == 1
    assert json.loads(path.read_text())["text"] == "Two"
    world.wait(days=8)
    assert training(world, path) == 0
