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


def test_an_unreadable_record_is_no_tombstone():
    inbox = Inbox()
    inbox.apply(record("a", "review", 0))
    inbox.apply(Record("approvals", 0, 1, NOON, "a", {}, None, "The JSON is broken."))
    assert len(inbox.pending()) == 1
