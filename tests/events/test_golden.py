"""What an earlier release stored opens whole, and its open requests still come to their end."""

import json
import zlib
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.events.golden import ORDER, TWO_PEOPLE
from tests.support.world import AGENT, OTHER_SUPERVISOR, SUPERVISOR, World, cancel_shipment, refund
from tidegate.core.policy import Policy
from tidegate.core.stage import Step
from tidegate.events.audit import link_hash, read_entry
from tidegate.events.codec import PUBLIC_EVENTS, STAGE_EVENTS, Codec, decode_stage_event
from tidegate.runtime.changelog import (
    BODY,
    DUE,
    FORMAT,
    NO_DUE,
    PROGRESS,
    REAL_TIME_FORMAT,
    Progress,
    moment_of,
)

FILES = sorted(Path(__file__).parent.glob("golden-*.jsonl"))
PUBLIC = {event.__name__: event for event in PUBLIC_EVENTS}


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def rows(request):
    return read(request.param)


def decoded(rows, name=None):
    for row in rows:
        if "event" in row and name in (None, row["event"]):
            headers = {header: value.encode() for header, value in row["headers"].items()}
            for value in map(b64decode, row["values"]):
                if row["event"] in PUBLIC:
                    yield Codec().decode(PUBLIC[row["event"]], value), row["fields"]
                else:
                    yield decode_stage_event(value, headers), row["fields"]


def holds(new, old):
    """A later release may add fields, and lose none."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_every_event_has_a_golden_record():
    kept = {row.get("event") for path in FILES for row in read(path)}
    assert kept >= {*PUBLIC, *(event.__name__ for event in STAGE_EVENTS.values())}


def test_events_open_whole(rows):
    for event, fields in decoded(rows):
        assert holds(event.model_dump(mode="json"), fields), fields


def test_audit_entries_and_policies_open_and_keep_their_hashes(rows):
    for r, _ in decoded(rows, "AuditRecord"):
        assert link_hash(r.stage, r.task, r.sequence, r.previous, r.entry) == r.hash
        assert holds(read_entry(r).model_dump(mode="json"), json.loads(r.entry))
    (record, _), *_ = decoded(rows, "PolicyRecord")
    assert Policy(record.bundle).hash == record.hash


def restored(rows, world, desk=None):
    rows = [row for row in rows if row.get("desk") == desk]
    (progress,) = (row for row in rows if "progress" in row)
    assert b64decode(progress["progress"]) == PROGRESS
    world.now = Progress.model_validate_json(b64decode(progress["value"])[BODY]).now
    for row in (row for row in rows if "stage" in row):
        value, state = b64decode(row["value"]), world.states[row["stage"], row["task"]]
        assert value[:1] in (FORMAT, REAL_TIME_FORMAT)
        due = None if value[DUE] == NO_DUE else datetime.fromtimestamp(moment_of(value[DUE]), UTC)
        step = Step(state, world.now)
        step.write(row["key"], value[BODY], due, real_time=value[:1] == REAL_TIME_FORMAT)
        world._commit(state, step)
    world._offsets.update(requests=1000, commands=1000)
    world.deploy(world.desk, world.policy)
    return world


def test_stored_state_carries_on(rows, request, monkeypatch):
    if request.node.callspec.id == "golden-1":  # Its rows were given their tasks by CRC-32.
        monkeypatch.setattr(
            "tidegate.core.memory.partition_of", lambda key, count: zlib.crc32(key) % count
        )
    world = restored(rows, World())

    def approval_of(request_id):
        cards = (card for card, _ in decoded(rows, "Approval"))
        return next(card.approval_id for card in cards if card.request_id == request_id)

    assert world.request("done", operation=refund(6000)).original.status == "completed"
    assert world.request("limit", operation=refund(5000)).status == "pending_approval"
    assert world.request("overtaken", operation=refund(1)).status == "cancelled"

    world.command("approve", SUPERVISOR, approval_id=approval_of("held"))
    world.command("review", AGENT, approval_id=approval_of("review"), reply="Which order?")
    world.command("resume", SUPERVISOR, tool="add_note")
    sent = [world.end_job().effect for _ in range(3)]
    assert [effect.request_id for effect in sent] == ["held", "queued", "in-flight"]
    assert sent[1].arguments["note"] == "Café"

    *_, (question, _) = decoded(rows, "DraftQuestion")
    world.draft(question=question, reply="We are sorry.")
    assert world.result("drafting").calls[0].output == {"status": "shipped"}
    unknown = world.request("unknown", operation=cancel_shipment())
    world.command(
        "resolve", SUPERVISOR, approval_id=unknown.original.approval_id, outcome="succeeded"
    )
    names = ("held", "review", "queued", "in-flight", "drafting", "unknown")
    assert {world.result(name).status for name in names} == {"completed"}

    world.wait(days=30)
    kept = {key.partition(":")[0] for state in world.states.values() for key in state.values}
    assert kept == {"task", "chain", "mark", "lane"}


@pytest.mark.parametrize("path", FILES[1:], ids=lambda path: path.stem)
def test_stored_votes_and_readings_carry_on(path):
    rows = read(path)
    world = restored(rows, World(TWO_PEOPLE, facts=True), "facts")
    card = next(card for card, _ in decoded(rows, "Approval") if card.request_id == "voted")
    world.command("approve", OTHER_SUPERVISOR, approval_id=card.approval_id)
    while job := world.next_job():
        world.end_job(job=job, output=ORDER)
    assert {world.result(name).status for name in ("voted", "reading")} == {"completed"}
