"""A day at the example desk, as evidence for the audit commands, and ways to tamper with it."""

import json
import sys
from typing import NamedTuple

import pytest

from tests.support.world import (
    AGENT,
    CUSTOMER,
    OTHER_AGENT,
    SUPERVISOR,
    World,
    cancel_shipment,
    refund,
)
from tidegate.audit.evidence import Filter, Scope, SeenEffect
from tidegate.audit.exports import write_export
from tidegate.audit.log import Log
from tidegate.audit.verify import verify
from tidegate.cli.main import main
from tidegate.events.audit import GENESIS, AuditRecord, link_hash

SECRET = "my door code is swordfish"
NOTE = {"tool": "add_note", "arguments": {"order_id": "1842", "note": SECRET}}


def busy_day(**options):
    world = World(**options)

    def ask(request_id, principal=AGENT, **fields):
        world.wait(minutes=10)
        world.request(request_id, principal, **fields)

    ask("small", operation=refund(6000))
    world.end_job()
    ask("held", operation=refund(6000))
    world.decide("approve", OTHER_AGENT, "held")
    world.decide("approve", SUPERVISOR, "held", note=SECRET)
    world.end_job()
    world.decide("reject", SUPERVISOR, "held")
    ask("huge", operation=refund(200_000))
    ask("note", AGENT | {"tenant": "acme"}, operation=NOTE)
    world.end_job()
    ask("lookup", CUSTOMER, text=f"Where is order 1842? {SECRET}")
    world.route("lookup", margin=0.5, model="local-7")
    world.end_job(output={"item": "mug", "status": "shipped"})
    ask("unsure", CUSTOMER, text="Thanks for the mug")
    world.route("draft", margin=0.1)
    world.decide("review", AGENT, "unsure", route="draft")
    world.draft(reply="You are welcome.")
    ask("proposed", text="Refund order 2001")
    world.route("draft", margin=0.3)
    world.draft(refund(500, "2001"))
    world.decide("approve", OTHER_AGENT, "proposed")
    world.end_job()
    world.draft(reply=SECRET)
    ask("lost", operation=cancel_shipment())
    world.end_job("unknown")
    world.wait(minutes=1)
    world.decide("resolve", SUPERVISOR, "lost", outcome="succeeded")
    return world


def evidence_of(world, **scope):
    effects = enumerate(world.records["outbox"])
    return [
        Scope(**{"taken_at": world.now, "retention_seconds": 400 * 86400} | scope),
        *world.events("policies"),
        *world.events("audit"),
        *(SeenEffect.of(record.event, record.partition, offset) for offset, record in effects),
    ]


def report_on(evidence, heads=()):
    with Log(evidence) as log:
        return verify(log, heads)


def faults(evidence, heads=()):
    return dict(report_on(evidence, heads).faults)


def exported(evidence, path, **chosen):
    with Log(evidence) as log, path.open("w", newline="") as out:
        write_export(log, Filter(**chosen), path.suffix[1:], out)
    return path


def find(evidence, stage, **fields):
    """The index of the first record of a stage whose entry has these fields."""
    return next(
        index
        for index, item in enumerate(evidence)
        if isinstance(item, AuditRecord)
        and item.stage == stage
        and fields.items() <= json.loads(item.entry).items()
    )


def edit(evidence, index, old, new):
    record = evidence[index]
    assert old in record.entry
    evidence[index] = record.model_copy(update={"entry": record.entry.replace(old, new)})


def rechained(evidence):
    """What someone who can rewrite the topic would do to hide a change."""
    heads, mended = {}, []
    for item in evidence:
        if isinstance(item, AuditRecord):
            sequence, previous = heads.get((item.stage, item.task), (0, GENESIS))
            link = item.model_dump(exclude={"hash"})
            link |= {"sequence": sequence + 1, "previous": previous}
            item = AuditRecord(**link, hash=link_hash(**link))
            heads[item.stage, item.task] = item.sequence, item.hash
        mended.append(item)
    return mended


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def audit(capsys, monkeypatch):
    """Run `tidegate audit` in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tidegate", "audit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return run
