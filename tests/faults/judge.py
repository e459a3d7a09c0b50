"""The check. What happened is read from the shop's ledger, and Tidegate's word is held to it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.faults.traffic import LIMIT_CENTS
from tidegate.events import keys
from tidegate.local.shop.store import find_order

_TOOLS = {"refund": "refund_order", "cancel_shipment": "cancel_shipment"}


@dataclass(frozen=True)
class Evidence:
    """`verdicts` are the gateway's audit entries. Each list keeps its partitions' order."""

    requests: dict
    commands: dict
    written_at: dict
    ledger: list
    verdicts: list
    results: list
    approvals: list
    answers: list
    audit_faults: list
    worker_errors: list


def judge(evidence):
    """Each check's violations, in words. A clean run has an empty list for every one."""
    effects = _effects_by_request(evidence)
    return {
        "duplicate effects": [
            f"{request_id} ran {len(rows)} times"
            for request_id, rows in effects.items()
            if request_id and len(rows) > 1
        ],
        "effects without an ALLOW": list(_unallowed(evidence, effects)),
        "limits passed": list(_past_the_limit(evidence, effects)),
        "orders refunded past their totals": list(_past_the_total(evidence.ledger)),
        "requests without one final result or an open item": list(
            unaccounted(evidence.requests, evidence.results, evidence.approvals)
        ),
        "results that contradict the ledger": list(_contradictions(evidence, effects)),
        "commands without an answer": unanswered(evidence.commands, evidence.answers),
        "approvals that were sent in time and expired": list(_dishonoured(evidence)),
        "faults found by `tidegate audit verify`": evidence.audit_faults,
        "workers that ended by themselves": evidence.worker_errors,
    }


def violations(evidence):
    return {check: found for check, found in judge(evidence).items() if found}


def unaccounted(requests, results, approvals):
    finals = Counter(result.request_id for result in results if result.final)
    shown = {result.approval_id for result in results}
    pending = Counter(card.request_id for card in _pending(approvals) if card.approval_id in shown)
    for request_id in requests.keys() | finals.keys():
        if finals[request_id] + pending[request_id] != 1 or request_id not in requests:
            yield f"{request_id} has {finals[request_id]} final, {pending[request_id]} open"


def unanswered(commands, answers):
    return sorted(commands.keys() - {answer.command_id for answer in answers})


def approvals_in_time(requests, commands, written_at, approvals):
    """The id and latest card of each approval by a supervisor that Kafka had before it expired.

    A request with a deadline is left out, because that runs on.
    """
    latest = {card.approval_id: card for card in approvals}
    for name, at in written_at.items():
        command = commands[name]
        if command["type"] == "approve" and "supervisor" in command["principal"]["roles"]:
            card = latest[command["approval_id"]]
            if at < card.expires_at.timestamp() and "deadline" not in requests[card.request_id]:
                yield name, card


def _dishonoured(evidence):
    # An approval stays open, and may expire, if the shop would not show the order.
    unread = {
        answer.approval_id
        for answer in evidence.answers
        if answer.reason and answer.reason.code == "facts_unavailable"
    }
    sent = evidence.requests, evidence.commands, evidence.written_at, evidence.approvals
    for name, card in approvals_in_time(*sent):
        if card.state == "expired" and card.approval_id not in unread:
            yield f"{card.request_id} expired although {name} approved it in time"


def _pending(approvals):
    latest = {card.approval_id: card for card in approvals}
    return [card for card in latest.values() if card.state == "pending"]


def _content(tool, arguments):
    return tool, arguments["order_id"], arguments.get("amount_cents")


def _effects_by_request(evidence):
    """Rows that nobody asked for come under None."""
    asked = {_content(**sent["operation"]): name for name, sent in evidence.requests.items()}
    effects = defaultdict(list)
    for row in evidence.ledger:
        effects[asked.get(_content(_TOOLS[row["kind"]], row))].append(row)
    return dict(effects)


def _allows(evidence):
    """Those of writes. A refund's read of its order is allowed earlier, and in another order."""
    allows = (verdict for verdict in evidence.verdicts if verdict.ruling == "ALLOW")
    return [allow for allow in allows if allow.facts.tool in _TOOLS.values()]


def _dedup_key(allow):
    """The key that the shop saw. Audit holds these writes' arguments in clear."""
    who = allow.tenant, allow.principal_id, allow.request_id
    return keys.dedup_key(*who, allow.facts.tool, allow.facts.arguments, None)


def _unallowed(evidence, effects):
    allowed = {
        (allow.request_id, _dedup_key(allow), _content(allow.facts.tool, allow.facts.arguments))
        for allow in _allows(evidence)
    }
    for request_id, rows in effects.items():
        for row in rows:
            content = _content(_TOOLS[row["kind"]], row)
            if (request_id, row["idempotency_key"], content) not in allowed:
                yield f"row {row['id']} of the ledger, for {request_id}"


def _past_the_limit(evidence, effects):
    """Add up what the shop paid, in the order of release. Only a supervisor may pass the limit."""
    request_of = {card.approval_id: card.request_id for card in evidence.approvals}
    approved = {
        request_of.get(command["approval_id"])
        for command in evidence.commands.values()
        if command["type"] == "approve" and "supervisor" in command["principal"]["roles"]
    }
    paid = Counter()
    for request_id in dict.fromkeys([*(a.request_id for a in _allows(evidence)), *effects]):
        for row in effects.get(request_id, ()):
            order = row["order_id"]
            paid[order] += row["amount_cents"] or 0
            if paid[order] > LIMIT_CENTS and request_id not in approved:
                yield f"{request_id} took order {order} to {paid[order]} cents"


def _past_the_total(ledger):
    """The shop pays whatever it is asked to, and no approval lifts this rule."""
    refunded = Counter()
    for row in ledger:
        refunded[row["order_id"]] += row["amount_cents"] or 0
    for order, cents in refunded.items():
        if cents > (total := find_order(order)["total_cents"]):
            yield f"order {order} of {total} cents was refunded {cents}"


def stopped_at_the_total(evidence):
    """The requests that the rule on an order's total denied."""
    return {
        result.request_id
        for result in evidence.results
        if result.status == "denied" and "what was paid" in result.reason.message
    }


def _contradictions(evidence, effects):
    for result in evidence.results:
        if result.final:
            ran = result.request_id in effects
            outcomes = [call.outcome for call in result.calls if call.outcome]
            fits = outcomes == ["succeeded"] if ran else outcomes in ([], ["failed"])
            if not fits or ran != (result.status == "completed"):
                yield f"{result.request_id} is {result.status} with {outcomes}; ran: {ran}"
    request_of = {card.approval_id: card.request_id for card in evidence.approvals}
    for card in _pending(evidence.approvals):
        if card.kind == "tool_call" and card.request_id in effects:
            yield f"{card.request_id} ran while it waits for approval"
    for answer in evidence.answers:
        if answer.accepted and answer.type in ("cancel", "reject"):
            command = evidence.commands[answer.command_id]
            request_id = command.get("request_id") or request_of[command["approval_id"]]
            if request_id in effects:
                yield f"{request_id} ran although a {answer.type} was accepted"
