"""The product's commit loop with crash points, and with switches that remove one safeguard each.

`python -m tests.faults.worker PORT` imports everything once and forks a worker for each connection,
so a killed worker is back in milliseconds. It holds no Kafka client itself, so the fork is safe.
The connection carries lines of JSON: first what to run, then traps and changes of the clock.
Notices go the other way.
"""

import json
import logging
import os
import socketserver
import sys
import threading
import time
from pathlib import Path

from confluent_kafka import Producer

from tidegate._support.processes import LOOPBACK
from tidegate.core.stage import Timer
from tidegate.events.admitted import AdmittedRequest
from tidegate.events.calls import Effect, Report, ToolCall
from tidegate.runtime.commit import Commit
from tidegate.runtime.filler import Filler
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.supervisor import on_stop_signals
from tidegate.runtime.transactions import EndWatch
from tidegate.runtime.wiring import build_loop
from tidegate.settings import load_settings


class Line:
    """A worker's end of its connection, and the one trap that may be set."""

    def __init__(self, orders, notices, spec):
        self.off = spec["off"]
        self._trap = spec["trap"]
        self._notices = notices
        self._lock = threading.RLock()
        threading.Thread(target=self._listen, args=[orders], daemon=True).start()

    def tell(self, **notice):
        with self._lock:
            self._notices.write(json.dumps(notice).encode() + b"\n")

    def reach(self, point, batch=None, first=lambda: None):
        """Spring the trap, if it is set here for such a batch. `first` runs just before."""
        trap = self._trap
        if not (trap and trap["point"] == point and (batch is None or _fits(trap, batch))):
            return
        first()
        with self._lock:
            if self._trap is trap:
                self._trap = None
                self.tell(sprung=True)
                os.kill(os.getpid(), trap["signal"])

    def awaits(self, commit):
        return (trap := self._trap) is not None and trap["commit"] == commit

    def _listen(self, orders):
        for order in map(json.loads, orders):
            if order and "lead" in order:
                _set_clock(order["lead"])
                self.tell(**order)
                continue
            with self._lock:
                self._trap = order
                self.tell(armed=order is not None)


def _set_clock(lead):
    """In this process alone. The runtime and the adapters take the time from `time.time`."""
    time.time = lambda: time.clock_gettime(time.CLOCK_REALTIME) + lead


def _fits(trap, batch):
    events = [taken.event for taken in batch.steps]
    has_input = any(not isinstance(event, Timer | Report | None) for event in events)
    match trap["commit"]:
        case "input":
            return has_input and bool(batch.records)
        case "timers or reports":
            return not has_input and bool(batch.records)
        case "positions only":
            return not events


line: Line


class TrappedCommit(Commit):
    def begin(self):
        self._reach("gathered")
        super().begin()

    def send_records(self):
        records = self.batch.records
        half = (len(records) + 1) // 2
        for part, point in (records[:half], "half_sent"), (records[half:], "records_sent"):
            self.batch.records = part
            super().send_records()
            self.batch.records = records
            self._reach(point)

    def send_changes(self):
        super().send_changes()
        self._reach("changes_sent")

    def send_offsets(self):
        if line.off != "fencing":
            super().send_offsets()
        self._reach("offsets_sent")

    def end(self, keep_trying):
        super().end(keep_trying)
        line.reach("committed", self.batch)

    def save(self):
        super().save()
        line.reach("saved", self.batch)

    def _reach(self, point):
        # Unflushed records would die with the process, and the fault would prove nothing.
        line.reach(point, self.batch, self.transactions.flush)


class Untransacted:
    """Records go out through a plain producer. Only the offsets are left in the transaction."""

    def __init__(self, transactions, cluster):
        self._transactions = transactions
        self._plain = Producer(cluster.connection.confluent() | {"partitioner": "murmur2_random"})
        self.produce, self.flush = self._plain.produce, self._plain.flush

    def commit(self, keep_trying):
        self.flush()
        self._transactions.commit(keep_trying)

    def __getattr__(self, name):
        return getattr(self._transactions, name)


class Forgetful:
    """A stage to which every request, call and effect is new."""

    def __init__(self, stage):
        self.name, self.adopt, self._stage = stage.name, stage.adopt, stage

    def step(self, state, event, now):
        is_arrival = isinstance(event, AdmittedRequest | ToolCall | Effect)
        return self._stage.step(_Unremembered(state) if is_arrival else state, event, now)


class _Unremembered:
    def __init__(self, state):
        self.task, self._state = state.task, state

    def get(self, key):
        hidden = key.startswith(("mark:", "request:", "call:", "effect:"))
        return None if hidden else self._state.get(key)


class WaitingFiller(Filler):
    def take_input(self, unread, records):
        # A busy worker always has input, so for such a trap the input comes a turn later.
        self._batch.encode_rest()
        if not (self._batch.records and line.awaits("timers or reports")):
            super().take_input(unread, records)


class TrappedLoop(CommitLoop):
    filler_type = WaitingFiller
    commit_type = TrappedCommit
    _told = None

    def turn(self):
        if self._told is None:
            self._rig(self.worker)
        super().turn()

    def poll(self, seconds):
        super().poll(seconds)
        assignment = self.worker.membership.assignment
        places = [(t, n, at) for n, task in self.tasks.items() for t, at in task.positions.items()]
        status = {
            "assigned": sorted({n for _, n in assignment.partitions}) if assignment else [],
            "tasks": sorted(self.tasks) if self.restored_for else None,
            "positions": places,
            "busy": bool(self.jobs.running or self.jobs.have_ended),
        }
        if status != self._told:
            self._told = status
            line.tell(**status)

    def start_jobs(self, batch):
        super().start_jobs(batch)
        if batch.jobs:
            line.reach("calling", batch, lambda: time.sleep(0.003))

    def _rig(self, worker):
        self._told = {}
        if line.off == "transactions":
            worker.transactions = Untransacted(worker.transactions, worker.cluster)
        elif line.off == "dedup":
            self.stage = Forgetful(self.stage)
        elif line.off == "producer replacement":
            EndWatch.retried = property(lambda _: False, lambda *_: None)
            # Offsets and records race. Input is lost when the offsets win, so let them.
            worker.transactions.flush = lambda: None
        if store := worker.store:
            load = store.load

            def load_then_reach(*arguments):
                load(*arguments)
                line.reach("restoring")

            store.load = load_then_reach


class Forked(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        global line
        spec = json.loads(self.rfile.readline())
        with Path(spec["log"]).open("ab") as log:
            os.dup2(log.fileno(), 2)
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
        line = Line(self.rfile, self.wfile, spec)
        line.tell(pid=os.getpid())
        try:
            settings = load_settings(Path(spec["config"]), state_dir=spec["state_dir"])
            loop = build_loop(settings, spec["stage"], loop_type=TrappedLoop)
            with on_stop_signals(loop.stop):
                loop.run()
        except BaseException as error:
            logging.exception("The worker ended.")
            line.tell(error=f"{type(error).__name__}: {error}")
        finally:
            os._exit(0)


if __name__ == "__main__":
    socketserver.ForkingTCPServer.request_queue_size = 64
    socketserver.ForkingTCPServer.max_children = 256
    with socketserver.ForkingTCPServer((LOOPBACK, int(sys.argv[1])), Forked) as server:
        print("ready", flush=True)
        server.serve_forever(0.05)
