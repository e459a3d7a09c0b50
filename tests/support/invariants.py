"""What must hold of any run, judged from the topics and from the target's own ledger."""

from collections import Counter
from datetime import timedelta

from tests.support.world import CUSTOMER, World
from tidegate.events import keys
from tidegate.events.audit import GENESIS, link_hash

READ_TOOL = "get_order"
NOTHING_RAN = ("failed", "denied", "rejected", "expired", "refused")
# What a command is told when its approval has closed, or has been forgotten since.
CLOSED = ("approval_expired", "already_decided", "unknown_approval", "too_late")


class Witness(World):
    """Notes what users sent and when. `ledger` counts each key's effects at the target."""

    def __init__(self, **overrides):
        super().__init__(**overrides)
        self.ledger = Counter()
        self.requests = {}
        self.commands = {}

    def post(self, topic, **fields):
        """Of several records with one id, the first is noted."""
        noted = fields | {"at": self.now, "number": len(self.requests) + len(self.commands)}
        if topic == "requests":
            self.requests.setdefault(fields["request_id"], noted)
        else:
            self.commands.setdefault(fields["command_id"], noted)
        return super().post(topic, **fields)

    def cards(self):
        return {card.approval_id: card for card in self.events("approvals")}

    def finals(self):
        return {result.request_id: result for result in self.events("results") if result.final}

    def writes(self, request_id):
        effects = self.events("outbox")
        return [e for e in effects if e.request_id == request_id and e.tool != READ_TOOL]


class TimersFirst(Witness):
    """Fires whatever is due by the clock, however much input is unread."""

    def watermark(self, stage, task):
        return self.now


def content_held(world):
    """The bytes of all state, and of `approvals` as compaction will leave it."""
    stored = [each.value for state in world.states.values() for each in state.values.values()]
    latest = {record.key: record.event for record in world.records["approvals"]}
    return b"".join(stored + [each.model_dump_json().encode() for each in latest.values() if each])


def check_at_rest(world):
    no_effect_twice(world)
    one_final_result_that_tells_the_truth(world)
    everything_was_answered(world)
    append_time_decides(world)
    kept_cancels_are_honoured(world)
    every_effect_had_authority(world)
    chains_are_whole(world)


def no_effect_twice(world):
    assert max(world.ledger.values(), default=0) <= 1
    released = [effect.dedup_key for effect in world.events("outbox")]
    assert len(released) == len(set(released))
    assert set(+world.ledger) <= set(released)


def one_final_result_that_tells_the_truth(world):
    finals = [result for result in world.events("results") if result.final]
    assert len(finals) == len({result.request_id for result in finals})
    for result in finals:
        listed = {call.dedup_key: call.outcome for call in result.calls if call.outcome}
        assert "unknown" not in listed.values()
        ran = {e.dedup_key: world.ledger[e.dedup_key] for e in world.writes(result.request_id)}
        for key, times in ran.items():
            assert listed[key] == ("succeeded" if times else "failed")
        admits_effect = bool(result.reason) and result.reason.code.endswith("_after_effect")
        if any(ran.values()):
            assert result.status not in NOTHING_RAN, f"{result.request_id} hides a write"
            assert result.status != "cancelled" or admits_effect
        else:
            assert not admits_effect, f"{result.request_id} claims a write"


def everything_was_answered(world):
    assert set(world.finals()) == set(world.requests)
    assert {answer.command_id for answer in world.events("command-results")} == set(world.commands)
    assert all(card.state != "pending" for card in world.cards().values())


def append_time_decides(world):
    """A command is in time if it reached Kafka before the expiry that its approval showed.

    Its first answer is judged, since a copy of a refused command is judged afresh by its own time.
    """
    cards, answers = world.cards(), list(world.events("command-results"))
    for answer in {each.command_id: each for each in reversed(answers)}.values():
        command = world.commands[answer.command_id]
        card = cards.get(command.get("approval_id"))
        if card is None or card.expires_at is None:
            continue
        code = answer.reason and answer.reason.code
        deadline = world.requests[card.request_id].get("deadline")
        if command["at"] >= card.expires_at:
            assert not answer.accepted, f"{answer.command_id} was late, and was honoured"
        elif deadline is None or answer.at < deadline:
            too_late = code == "approval_expired" or (card.state == "expired" and code in CLOSED)
            assert not too_late, f"{answer.command_id} was in time, and got {code}"


def kept_cancels_are_honoured(world):
    finals, window = world.finals(), world.desk.timing.dedup_window
    for answer in world.events("command-results"):
        cancel = world.commands[answer.command_id]
        request = world.requests.get(cancel.get("request_id"))
        if (
            answer.reason
            and answer.reason.code == "cancel_kept"
            and request
            and request["principal"] == cancel["principal"]
            and cancel["at"] <= request["at"] < cancel["at"] + window
        ):
            result = finals[request["request_id"]]
            assert (result.status, result.calls) == ("cancelled", []), "a kept cancel was lost"


def every_effect_had_authority(world):
    """Judged from the desk's stated policy, and not by the gateway's own function."""
    cards = world.cards()
    allowed = {e.dedup_key: e for e in world.entries("verdict") if e.ruling == "ALLOW"}
    unapproved = []
    for effect in world.events("outbox"):
        facts, card = allowed[effect.audit_key].facts, cards.get(effect.approval_id)
        identity = effect.tenant, effect.principal_id, effect.request_id
        assert effect.dedup_key == keys.dedup_key(
            *identity, effect.tool, effect.arguments, effect.step
        )
        assert effect.deadline is None or effect.at < effect.deadline
        if effect.tool == READ_TOOL:
            continue
        assert (effect.proposer_id or effect.principal_id) != CUSTOMER["id"]
        assert card or facts.origin != "model"
        if card:
            assert (card.state, card.arguments) == ("approved", effect.arguments)
            assert card.decided_by not in (effect.principal_id, effect.proposer_id)
        if effect.tool == "refund_order" and world.ledger[effect.dedup_key]:
            assert effect.arguments["amount_cents"] <= 100_000
            if not (card and any(name.startswith("sup-") for name in card.approved_by)):
                unapproved.append(effect)
    for first in unapproved:
        that_day = (
            effect.arguments["amount_cents"]
            for effect in unapproved
            if effect.arguments["order_id"] == first.arguments["order_id"]
            and first.at <= effect.at < first.at + timedelta(hours=24)
        )
        assert sum(that_day) <= 10_000


def chains_are_whole(world):
    heads = {}
    for r in world.events("audit"):
        assert (r.sequence - 1, r.previous) == heads.get((r.stage, r.task), (0, GENESIS))
        assert r.hash == link_hash(r.stage, r.task, r.sequence, r.previous, r.entry)
        heads[r.stage, r.task] = r.sequence, r.hash
