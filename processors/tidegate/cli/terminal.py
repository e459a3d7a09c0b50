"""Printing what others wrote. Their text stays text: it cannot move the cursor or forge a line."""

import json
import sys
from datetime import datetime
from typing import Any

import typer

from tidegate.audit import printable
from tidegate.events import Approval, Call, CommandResult, Reason, Result

_LABEL_WIDTH = 10


def print_json(value: Any) -> None:
    """One line of ASCII, which is as safe on a terminal as in a pipe."""
    typer.echo(json.dumps(value, separators=(",", ":")))


def print_card(title: str, rows: list[tuple[str, object]]) -> None:
    """A title, and under it each labelled value that is not empty."""
    lines = [printable(title)]
    for label, value in rows:
        for number, line in enumerate(str(value).split("\n") if value else ()):
            lines.append(f"  {'' if number else label:<{_LABEL_WIDTH}} {printable(line)}")
    # A narrow terminal encoding must not cost the result of something that has run.
    encoding = sys.stdout.encoding
    typer.echo("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _why(reason: Reason | None) -> str | None:
    return f"{reason.message} ({reason.code})" if reason else None


def _when(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%d %H:%M:%S %Z") if moment else None


def _who(principal_id: str | None, tenant: str | None) -> str | None:
    return f"{principal_id} of {tenant}" if tenant else principal_id


def print_result(result: Result) -> None:
    rows: list[tuple[str, object]] = [
        ("from", _who(result.principal_id, result.tenant)),
        ("route", result.route),
        ("reason", _why(result.reason)),
        ("original", result.original and result.original.status),
    ]
    for call in result.calls:
        state = ", ".join(filter(None, (call.verdict, call.outcome))) or "under way"
        rows.append(("call", f"{call.tool} {compact(call.arguments)}: {state}"))
        rows.append(("output", call.output is not None and compact(call.output)))
    rows += [("approval", result.approval_id), ("reply", result.reply)]
    print_card(f"{result.request_id}: {result.status}", rows)


def print_approval(approval: Approval) -> None:
    urgency = approval.urgency
    print_card(
        f"{approval.approval_id}: {approval.kind}, {approval.state}",
        [
            ("request", approval.request_id),
            ("from", _who(approval.principal_id, approval.tenant)),
            ("text", approval.text),
            ("call", approval.tool and f"{approval.tool} {compact(approval.arguments)}"),
            ("changed from", approval.amended_from and compact(approval.amended_from)),
            ("facts", approval.facts and compact(approval.facts)),
            ("totals", approval.totals and compact(approval.totals)),
            ("may change", approval.amendable and compact(approval.amendable)),
            *(("earlier call", _step(call)) for call in approval.calls),
            ("draft", approval.draft),
            ("origin", approval.origin),
            ("proposer", approval.proposer_id),
            ("reason", _why(approval.reason)),
            ("urgency", urgency is not None and f"{urgency:.2f}"),
            ("dedup key", approval.kind == "unknown_outcome" and approval.dedup_key),
            ("attempts", approval.attempts),
            ("sent", _when(approval.sent_at)),
            ("last error", approval.last_error),
            ("needs", " or ".join(approval.roles)),
            *(
                ("approvals", f"{r.approvals} for {r.id}")
                for r in approval.rules
                if r.approvals > 1
            ),
            ("approved by", ", ".join(approval.approved_by)),
            ("expires", approval.state == "pending" and _when(approval.expires_at)),
            ("decided by", approval.decided_by),
            ("note", approval.note),
        ],
    )


def _step(call: Call) -> str:
    came = _why(call.reason) if call.output is None else compact(call.output)
    return f"{call.tool} {compact(call.arguments)}: {call.outcome or 'not run'} {came or ''}"


def print_answer(answer: CommandResult) -> None:
    print_card(
        f"{answer.type}: {'accepted' if answer.accepted else 'not accepted'}",
        [("command", answer.command_id), ("reason", _why(answer.reason))],
    )
