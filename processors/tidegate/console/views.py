"""What each page is sent. Arguments go as text, which JavaScript cannot round."""

import json
from datetime import datetime
from typing import Any

from tidegate.audit.timeline import describe, in_order
from tidegate.console.board import Trail
from tidegate.console.viewer import Viewer
from tidegate.core.desk import Desk
from tidegate.core.desk.schemas import argument_schema
from tidegate.events import Approval, AuditRecord, Call
from tidegate.events.audit import AnyEntry, ApprovalEntry, read_entry

Json = dict[str, Any]

MOST_ROWS = 200
_LINE_CHARACTERS = 120
# Money may have moved on an unknown outcome, so those come first.
_KINDS = ("unknown_outcome", "tool_call", "review")
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


def _text(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _arguments(arguments: Json) -> list[Json]:
    return [
        {"name": name, "string": True, "text": value}
        if isinstance(value, str)
        else {"name": name, "string": False, "text": _text(value, 2)}
        for name, value in arguments.items()
    ]


def _line(text: str) -> str:
    line = text[:_LINE_CHARACTERS].replace("\n", " ")
    return line if len(text) <= _LINE_CHARACTERS else f"{line}…"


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


def inbox(viewer: Viewer, *, decided: bool) -> Json:
    if decided:
        items = sorted(viewer.decided(), key=lambda a: a.decided_at or a.opened_at, reverse=True)
    else:
        items = sorted(viewer.pending(), key=_priority)
    rows = [_inbox_row(item) for item in items[:MOST_ROWS]]
    return {"items": rows, "total": len(items), "misses_some": viewer.misses_some}


def _priority(item: Approval) -> tuple[int, float, datetime]:
    urgency = (item.urgency or 0) if item.kind == "review" else 0
    return _KINDS.index(item.kind), -urgency, item.opened_at


def _inbox_row(item: Approval) -> Json:
    summary = item.text or ""
    if item.tool:
        summary = f"{item.tool}({', '.join(map(_text, (item.arguments or {}).values()))})"
    fields = {"approval_id", "kind", "state", "principal_id", "tool", "urgency"}
    row = item.model_dump(include=fields) | {"at": item.decided_at or item.opened_at}
    return row | {"summary": _line(summary), "why": _line(item.reason.message)}


def approval(viewer: Viewer, item: Approval) -> Json:
    trail = viewer.trail(item.principal_id, item.request_id)
    return item.model_dump(mode="json", exclude={"arguments"}) | {
        "arguments": _arguments(item.arguments or {}),
        "refusals": {name: why and why.message for name, why in viewer.refusals(item).items()},
        "outcome": trail and trail.status,
    }


def requests(viewer: Viewer, search: str) -> Json:
    def matches(trail: Trail) -> bool:
        names = (*trail.id[1:], trail.status.replace("_", " "), trail.route or "", *trail.tools)
        text = " ".join(names).casefold()
        return all(word in text for word in words)

    words = search.casefold().split()
    trails = list(filter(matches, viewer.trails())) if words else viewer.trails()
    trails.sort(key=lambda trail: trail.started_at, reverse=True)
    return {"items": [_request_row(trail) for trail in trails[:MOST_ROWS]], "total": len(trails)}


def _request_row(trail: Trail) -> Json:
    return {
        "principal_id": trail.id.principal_id,
        "request_id": trail.id.request_id,
        "status": trail.status,
        "route": trail.route,
        "tools": sorted(trail.tools),
        "started_at": trail.started_at,
    }


def timeline(viewer: Viewer, trail: Trail) -> Json:
    result = trail.result
    waiting = viewer.approval(result.approval_id) if result and result.approval_id else None
    return _request_row(trail) | {
        "steps": [_step(trail, entry) for entry in _entries(trail) if _shows(viewer, trail, entry)],
        "whole": not trail.cut_short and trail.routed_at is not None,
        "reply": result and result.reply,
        "reason": result.reason.model_dump() if result and result.final and result.reason else None,
        "calls": [_call(call) for call in result.calls] if result else [],
        "usage": trail.usage and trail.usage.model_dump(mode="json"),
        "trace_id": result and result.trace_id,
        "approval_id": waiting.approval_id if waiting and waiting.state == "pending" else None,
        "may_cancel": viewer.may_cancel(trail),
    }


def _entries(trail: Trail) -> list[AnyEntry]:
    records = [
        AuditRecord(stage=stage, task=task, sequence=sequence, previous="", hash="", entry=entry)
        for (stage, task, sequence), entry in sorted(trail.records.items())
    ]
    return [entry for _, entry in in_order((record, read_entry(record)) for record in records)]


def _shows(viewer: Viewer, trail: Trail, entry: AnyEntry) -> bool:
    if not isinstance(entry, ApprovalEntry):
        return True
    return viewer.sees(trail.id.tenant, trail.id.principal_id, entry.approval_kind, entry.tool)


def _step(trail: Trail, entry: AnyEntry) -> Json:
    marks = (getattr(entry, name, None) for name in ("ruling", "outcome", "state", "status"))
    return {
        "kind": entry.kind,
        "at": entry.at,
        "after": (entry.at - trail.started_at).total_seconds(),
        "mark": next(filter(None, marks), None),
        "sentence": describe(entry),
    }


def _call(call: Call) -> Json:
    return {
        "tool": call.tool,
        "arguments": _arguments(call.arguments),
        "verdict": call.verdict,
        "outcome": call.outcome,
        "output": None if call.output is None else _text(call.output, 2),
    }
