"""What each page is sent. Arguments go as text, which JavaScript cannot round."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, TypeVar

from tidegate.console import story
from tidegate.console.trail import SPOT_CHECK, Trail, is_spot_check
from tidegate.console.viewer import Viewer
from tidegate.core.desk import Desk
from tidegate.core.desk.schemas import argument_schema
from tidegate.events import Approval, Call

T = TypeVar("T")
Json = dict[str, Any]
InboxShelf = Literal["mine", "waiting", "decided"]

ROWS_A_PAGE = 50
_LINE_CHARACTERS = 120
# Money may have moved on an unknown outcome, so those come first.
_KINDS = ("unknown_outcome", "tool_call", "review", SPOT_CHECK)
_URGENT = 0.66
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
_AS_TEXT = ("arguments", "facts", "totals", "amended_to", "amended_from")


def _text(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _values(values: Json | None) -> list[Json]:
    return [
        {"name": name, "string": True, "text": value}
        if isinstance(value, str)
        else {"name": name, "string": False, "text": _text(value, 2)}
        for name, value in (values or {}).items()
    ]


def _line(text: str) -> str:
    line = text[:_LINE_CHARACTERS].replace("\n", " ")
    return line if len(text) <= _LINE_CHARACTERS else f"{line}…"


def _call_line(tool: str, arguments: Json | None) -> str:
    return _line(f"{tool}({', '.join(map(_text, (arguments or {}).values()))})")


def _page(things: list[T], number: int, row: Callable[[T], Json]) -> Json:
    """A page that has emptied since it was asked for gives way to the last one."""
    number = max(1, min(number, -(-len(things) // ROWS_A_PAGE)))
    start = (number - 1) * ROWS_A_PAGE
    rows = [row(thing) for thing in things[start : start + ROWS_A_PAGE]]
    return {"items": rows, "total": len(things), "page": number, "start": start}


def tools(desk: Desk) -> list[Json]:
    """Each tool, with its required arguments as JSON to fill in."""

    def blank(schema: Json, name: str) -> Any:
        return _BLANKS.get(argument_schema(schema, name).get("type", ""))

    def template(schema: Json) -> str:
        return _text({name: blank(schema, name) for name in schema["required"]}, 2)

    return [
        {"name": name, "description": tool.description, "template": template(tool.arguments)}
        for name, tool in desk.tools.items()
    ]


def switches(viewer: Viewer, desk: Desk) -> list[Json]:
    """The tools that this person may pause or resume, each with the latest such command."""

    def latest(tool: str) -> Json | None:
        if (entry := viewer.switch(tool)) is None:
            return None
        return {"type": entry.type, "at": entry.at, "by": entry.sender and entry.sender.id}

    return [
        {"name": name, "description": tool.description, "latest": latest(name)}
        for name, tool in desk.tools.items()
        if viewer.may_switch(name)
    ]


def inbox(
    viewer: Viewer, shelf: InboxShelf = "waiting", query: str = "", kind: str = "", page: int = 1
) -> Json:
    items = viewer.decided(query) if shelf == "decided" else viewer.pending(query)
    items = [item for item in items if not kind or kind == _kind(item)]
    matching = len(items)
    if shelf == "decided":
        items.sort(key=lambda item: item.decided_at or item.opened_at, reverse=True)
    elif shelf == "mine":
        items = sorted(filter(viewer.may_decide, items), key=_priority)
    else:
        items.sort(key=lambda item: (not viewer.may_decide(item), _priority(item)))
    found = _page(items, page, lambda item: _inbox_row(viewer, item))
    return found | {"for_others": matching - len(items), "misses_some": viewer.misses_some}


def _kind(item: Approval) -> str:
    return SPOT_CHECK if is_spot_check(item) else item.kind


def _marks(item: Approval) -> Json:
    return {"amended": item.amended_to is not None, "spot_check": is_spot_check(item)}


def _is_urgent(item: Approval) -> bool:
    return (item.urgency or 0) >= _URGENT and not is_spot_check(item)


def _priority(item: Approval) -> tuple[float, float, datetime]:
    if (kind := _kind(item)) != "review":
        return _KINDS.index(kind), 0, item.opened_at
    # A backlog of held calls must not bury a review that cannot wait.
    place = _KINDS.index("tool_call") - 0.5 if _is_urgent(item) else _KINDS.index("review")
    return place, -(item.urgency or 0), item.opened_at


def _inbox_row(viewer: Viewer, item: Approval) -> Json:
    fields = {"approval_id", "kind", "state", "principal_id", "tool", "decided_by", "decision"}
    return item.model_dump(include=fields) | {
        "at": item.decided_at or item.opened_at,
        "urgent": _is_urgent(item),
        "votes": len(item.approved_by),
        **_marks(item),
        "summary": _call_line(item.tool, item.arguments) if item.tool else _line(item.text or ""),
        "reason": {"code": item.reason.code, "message": _line(item.reason.message)},
        "note": item.note and _line(item.note),
        "outcome": None if item.state == "pending" else _outcome(viewer, item),
    }


def _outcome(viewer: Viewer, item: Approval) -> Json | None:
    """What came of an item: of its own call if that failed, and otherwise of its request."""
    if (trail := viewer.trail(item.principal_id, item.request_id)) is None:
        return None
    result = viewer.result(trail)
    reason = result.reason if result and result.final else None
    outcome = {"status": trail.status, "reason": reason and reason.model_dump()}
    outcome |= {"next": trail.waits_on if trail.waits_on != item.approval_id else None}
    for call in _calls(viewer, trail):
        if call.dedup_key == item.dedup_key and call.outcome == "failed":
            return outcome | {
                "status": "failed",
                "reason": call.reason and call.reason.model_dump(),
            }
    return outcome


def _calls(viewer: Viewer, trail: Trail) -> list[Call]:
    """A result has the latest word on each call, but only a review has a reviewer's call whole."""
    result, items = viewer.result(trail), viewer.approvals_of(trail)
    calls = {call.dedup_key: call for item in items for call in item.calls}
    for call in result.calls if result else []:
        if known := calls.get(call.dedup_key):
            news = {name: value for name, value in call if value not in (None, {})}
            calls[call.dedup_key] = known.model_copy(update=news)
        else:
            calls[call.dedup_key] = call
    return list(calls.values())


def approval(viewer: Viewer, item: Approval) -> Json:
    return item.model_dump(mode="json", exclude={*_AS_TEXT, "calls"}) | {
        **{name: _values(getattr(item, name)) for name in _AS_TEXT},
        **_marks(item),
        "calls": list(map(_call, item.calls)),
        "refusals": {name: why and why.model_dump() for name, why in viewer.refusals(item).items()},
        "outcome": None if item.state == "pending" else _outcome(viewer, item),
    }


def requests(viewer: Viewer, query: str = "", only_open: bool = False, page: int = 1) -> Json:
    trails = [trail for trail in viewer.trails(query) if trail.is_open or not only_open]
    trails.sort(key=lambda trail: trail.started_at, reverse=True)
    return _page(trails, page, lambda trail: _request_row(viewer, trail))


def _message(viewer: Viewer, trail: Trail, items: list[Approval]) -> str | None:
    message = viewer.message(trail)
    return message.text if message else next((item.text for item in items if item.text), None)


def _request_row(viewer: Viewer, trail: Trail) -> Json:
    items = viewer.approvals_of(trail)
    calls: list[Call | Approval] = [*reversed(_calls(viewer, trail)), *reversed(items)]
    lines = [_message(viewer, trail, items)]
    lines += [_call_line(call.tool, call.arguments) for call in calls if call.tool]
    return {
        "principal_id": trail.id.principal_id,
        "request_id": trail.id.request_id,
        "status": trail.status,
        "route": trail.route,
        "summary": _line(next(filter(None, lines), "")),
        "started_at": trail.started_at,
    }


def timeline(viewer: Viewer, trail: Trail) -> Json:
    result, items = viewer.result(trail), viewer.approvals_of(trail)
    steps = story.steps(viewer, trail)
    has_start = bool(steps) and steps[0]["kind"] in ("route", "verdict")
    return _request_row(viewer, trail) | {
        "steps": steps,
        "whole": has_start and not viewer.details(trail).cut_short,
        "text": _message(viewer, trail, items),
        "reply": result and result.reply,
        "reason": result.reason.model_dump() if result and result.final and result.reason else None,
        "waits": list(map(_wait, items)),
        "calls": list(map(_call, _calls(viewer, trail))),
        "usage": trail.usage and trail.usage.model_dump(mode="json"),
        "trace_id": result and result.trace_id,
        "approval_id": next((item.approval_id for item in items if item.state == "pending"), None),
        "may_cancel": viewer.may_cancel(trail),
    }


def _wait(item: Approval) -> Json:
    fields = {"approval_id", "kind", "state", "reason", "rules", "decided_by", "decision", "note"}
    return item.model_dump(include=fields) | _marks(item)


def _call(call: Call) -> Json:
    return call.model_dump(include={"tool", "verdict", "outcome", "reason"}) | {
        "arguments": _values(call.arguments),
        "amended_from": _values(call.amended_from),
        "output": None if call.output is None else _text(call.output, 2),
    }
