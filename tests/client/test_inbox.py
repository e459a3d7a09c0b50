from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tidegate.client import Inbox, Record
from tidegate.events import Approval, Reason

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def record(name, kind, minute, urgency=None):
    approval = Approval(
        approval_id=name,
        kind=kind,
        state="pending",
        request_id=name,
        principal_id="p",
        reason=Reason(code="c", message="m"),
        urgency=urgency,
        opened_at=NOON + timedelta(minutes=minute),
    )
    return Record("approvals", 0, minute, NOON, name, {}, approval)


def test_reviews_come_by_urgency_after_unknown_outcomes_and_held_calls():
    inbox = Inbox()
    for each in [
        record("unrated", "review", 0),
        record("calm", "review", 1, 0.1),
        record("urgent", "review", 2, 0.9),
        record("later call", "tool_call", 4, 0.9),
        record("call", "tool_call", 3),
        record("unknown", "unknown_outcome", 5),
    ]:
        inbox.apply(each)
    order = [approval.approval_id for approval in inbox.pending()]
    assert order == ["unknown", "call", "later call", "urgent", "calm", "unrated"]


def test_the_latest_snapshot_counts_when_an_item_changes_or_opens_again():
    inbox, first = Inbox(), record("a", "tool_call", 0)

    def pending_after(**change):
        inbox.apply(replace(first, event=first.event.model_copy(update=change)))
        return [approval.approved_by for approval in inbox.pending()]

    assert pending_after() == [[]]
    assert pending_after(approved_by=["sup-1"]) == [["sup-1"]]
    assert pending_after(state="approved") == []
    assert pending_after() == [[]]


def test_an_unreadable_record_is_no_tombstone():
    inbox = Inbox()
    inbox.apply(record("a", "review", 0))
    inbox.apply(Record("approvals", 0, 1, NOON, "a", {}, None, "The JSON is broken."))
    assert len(inbox.pending()) == 1
