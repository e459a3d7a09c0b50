"""Writes a golden record of every event and kind of state: `python -m tests.events.golden FILE`.

Run it once for each new format. A file that has been released is never written again.
"""

import base64
import json
import sys
from datetime import timedelta
from pathlib import Path

from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    SUPERVISOR,
    World,
    cancel_shipment,
    refund,
)
from tidegate.events.codec import Codec
from tidegate.runtime.changelog import PROGRESS, Progress, pack

READ = {"tool": "get_order", "arguments": {"order_id": "1842"}}
NOTE = {"tool": "add_note", "arguments": {"order_id": "1842", "note": "Café"}}
ORDER = {"total_cents": 60_000}
TWO_PEOPLE = """
@id("two-people") @ask("supervisor") @approvals("2")
forbid (principal, action == Action::"refund_order", resource)
when { context.args.amount_cents > 20000 };
"""


def busy_desk():
    """A desk with a request stopped in every place where one can wait."""
    world = World()
    world.request("erased", OTHER_AGENT, operation=refund(200_000))
    world.command("erase", SUPERVISOR, requester_id=OTHER_AGENT["id"])
    world.wait(days=1)
    world.publish("requests", b"\xffnot an envelope")
    world.request("done", operation=refund(6000), metadata={"channel": "web"})
    world.end_job(output={"refund_id": 1})
    world.request("done", operation=refund(6000))
    world.request("resolved", operation=cancel_shipment("2001"))
    world.request("unknown", operation=cancel_shipment())
    world.jobs.clear()
    world.wait(minutes=1)
    world.decide("resolve", SUPERVISOR, "resolved", outcome="failed", note="Not at the carrier.")
    world.request("held", operation=refund(5000), deadline=world.now + timedelta(hours=9))
    world.request("rejected", operation=refund(25_000, "2002"))
    world.decide("reject", SUPERVISOR, "rejected")
    world.request("review", CUSTOMER, text="Refund it", history=[{"role": "user", "text": "Hi"}])
    world.route("review", urgency=0.5)
    world.request("drafting", text="Write the apology for order 1842")
    world.route("draft")
    world.draft(READ)
    world.end_job(output={"status": "shipped"})
    world.request("in-flight", operation=refund(100, "2002"))
    world.command("cancel", AGENT, request_id="in-flight")
    world.command("pause", SUPERVISOR, tool="add_note")
    world.request("queued", operation=NOTE)
    world.command("cancel", AGENT, request_id="overtaken")
    return world


def desk_with_facts():
    """One request waits for its second vote, and one for its facts."""
    world = World(TWO_PEOPLE, facts=True)
    world.request("voted", operation=refund(25_000))
    world.end_job(output=ORDER)
    world.decide("approve", SUPERVISOR, "voted")
    world.request("reading", operation=refund(100, "2002"))
    return world


def _text(value):
    return base64.b64encode(value).decode()


def rows():
    yield from _rows_of(busy_desk())
    yield from (row | {"desk": "facts"} for row in _rows_of(desk_with_facts()))


def _rows_of(world):
    events = [(topic, event) for topic in world.records for event in world.events(topic)]
    for admitted in world.events("admitted"):
        topic = admitted.source.topic
        events.append((topic, admitted.envelope if topic == "requests" else admitted.command))
    seen = set()
    for topic, event in events:
        fields = event.model_dump(mode="json")
        # One of each shape is enough.
        kind = json.loads(event.entry)["kind"] if topic == "audit" else fields.get("status")
        shape = (type(event), kind, *(name for name, value in fields.items() if value))
        if shape not in seen:
            seen.add(shape)
            encoded = [Codec(encoding).encode(event, topic) for encoding in ("avro", "json")]
            yield {
                "event": type(event).__name__,
                "values": sorted({_text(value) for value, _ in encoded}),
                "headers": {name: value.decode() for name, value in encoded[0][1].items()},
                "fields": fields,
            }
    for (stage, task), state in world.states.items():
        for key, change in state.values.items():
            yield {"stage": stage, "task": task, "key": key, "value": _text(pack(*change))}
    progress = Progress(now=world.now, positions={"admitted": 7}, topic_ids={"admitted": "id"})
    yield {"progress": _text(PROGRESS), "value": _text(pack(progress.model_dump_json().encode()))}


if __name__ == "__main__":
    with Path(sys.argv[1]).open("x", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows())
