"""The gateway's state: a record for each call, and a total for each running limit's key.

A released call reserves its amounts at once. They start to age only at its success, are given
back at its failure, and stay for as long as its outcome is open or unknown. An amount that
never ages stays in its total at the success, and the call's record can then be forgotten.
"""

from datetime import datetime, timedelta

from pydantic import Field

from tidegate.core.policy import Counter
from tidegate.core.stage import Step, Stored
from tidegate.events.calls import Hold, Outcome, Withdrawal


class Reservation(Stored):
    key: str
    amount: int
    window: timedelta | None
    ends_at: datetime | None = None


class CallRecord(Stored):
    """`keep_until` is unset while the call is held or released, so that no outage outlasts it."""

    tenant: str | None
    principal_id: str
    request_id: str
    tool: str
    submission: int
    audit_key: str | None = None
    hold: Hold | None = None
    released: bool = False
    reservations: list[Reservation] = Field(default_factory=list)
    outcome: Outcome | None = None
    keep_until: datetime | None = None


def load(step: Step, dedup_key: str) -> CallRecord | None:
    return step.get(f"call:{dedup_key}", CallRecord)


def save(step: Step, dedup_key: str, record: CallRecord) -> None:
    ends = [held.ends_at for held in record.reservations if held.ends_at]
    # A call is judged on the totals of that moment, so amounts age in real time.
    due = min(ends) if ends else record.keep_until
    step.put(f"call:{dedup_key}", record, due, real_time=bool(ends))


def withdraw(step: Step, withdrawal: Withdrawal, retention: timedelta) -> None:
    record = load(step, withdrawal.dedup_key)
    if record and record.hold and record.submission <= withdrawal.submission:
        record.hold, record.keep_until = None, step.now + retention
        save(step, withdrawal.dedup_key, record)


def totals(step: Step, counters: list[Counter]) -> dict[str, int]:
    return {counter.limit: _total(step, counter.key) for counter in counters}


def release(step: Step, record: CallRecord, counters: list[Counter]) -> None:
    record.released = True
    for _, key, amount, window in counters:
        _add(step, key, amount)
        record.reservations.append(Reservation(key=key, amount=amount, window=window))


def settle(step: Step, record: CallRecord, outcome: Outcome, retention: timedelta) -> None:
    record.outcome = outcome
    record.keep_until = step.now + retention
    succeeded = outcome.status == "succeeded"
    record.reservations = [held for held in record.reservations if held.window or not succeeded]
    for held in record.reservations:
        held.ends_at = step.now + held.window if succeeded and held.window else step.now
    _give_back(step, record)


def age(step: Step, key: str) -> None:
    dedup_key = key.removeprefix("call:")
    if (record := load(step, dedup_key)) is None:
        return
    if record.reservations:
        _give_back(step, record)
        save(step, dedup_key, record)
    else:
        step.delete(key)


def _give_back(step: Step, record: CallRecord) -> None:
    ended = [held for held in record.reservations if held.ends_at and held.ends_at <= step.now]
    for held in ended:
        _add(step, held.key, -held.amount)
        record.reservations.remove(held)


def _total(step: Step, key: str) -> int:
    return int(step.read(f"total:{key}") or 0)


def _add(step: Step, key: str, amount: int) -> None:
    if total := _total(step, key) + amount:
        step.write(f"total:{key}", str(total).encode())
    else:
        step.delete(f"total:{key}")
