"""The router's state of format 1, where six fields together said what a request waited for."""

from datetime import datetime, timedelta
from typing import Any

Json = dict[str, Any]

# Format 1 gave up on a question after minutes. The stop for the upgrade must not count against it.
_TIME_TO_QUEUE = timedelta(hours=12)


def request(old: Json) -> Json:
    past = {"content_hash": old["content_hash"], "approvals": old["approvals"]}
    if (opened := old["open"]) is None:
        return {"state": {"name": "final", "result": old["final"]}, "past": past}
    known_cost = opened["usage"]["cost_usd"] or 0
    by_reviewer = opened["out"] and opened["out"]["proposer"]
    opened |= {
        "known_cost": known_cost,
        "memos": [None] * len(opened["rounds"]),
        "staff_calls": [len(opened["calls"]) - 1] if by_reviewer else [],
    }
    return {"state": _state(opened), "request": opened, "past": past}


def kept_cancel(_: Any) -> Json:
    """Its end was stored only as its timer, which still ends it."""
    return {"until": None}


def _state(old: Json) -> Json:
    if old["asked"]:
        return _awaiting_model(old)
    wait, deciding = old["wait"], _command(old, "deciding")
    if old["out"] is None:
        return {"name": "awaiting_review", "approval": wait}
    state = {"call": _pending_call(old), "cancel": _command(old, "cancelling")}
    if old["out"]["held"]:
        return state | {"name": "awaiting_approval", "approval": wait}
    if wait and wait["kind"] == "unknown_outcome":
        return state | {"name": "awaiting_resolution", "approval": wait, "resolve": deciding}
    if old["calls"][-1]["verdict"] == "ALLOW":
        return state | {"name": "at_dispatcher"}
    approving = {"approval": wait, "command": deciding} if wait else None
    return state | {"name": "at_gateway", "approving": approving}


def _awaiting_model(old: Json) -> Json:
    asked = old["asked"]
    ends = [datetime.fromisoformat(asked["answer_by"]) + _TIME_TO_QUEUE]
    if old["deadline"]:
        ends.append(datetime.fromisoformat(old["deadline"]))
    return {
        "name": "awaiting_model",
        "stage": asked["stage"],
        "question_hash": asked["hash"],
        "answer_by": min(ends),
        "may_ask_again": True,
    }


def _pending_call(old: Json) -> Json:
    out: Json = old["out"]
    if old["route"] == "draft":
        then = "continue_draft"
    else:
        then = "render_lookup" if out["origin"] == "lookup" else "finish"
    return out | {"read_number": out["step"], "then": then, "stopping": old["stopping"]}


def _command(old: Json, field: str) -> Json | None:
    """It was found to be in time when it was taken, so any earlier moment serves as its own."""
    return {**old[field], "at": old["received_at"]} if old[field] else None
