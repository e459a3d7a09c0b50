"""Verdicts under another policy, with the running limits as they would then have stood.

Two sets of totals are kept: what happened, and what would have. A recorded total moves by their
difference. So calls that are not in hand still count, and an unchanged policy changes nothing.
"""

from collections.abc import Callable

from pydantic import TypeAdapter

from tidegate.audit.log import Located, Log
from tidegate.audit.replay.facts import earlier_names, restated
from tidegate.audit.replay.tally import Tally
from tidegate.audit.totals import Totals
from tidegate.audit.verdicts import BY_TIME, CALLS
from tidegate.core.policy import Judgement, Policy
from tidegate.core.policy.judge import FACTS_UNAVAILABLE
from tidegate.errors import TidegateError
from tidegate.events.approvals import Rule
from tidegate.events.audit import Entry, SettlementEntry, VerdictEntry, VerdictInput

_RULES = TypeAdapter(list[Rule])


class CallReplay:
    def __init__(
        self, log: Log, policy: Policy | None, tally: Tally, is_diverted: Callable[[Entry], bool]
    ) -> None:
        self._log, self._policy, self._tally, self._is_diverted = log, policy, tally, is_diverted
        self._real = Totals(log.database, "real")
        self._replayed = Totals(log.database, "replayed")
        # For each call that really was held: the rules that would have held it, if any.
        log.database.executescript(
            "DROP TABLE IF EXISTS holds; CREATE TABLE holds (dedup_key PRIMARY KEY, rules);"
        )

    def run(self) -> None:
        for located in self._log.entries(CALLS, order=BY_TIME):
            entry = located.entry
            if isinstance(entry, SettlementEntry):
                self._real.settle(entry.dedup_key, entry.outcome, entry.at)
                self._replayed.settle(entry.dedup_key, entry.outcome, entry.at)
            elif isinstance(entry, VerdictEntry):
                try:
                    self._on_verdict(located, entry)
                except (KeyError, TypeError) as error:
                    raise TidegateError(
                        f"The verdict at {located.where} does not fit its tool's arguments. "
                        "Run `tidegate audit verify`."
                    ) from error

    def _on_verdict(self, located: Located, entry: VerdictEntry) -> None:
        if entry.facts.read_for:
            return  # No rule judges it, and it is no call of the requester's.
        tally, old = self._tally, self._log.policy(entry.policy_hash)
        new = self._policy or old
        facts = restated(entry.facts, old, new)
        ran, what = entry.ruling == "ALLOW", "release" if entry.facts.consent else "verdict"
        stands = not tally.covers(entry)
        if not stands:
            recorded = {
                "approvals": int(entry.ruling == "ASK" and entry.hold != entry.facts.hold),
                "denials": int(entry.ruling == "DENY"),
            }
            tally.replayed["verdicts"] += 1
            tally.before.update(recorded)
            if self._is_diverted(entry):
                pass
            elif old and new and facts and not _lacks_reads(entry, facts, new):
                self._judge(located, entry, facts, old, new)
            else:
                stands = True
                tally.after.update(recorded)
                about = {"what": what, "tool": entry.facts.tool, "was": entry.ruling}
                tally.note(entry, **about, now=None, unknown=["facts"])
        if ran and old:
            self._real.reserve(entry.dedup_key, old.counters(entry.facts))
        if ran and stands and new and old:
            if facts:
                self._replayed.reserve(entry.dedup_key, new.counters(facts))
            else:
                self._replayed.reserve(entry.dedup_key, old.counters(entry.facts))

    def _judge(
        self, located: Located, entry: VerdictEntry, facts: VerdictInput, old: Policy, new: Policy
    ) -> None:
        run, key = self._log.database.execute, entry.dedup_key
        if facts.consent and facts.hold:
            row = run("SELECT rules FROM holds WHERE dedup_key = ?", (key,)).fetchone()
            rules = _RULES.validate_json(row[0]) if row else facts.hold.rules
            if not rules:
                return  # It would have been allowed or denied with no wait for this approval.
            # Of facts that only the new rules watch, the log has just the later values.
            shown = new.watched_facts(facts, rules) | (facts.hold.facts or {})
            hold = facts.hold.model_copy(update={"rules": rules, "facts": shown})
            facts = facts.model_copy(update={"hold": hold})
        totals, unknown = self._totals(located, entry, facts, old, new)
        judgement = None
        if located.stage != "gateway":
            judgement = new.judge(facts, entry.at)  # The router's early check sees no totals.
        if judgement is None or judgement.ruling != "DENY":
            judgement = new.judge(facts.model_copy(update={"totals": totals}), entry.at)

        ruling = judgement.ruling
        self._tally.after["approvals"] += ruling == "ASK" and not judgement.still_held
        self._tally.after["denials"] += ruling == "DENY"
        if entry.ruling == "ASK" and not judgement.still_held:
            held_by = _RULES.dump_json(list(judgement.risks))
            run("INSERT OR REPLACE INTO holds VALUES (?, ?)", (key, held_by))
        if ruling == "ALLOW" or (ruling == "ASK" and entry.ruling == "ALLOW"):
            self._replayed.reserve(key, new.counters(facts))
        if ruling == "ALLOW" and entry.ruling != "ALLOW":
            outcome = self._real_outcome(located, key)
            self._replayed.settle(key, outcome or "succeeded", entry.at)
            unknown += [] if outcome else ["outcome"]
        self._compare(entry, judgement, totals, unknown)

    def _totals(
        self, located: Located, entry: VerdictEntry, facts: VerdictInput, old: Policy, new: Policy
    ) -> tuple[dict[str, int], list[str]]:
        totals, whole = {}, True
        for counter in new.counters(facts):
            total = self._replayed.total(counter, entry.at)
            name = earlier_names(old, new, facts.tool).get(counter.limit)
            if name in facts.totals:
                total += max(facts.totals[name] - self._real.total(counter, entry.at), 0)
            elif self._log.scope.filter or self._log.scope.trimmed:
                # The router's early denials have no totals, under any policy.
                whole = located.stage != "gateway" and old.hash == new.hash
            totals[counter.limit] = total
        return totals, [] if whole else ["totals"]

    def _real_outcome(self, located: Located, dedup_key: str) -> str | None:
        """How the call ended, if it ran after an approval."""
        later = "dedup_key = ? AND kind = 'settlement' AND +id > ?"
        for each in self._log.entries(later, dedup_key, located.id):
            assert isinstance(each.entry, SettlementEntry)
            return each.entry.outcome
        return None

    def _compare(
        self, entry: VerdictEntry, judgement: Judgement, totals: dict[str, int], unknown: list[str]
    ) -> None:
        other_rules = (
            entry.hold is not None
            and not judgement.still_held
            and _demands(entry.hold.rules) != _demands(list(judgement.risks))
        )
        if judgement.ruling == entry.ruling and not other_rules:
            self._tally.unknown.update(unknown)
            return
        if judgement.ruling == "ASK":
            unknown.append("approver")
        if entry.facts.origin == "model" and judgement.ruling != entry.ruling:
            unknown.append("next_turn")
        self._tally.note(
            entry,
            what="release" if entry.facts.consent else "verdict",
            tool=entry.facts.tool,
            was=entry.ruling,
            now=judgement.ruling,
            code=judgement.reason and judgement.reason.code,
            rules=list(judgement.rules),
            totals=totals,
            unknown=unknown,
        )


def _lacks_reads(entry: VerdictEntry, call: VerdictInput, new: Policy) -> bool:
    """Whether the new policy would have had facts for a call that was judged with none."""
    plan = new.plans.get(call.tool)
    if plan is None or call.facts is not None or entry.code == FACTS_UNAVAILABLE.code:
        return False
    return not (plan.needs_reads or call.invalid) or (
        new.judge(call, entry.at).reason is FACTS_UNAVAILABLE
    )


def _demands(rules: list[Rule]) -> list[tuple[str, list[str], bool, int]]:
    return [(rule.id, sorted(rule.roles), rule.self_approval, rule.approvals) for rule in rules]
