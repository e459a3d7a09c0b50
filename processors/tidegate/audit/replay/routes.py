"""Routes under another margin, from the model's recorded answers."""

from datetime import timedelta

from tidegate.audit.evidence import micros
from tidegate.audit.log import Located, Log
from tidegate.audit.replay.tally import Tally
from tidegate.core.desk import ModelRoute, Routing
from tidegate.core.router.routing import choose_route
from tidegate.events import keys
from tidegate.events.approvals import SPOT_CHECK
from tidegate.events.audit import ApprovalEntry, DraftEntry, Entry, ResultEntry, RouteEntry

# The router and the gateway may run on hosts whose clocks differ.
_SKEW = timedelta(seconds=30)
_OPTIONS: dict[ModelRoute, str] = {"lookup": "", "draft": "", "review": ""}


def _request(entry: Entry) -> str:
    return keys.request_key(entry.tenant, entry.principal_id or "", entry.request_id or "")


class RouteReplay:
    """A request is diverted if it would have gone another way: its later entries then drop out."""

    def __init__(self, log: Log, margin: float | None, tally: Tally) -> None:
        self._log, self._tally = log, tally
        self._routing = None if margin is None else Routing(options=_OPTIONS, margin=margin)
        self._any_diverted = False
        log.database.executescript("""
            DROP TABLE IF EXISTS diverted;
            CREATE TABLE diverted (request, starts_at, ends_at);
            CREATE INDEX diverted_by_request ON diverted (request);
            CREATE INDEX IF NOT EXISTS by_request ON records (request_id, principal_id)
                WHERE kind IN ('route', 'result');
        """)

    def run(self) -> None:
        tally = self._tally
        kinds = "kind IN ('route', 'draft', 'approval') AND stage = 'router'"
        for located in self._log.entries(kinds):
            entry = located.entry
            if not tally.covers(entry):
                continue
            match entry:
                case RouteEntry(by="model"):
                    tally.replayed["routes"] += 1
                    self._reroute(located, entry)
                case ApprovalEntry(approval_kind="review", state="pending") if (
                    entry.code != SPOT_CHECK
                ):
                    self._count(entry, "reviews", 1)
                case DraftEntry():
                    self._count(entry, "chat_calls", entry.usage.chat_calls)

    def is_diverted(self, entry: Entry, skew: timedelta = _SKEW) -> bool:
        return self._any_diverted and bool(
            self._log.database.execute(
                "SELECT 1 FROM diverted WHERE request = ? AND starts_at <= ? "
                "AND (ends_at IS NULL OR ends_at >= ?)",
                (_request(entry), micros(entry.at + skew), micros(entry.at - skew)),
            ).fetchone()
        )

    def _count(self, entry: Entry, name: str, amount: int) -> None:
        self._tally.before[name] += amount
        if not self.is_diverted(entry, timedelta(0)):
            self._tally.after[name] += amount

    def _reroute(self, located: Located, entry: RouteEntry) -> None:
        # No margin mends a calibration that was for another model.
        if self._routing is None or entry.answer is None or entry.code == "not_calibrated":
            return
        route, reason = choose_route(entry.answer, self._routing)
        if route == "lookup" and not entry.lookup_possible:
            route = "review"
        if route == entry.route:
            return
        tally, unknown = self._tally, []
        later = self._rest_of(located)
        following = later[0] if later else None
        if isinstance(following, RouteEntry) and following.by == "reviewer":
            agreed = following.route == route
        else:
            agreed = False
        if agreed:
            tally.after["reviews"] -= 1
        else:
            end = next((micros(e.at) for e in later if isinstance(e, ResultEntry)), None)
            row = _request(entry), micros(entry.at), end
            self._log.database.execute("INSERT INTO diverted VALUES (?, ?, ?)", row)
            self._any_diverted = True
            tally.after["reviews"] += route == "review"
            tally.after["chat_calls"] += route == "draft"
            unknown.append("reviewer" if route == "review" else route)
        code = reason and reason.code
        tally.note(entry, what="route", was=entry.route, now=route, code=code, unknown=unknown)

    def _rest_of(self, located: Located) -> list[Entry]:
        """The request's further routes, and its final result."""
        entry, rest = located.entry, list[Entry]()
        for each in self._log.entries(
            "kind IN ('route', 'result') AND request_id = ? AND principal_id = ? "
            "AND tenant IS ? AND +id > ?",
            entry.request_id,
            entry.principal_id,
            entry.tenant,
            located.id,
        ):
            if isinstance(each.entry, RouteEntry):
                rest.append(each.entry)
            elif isinstance(each.entry, ResultEntry) and each.entry.final:
                return [*rest, each.entry]
        return rest
