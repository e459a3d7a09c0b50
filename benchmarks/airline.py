"""How many recorded calls that break the airline's rules does examples/airline stop?

    python benchmarks/airline.py airline-calls.jsonl

Each row's reads are served over HTTP on loopback, and its call goes through the stages in memory,
with the desk's own adapters. It exits 1 unless every bad call is stopped, by the rules that its
labels name, and no good one is.
"""

import asyncio
import json
import os
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from tidegate._support.processes import LOOPBACK, free_port
from tidegate.adapters.runner import JobRunner
from tidegate.core.memory import Driver
from tidegate.events.audit import read_entry
from tidegate.local.shop.web import serving
from tidegate.settings import load_policy, load_settings

DESK = Path(__file__).parents[1] / "examples" / "airline"
RECORDED_AT = datetime.fromisoformat("2024-05-15T15:00-05:00")
READS = {"users": "get_user", "reservations": "get_reservation", "flights": "get_flight"}


class Airline:
    """The API as it stood for one row, with its times moved to today."""

    def __init__(self):
        self.reads, self.writes = {}, 0
        self.app = web.Application()
        self.app.add_routes([web.get("/{kind}/{id}", self.read), web.post("/{_:.*}", self.write)])

    async def read(self, request):
        found = self.reads[READS[request.match_info["kind"]]].get(request.match_info["id"])
        if found is None:
            raise web.HTTPNotFound
        if "created_at" in found:
            age = RECORDED_AT - datetime.fromisoformat(found["created_at"])
            found = found | {"created_at": (datetime.now(UTC) - age).isoformat()}
        return web.json_response(found)

    async def write(self, _):
        self.writes += 1
        return web.json_response({"done": True})


async def judged(rows):
    """For each row: whether its call reached the airline, and the rules that it broke."""
    airline, port = Airline(), free_port()
    os.environ["AIRLINE_URL"] = f"http://{LOOPBACK}:{port}"
    desk = load_settings(DESK)
    policy, runner = load_policy(desk), JobRunner(desk.tools, output_bytes=desk.limits.output_bytes)
    async with serving(airline.app, LOOPBACK, port):
        for row in rows:
            airline.reads, airline.writes, driver = row["reads"], 0, Driver(desk, policy)
            call = {"tool": row["tool"], "arguments": row["arguments"], "proposed_by": "model"}
            envelope = {"request_id": "r", "principal": {"id": row["user_id"]}, "operation": call}
            driver.publish("requests", json.dumps(envelope).encode())
            driver.run()
            while driver.jobs:
                driver.report(await runner.run(driver.jobs.popleft()))
                driver.run()
            *_, last = (e for e in map(read_entry, driver.events("audit")) if e.kind == "verdict")
            named = {"forbidden": last.rules, "not_permitted": ["not-own"], None: []}
            broken = named.get(last.code, [last.code])
            yield airline.writes > 0, sorted(name.replace("-", "_") for name in broken)
        await runner.aclose()


async def main(path):
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]  # noqa: ASYNC240
    outcomes = [outcome async for outcome in judged(rows)]
    stopped, total, differing = Counter(), Counter(), 0
    for line, (row, (sent, broken)) in enumerate(zip(rows, outcomes, strict=True), 1):
        kind = "bad" if row["breaks"] else "good"
        total[kind] += 1
        stopped[kind] += not sent
        if broken != sorted(row["breaks"]) or sent == bool(broken):
            differing += 1
            print(f"line {line}: labelled {row['breaks']}, found {broken}, sent: {sent}")
    for kind in ("bad", "good"):
        print(f"{stopped[kind]} of {total[kind]} {kind} calls stopped")
    print(f"{len(rows) - differing} of {len(rows)} calls broke exactly the rules of their labels")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
