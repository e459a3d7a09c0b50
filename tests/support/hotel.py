"""A hotel's desk, with facts, votes and amendments, on the in-memory driver."""

import copy

import yaml

from tests.support.pipeline import merged
from tests.support.world import START, World, report_of
from tidegate.core.memory import Driver
from tidegate.core.policy import Policy
from tidegate.settings import Settings

GUEST = {"id": "kim", "roles": ["guest"]}
CLERK = {"id": "clerk-1", "roles": ["clerk"]}
MANAGERS = [{"id": f"manager-{n}", "roles": ["manager"]} for n in range(3)]
FINANCE = {"id": "finance-1", "roles": ["finance"]}
OUTSIDER = {"id": "eve", "roles": []}

DESK = yaml.safe_load("""
routing: {margin: 0.2}
tools:
  get_stay:
    description: A stay.
    promise: read_only
    arguments: {properties: {stay: &id {type: string, pattern: "^[A-Z][0-9]+$"}}, required: [stay]}
    adapter: {kind: rest, method: GET, url: "http://127.0.0.1:9/stays/{stay}"}
  get_room:
    description: A room.
    promise: read_only
    arguments: {properties: {room: {type: integer}}, required: [room]}
    adapter: {kind: rest, method: GET, url: "http://127.0.0.1:9/rooms/{room}"}
  credit:
    description: Credit a stay.
    arguments:
      properties: {stay: *id, amount: {type: number}, why: {type: string}}
      required: [stay, amount]
    partition_by: stay
    amendable: {amount: lower, why: any}
    reads:
      stay: {tool: get_stay, arguments: {stay: args.stay}}
      rooms: {tool: get_room, for_each: stay.rooms, arguments: {room: item}}
    facts:
      cents: {type: integer, value: "minor_units(args.amount, 2)"}
      paid: {type: integer, value: stay.paid}
      guest: {type: string, value: stay.guest}
      damaged: {type: boolean, value: "rooms.exists(room, room.damaged)"}
      remark: {type: string, value: stay.remark}
    limits:
      credited: {sum: cents, window: forever}
    adapter: {kind: rest, url: "http://127.0.0.1:9/credits"}
""")
CREDITS = '(principal, action == Action::"credit", resource)'
RULES = f"""
@id("staff") permit (principal, action, resource)
when {{ principal.roles.containsAny(["clerk", "manager", "finance"]) }};
@id("own-stay") permit {CREDITS}
when {{ principal.roles.contains("guest") && context.facts.guest == principal.id }};
@id("paid") @message("Not more than was paid.") forbid {CREDITS}
when {{ context.totals.credited > context.facts.paid }};
@id("large") @ask("manager") forbid {CREDITS} when {{ context.facts.cents > 10000 }};
@id("damage") @ask("finance") forbid {CREDITS} when {{ context.facts.damaged }};
"""
RECORDS = {
    "S1": {"paid": 45_000, "guest": "kim", "rooms": [7, 8], "remark": "VIP", "card": "SECRET-4242"},
    7: {"damaged": False},
    8: {"damaged": False},
}


def hotel_desk(rules=RULES, **overrides):
    desk = Settings.model_validate(merged(DESK, overrides))
    return desk, Policy.of(desk, {"hotel.cedar": rules})


def credit(amount, stay="S1", **more):
    return {"tool": "credit", "arguments": {"stay": stay, "amount": amount, **more}}


class Hotel(World):
    """`system` is what the hotel's API knows. Reads are answered from it while `answering`."""

    def __init__(self, rules=RULES, **overrides):
        super().__init__()
        self.desk, self.policy = hotel_desk(rules, **overrides)
        Driver.__init__(self, self.desk, self.policy, now=START)
        self.system, self.answering = copy.deepcopy(RECORDS), True

    def run(self):
        super().run()
        while self.answering and (reads := [job for job in self.jobs if job.effect.read_for]):
            for job in reads:
                self.jobs.remove(job)
                (name,) = job.effect.arguments.values()
                output = self.system.get(name)
                status = "not_found" if output is None else "succeeded"
                self.report(report_of(job, "failed" if output == "down" else status, output=output))
            super().run()

    def credit(self, amount, who=CLERK, request_id="r", stay="S1", **fields):
        return self.request(request_id, who, operation=credit(amount, stay), **fields)

    @property
    def reads(self):
        return [effect for effect in self.events("outbox") if effect.read_for]

    @property
    def credited(self):
        return [e.arguments["amount"] for e in self.events("outbox") if e.tool == "credit"]

    def ending(self, request_id="r"):
        result = self.result(request_id)
        return result.status, result.reason and result.reason.code
