"""A trial: two workers a stage on brokers of its own, with traffic, faults and then evidence.

The seed fixes the requests, the order of the faults and their choices. It cannot fix the timing.
"""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from random import Random
from typing import NamedTuple

from tests.faults import judge
from tests.faults.fleet import Worker, drain, nursery, share_all_tasks, wait_for
from tests.faults.proxy import Proxy
from tests.faults.traffic import Traffic
from tests.support.broker import quick_broker
from tests.support.pipeline import PATIENCE, Pipeline, merged
from tests.support.shop import FaultyShop
from tidegate._support.processes import free_port
from tidegate.events.audit import read_entry
from tidegate.kafka.catalogue import AUTHORITY_STAGES
from tidegate.kafka.cluster import Cluster, ClusterError
from tidegate.local.broker import Broker
from tidegate.local.shop import Store

_WAVE_SECONDS = 3
# The example desk, with waits short enough to run out many times in a trial.
_RETRY = {"backoff": "100ms", "max_backoff": "1s"}
DESK = {
    "kafka": {"partitions": 4, "session_timeout": "2s", "transaction_timeout": "4s"},
    "timing": {"approval_ttl": "5s", "send_grace": "1s"},
    "tools": {
        "get_order": {"timeout": "2s", "retry": _RETRY},
        "refund_order": {"timeout": "2s", "retry": _RETRY},
        "cancel_shipment": {"timeout": "2s", "retry": _RETRY, "concurrency": 8},
    },
}


class Rig(NamedTuple):
    brokers: list[Broker]
    proxy: Proxy
    nursery_port: int

    @property
    def address(self):
        return ",".join(broker.bootstrap_servers for broker in self.brokers)


@contextmanager
def one_broker(directory):
    route, port = ("clients", 1), free_port()
    with (
        Proxy({route: port}) as proxy,
        quick_broker(directory / "broker", port, advertised_port=proxy.ports[route]) as broker,
    ):
        yield [broker], proxy


@contextmanager
def rig(directory, kafka=one_broker):
    """What trials can share. Every client reaches the brokers through the proxy."""
    with kafka(directory) as (brokers, proxy), nursery(directory, os.environ) as nursery_port:
        yield Rig(brokers, proxy, nursery_port)


class Trial:
    """`off` names a safeguard to remove. `patience` is how long a fault may wait to fire."""

    def __init__(self, rig, directory, seed, *, off=None, patience=PATIENCE, log=print, **desk):
        self.rig, self.proxy, self.seed, self.patience = rig, rig.proxy, seed, patience
        self.fired, self.missed = [], []
        self.shop = FaultyShop(directory / "shop", seed=seed)
        address, prefix = rig.address, f"trial-{uuid.uuid4().hex[:8]}."
        self.pipeline = Pipeline(
            address, prefix, directory, self.shop.url, facts=off != "facts", **merged(DESK, desk)
        )
        self.partitions = self.pipeline.topics.partitions
        self.workers = {
            stage: [
                Worker(rig.nursery_port, self.pipeline, stage, f"{stage}-{n}", off) for n in (1, 2)
            ]
            for stage in AUTHORITY_STAGES
        }
        self.everyone = [worker for workers in self.workers.values() for worker in workers]
        # A fault of every worker takes all of these, and so waits for the stages' own faults.
        self.lane_locks = {stage: threading.Lock() for stage in self.workers}
        self.approved_in_outages = []
        self._log = log
        self._exits = ExitStack()
        self._ending = threading.Event()

    def __enter__(self):
        with ExitStack() as exits:
            exits.enter_context(self.shop)
            exits.enter_context(self.pipeline)
            self.cluster = Cluster(self.pipeline.settings)
            books = exits.enter_context(closing(Store(self.shop.directory)))
            self.traffic = Traffic(self.pipeline, books, self.seed)
            for topic in "results", "command-results":
                self.pipeline.records(topic)
            for worker in self.everyone:
                exits.callback(worker.kill)
                worker.start()
            for stage in self.workers:
                self.heal(stage)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *error):
        self._exits.__exit__(*error)

    def heal(self, stage):
        """Wait until the stage's workers share its tasks. Start any that ended by itself."""

        def is_whole():
            for worker in self.workers[stage]:
                if "ended" in worker.heard:
                    if not worker.heard.get("error"):
                        worker.errors.append(f"{worker.name} died")
                    worker.until_gone()
                    worker.start()
            return share_all_tasks(self.workers[stage], self.partitions)

        wait_for(f"the {stage} to recover", is_whole)

    def storm(self, plan, *, requests, rate, broker_rest, seconds=None):
        """Send traffic until `requests` are out and the plan is done, or has had `seconds`.

        `plan` has a list of faults for each stage, and one for "broker". The lists run at once.
        The broker has about `broker_rest` seconds of peace before each of its faults.
        """
        began = time.monotonic()
        with ThreadPoolExecutor(len(plan)) as pool:
            lanes = [
                pool.submit(self._inject, target, faults, broker_rest if target == "broker" else 1)
                for target, faults in plan.items()
            ]
            try:
                while len(self.traffic.requests) < requests or not all(x.done() for x in lanes):
                    elapsed = time.monotonic() - began
                    if any(x.done() and x.exception() for x in lanes):
                        break
                    if seconds and elapsed > seconds:
                        self._ending.set()
                    # Half of each wave is a lull, in which timers commit with no new input.
                    waves, since = divmod(elapsed, _WAVE_SECONDS)
                    due = rate * (waves * _WAVE_SECONDS + min(2 * since, _WAVE_SECONDS))
                    while len(self.traffic.requests) < due:
                        self.traffic.anything()
                    self.traffic.tick()
            finally:
                self._ending.set()
        for lane in lanes:
            lane.result()

    def _inject(self, target, faults, rest):
        for number, fault in enumerate(faults):
            random = Random(f"{self.seed} {target} {number}")
            is_over = self._ending.wait(rest * random.uniform(0.7, 1.3))
            with self.lane_locks.get(target, nullcontext()):
                fired = not is_over and fault.inject(self, target, random, **fault.how)
                (self.fired if fired else self.missed).append((target, fault))
                self._log(
                    f"{time.strftime('%X')} {len(self.traffic.requests):,} requests, "
                    f"{len(self.pipeline.records('results')):,} results, {len(self.fired)} faults. "
                    f"{target}: {fault}{'' if fired else ': DID NOT STRIKE'}"
                )
                if target != "broker":
                    self.heal(target)

    def come_to_rest(self, patience=PATIENCE):
        """Run until all input is read, and all is answered or `patience` seconds bring no news."""
        traffic, events = self.traffic, self.pipeline.events
        results, heard = self.pipeline.records("results"), None
        while True:
            traffic.tick()
            if len(results) != heard:
                if heard is not None and len(results) // 500 > heard // 500:
                    self._log(f"{time.strftime('%X')} {len(results):,} results")
                heard, heard_at = len(results), time.monotonic()
            if traffic.is_quiet and self._has_read_everything():
                for topic in "results", "approvals", "command-results":
                    self.pipeline.settled(topic)
                waiting = [
                    *judge.unaccounted(traffic.requests, events("results"), events("approvals")),
                    *judge.unanswered(traffic.commands, events("command-results")),
                ]
                if traffic.is_quiet and (not waiting or time.monotonic() - heard_at >= patience):
                    return
            if time.monotonic() - heard_at > patience + PATIENCE:
                raise TimeoutError("The workers never read all their input.")

    def _has_read_everything(self):
        """Workers speak between commits, so all that they sent is within the ends read next."""
        for stage in self.workers:
            self.heal(stage)
        heard = [dict(worker.heard) for worker in self.everyone]
        reached = {(topic, n): at for each in heard for topic, n, at in each["positions"]}
        inputs = [topic for stage in self.workers for topic in self.pipeline.topics.inputs(stage)]
        places = [(topic, n) for topic in inputs for n in range(self.partitions)]
        try:
            ends = self.cluster.offsets(places, end=True)
        except ClusterError:
            return False
        return reached == ends and not any(each["busy"] for each in heard)

    def evidence(self):
        """Stop the workers, and read what they and the shop have left."""
        drain(self.everyone)
        command = [sys.executable, "-m", "tidegate", "audit", "verify", "--json", "--config"]
        verified = subprocess.run(
            [*command, self.pipeline.config], env=self.pipeline.env, capture_output=True, text=True
        )
        assert verified.stdout, verified.stderr
        self.audit = json.loads(verified.stdout)
        assert verified.returncode == bool(self.audit["faults"]), verified.stderr
        settled = self.pipeline.settled
        entries = map(read_entry, settled("audit", stage="gateway"))
        return judge.Evidence(
            requests=self.traffic.requests,
            commands=self.traffic.commands,
            written_at=self.traffic.written_at,
            ledger=self.shop.ledger(),
            verdicts=[entry for entry in entries if entry.kind == "verdict"],
            results=settled("results"),
            approvals=settled("approvals"),
            answers=settled("command-results"),
            audit_faults=[f"{each['code']}: {each['message']}" for each in self.audit["findings"]],
            worker_errors=[error for worker in self.everyone for error in worker.errors],
        )


def unsettle(shop):
    """Make the shop act and then say nothing, or answer 503 having done nothing."""
    paths = ("/refunds", "/shipments/cancel")
    dropped = [shop.fail(path, drop_reply=True, times=None, rate=0.05) for path in paths]
    for path in (*paths, "/orders/*"):
        shop.fail(path, status=503, times=None, rate=0.02)
    return dropped
