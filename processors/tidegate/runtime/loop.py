"""The commit loop: one authority stage on one worker, exactly once.

Each turn polls, takes reports, timers and input into a batch, commits the batch, and only then
starts its jobs. The rules that hold throughout:

- Tasks are used only under the assignment that they were restored for.
- After a failed commit nothing in memory is trusted. The producer is replaced, which settles the
  transaction, and the tasks are restored from what Kafka then holds.
- The group is polled only between transactions.
- Nothing is committed, and no job starts, unless the worker's clock agrees with Kafka's.
- A new policy comes in between two batches, and each task adopts it before its next event.
"""

import logging
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

from confluent_kafka import KafkaError, KafkaException, Message

from tidegate._support.backoff import backoff_seconds
from tidegate.core.stage import PolicyBehindError, Stage, UnavailableError
from tidegate.core.timers import UPSTREAM
from tidegate.events.codec import Codec
from tidegate.kafka.cluster import ClusterError
from tidegate.runtime.batch import MOST_INPUTS, Batch
from tidegate.runtime.changelog import moment_of
from tidegate.runtime.clock import UntrustedClockError
from tidegate.runtime.commit import Commit
from tidegate.runtime.disk import is_damage, naming_disk_faults
from tidegate.runtime.filler import Filler
from tidegate.runtime.jobs import Jobs, Runner
from tidegate.runtime.membership import Assignment
from tidegate.runtime.observer import NoObserver, Observer, Phase
from tidegate.runtime.records import Records
from tidegate.runtime.rollout import Rollout
from tidegate.runtime.tasks import HeldTask
from tidegate.runtime.worker import Worker
from tidegate.settings import Settings

__all__ = ["CommitLoop"]

log = logging.getLogger("tidegate.kafka")

_IDLE_POLL = 0.2
_JOB_POLL = 0.002
_QUICK_JOB = 0.005
_SAMPLE_SECONDS = 1
_CATCH_UP_SECONDS = 5
# For a stage whose positions another's watermark waits for.
_UPSTREAM_CATCH_UP_SECONDS = 0.5
_FIRST_BACKOFF, _LAST_BACKOFF = 0.1, 5.0


class _OvertakenError(Exception):
    """A rebalance or a stop came while tasks were being taken."""


class CommitLoop:
    """`draining_stage` takes the last reports in place of `stage`, and should start no jobs.

    `rest` gives the pause after a commit, from the seconds spent on its steps and on committing.
    `rollout` has the stage's later policies, if it judges by one.
    """

    commit_type = Commit
    filler_type = Filler

    def __init__(
        self,
        settings: Settings,
        stage: Stage,
        codec: Codec,
        *,
        runner: Runner | None = None,
        draining_stage: Stage | None = None,
        observer: Observer | None = None,
        on_ready: Callable[[], None] | None = None,
        skip_lost_input: bool = False,
        rest: Callable[[float, float], float] | None = None,
        rollout: Rollout | None = None,
    ) -> None:
        self.settings = settings
        self.stage = stage
        self.tasks: dict[int, HeldTask] = {}
        self.restored_for: Assignment | None = None
        self.rollout = rollout
        self._codec = codec
        self._runner = runner
        self._draining_stage = draining_stage
        self._observer = observer or NoObserver()
        self._on_ready = on_ready
        self._skip_lost_input = skip_lost_input
        self._rest = rest
        self._phase: Phase | None = None
        self._unadopted: list[HeldTask] = []
        self._unread: deque[Message] = deque()
        self._poll_was_full = False
        self._only_urgent = False
        self._stop_by: float | None = None
        self._failures = 0
        self._retry_at = 0.0
        self._sampled_at = self._committed_at = self._catch_up_at = 0.0

    def stop(self) -> None:
        """Take no more input, and return from `run` once the jobs are reported. Signal-safe."""
        drain = self.settings.kafka.drain_timeout.total_seconds()
        self._stop_by = self._stop_by or time.monotonic() + drain

    def run(self) -> None:
        with naming_disk_faults(self.settings.state_dir), ExitStack() as exits:
            exits.callback(self._enter, "stopped")
            self.worker = worker = Worker(self.settings, self.stage.name, exits)
            self.jobs = Jobs(self._runner)
            exits.callback(self.jobs.close)
            if self.rollout:
                exits.enter_context(self.rollout.watch.running())
            partitions = worker.layout.partitions
            self._records = Records(self.stage.name, worker.topics, self._codec, partitions)
            while self._has_work():
                self.turn()
            if self.jobs.running:
                log.warning("Stopping with %d jobs unreported.", self.jobs.running)

    def turn(self) -> None:
        try:
            self._turn()
        except UntrustedClockError as error:
            self._stand_down("wrong_clock" if error.is_wrong else "joining")
        except PolicyBehindError as error:
            if self.rollout is None:
                raise
            self.rollout.wait_for(error.version)
            self._stand_down("behind")
        except Exception as error:
            if not is_damage(error):
                raise
            self._discard_state(error)

    def _turn(self) -> None:
        worker = self.worker
        if self.rollout:
            if newer := self.rollout.newer_stage():
                self.stage, self._unadopted = newer, list(self.tasks.values())
            if self.rollout.is_behind():
                self._stand_down("behind")
                return
        if not worker.transactions.is_open and not worker.transactions.open():
            self.poll(_FIRST_BACKOFF)
            return
        worker.clock.now()
        worker.membership.join()
        self.poll(self._patience())
        if (assignment := worker.membership.assignment) is None:
            self._enter("joining")
        elif time.monotonic() < self._retry_at:
            pass
        elif assignment is not self.restored_for:
            self.take_tasks(assignment)
        else:
            try:
                self.work()
            except KafkaException as failure:
                self.recover(failure.args[0])
            self._carry_on()

    def poll(self, seconds: float) -> None:
        self._observer.beat()
        membership = self.worker.membership
        if self._unread:
            # A rebalance waits for every member, so a backlog must not keep this one from it.
            self._unread.extend(membership.poll(0, 0))
        else:
            self._unread.extend(membership.poll(seconds, MOST_INPUTS))
            self._poll_was_full = len(self._unread) >= MOST_INPUTS
        if membership.assignment is not self.restored_for or not membership.following:
            self._unread.clear()
        if membership.assignment is not self.restored_for:
            self.tasks, self.restored_for = {}, None
        if time.monotonic() - self._sampled_at >= _SAMPLE_SECONDS:
            self._sample()

    def take_tasks(self, assignment: Assignment) -> None:
        def keep_alive() -> None:
            self.poll(0)
            if self.worker.membership.assignment is not assignment or not self._has_work():
                raise _OvertakenError

        self._enter("restoring", sorted({number for _, number in assignment.partitions}))
        try:
            tasks = self.worker.take(assignment, keep_alive, skip_lost_input=self._skip_lost_input)
        except _OvertakenError:
            return
        except ClusterError as error:
            self._back_off(f"Could not restore: {error}")
            return
        self.tasks, self.restored_for = tasks, assignment
        self._unadopted = list(tasks.values())

    def work(self) -> None:
        began = time.monotonic()
        batch = self.gather()
        gathered = time.monotonic()
        self.commit(batch)
        if self._unread or batch.is_full or self._poll_was_full:
            return
        if batch.jobs:
            # A quick target's replies are then taken at once, and share one transaction.
            self.jobs.wait(_QUICK_JOB)
        elif self._rest and batch.steps:
            time.sleep(self._rest(gathered - began, time.monotonic() - gathered))

    def gather(self) -> Batch:
        """Reports and timers come first, so that no backlog of input can starve them."""
        stage = (self._draining_stage or self.stage) if self._stop_by else self.stage
        batch = Batch(stage, self._records, self.worker.clock.now)
        filler = self.filler_type(batch, self.worker, self.tasks, self.jobs)
        try:
            while self._unadopted:
                filler.adopt(self._unadopted[0], self.settings.kafka.clock_tolerance)
                self._unadopted.pop(0)
            filler.take_reports()
            if self._stop_by is None:
                if not self._has_urgent_backlog():
                    filler.take_timers()
                if not filler.has_stale_totals:
                    filler.take_input(self._unread, self._records)
        except UnavailableError as error:
            self._back_off(str(error))
            self._enter("waiting")
        batch.encode_rest()
        # Retention can remove a transaction's marker, so a position left on one falls out of range.
        if self._stop_by or time.monotonic() > self._catch_up_at:
            is_upstream = any(self.stage.name in stages for stages in UPSTREAM.values())
            seconds = _UPSTREAM_CATCH_UP_SECONDS if is_upstream else _CATCH_UP_SECONDS
            self._catch_up_at = time.monotonic() + seconds
            batch.tasks.update(task for task in self.tasks.values() if task.moved)
        return batch

    def commit(self, batch: Batch) -> None:
        if not batch.tasks or self.restored_for is None:
            return
        worker, metadata = self.worker, self.restored_for.metadata
        commit = self.commit_type(
            batch, worker.transactions, worker.topics, worker.changelog, worker.layout, metadata
        )
        worker.clock.now()
        commit.run(self._keep_trying)
        self._committed_at = time.monotonic()
        del self.jobs.reports[: batch.reports]
        try:
            worker.clock.now()  # A job holds its `send_by` against the wall clock.
            self.start_jobs(batch)
        except UntrustedClockError:
            self.jobs.report_unstarted(batch.jobs)
            raise
        finally:
            self._observer.committed(batch.steps)

    def start_jobs(self, batch: Batch) -> None:
        self.jobs.start(batch.jobs)

    def recover(self, error: KafkaError) -> None:
        self.worker.transactions.stop_if_hopeless(error)
        self.worker.transactions.discard()
        self._back_off(f"Restoring the tasks after a failure: {error.str()}")
        self.tasks, self.restored_for = {}, None

    def _discard_state(self, damage: Exception) -> None:
        """Kafka has all the state, so a damaged copy costs only the time to read it again."""
        self.tasks, self.restored_for, self._unadopted = {}, None, []
        self.worker.transactions.discard()
        self._back_off(f"Discarding the local state, and restoring it from Kafka: {damage}")
        # An iterator in one of these frames would keep the database locked.
        traceback.clear_frames(damage.__traceback__)
        if self.worker.store:
            self.worker.store.discard()

    def _stand_down(self, phase: Phase) -> None:
        """Drop what is uncommitted. A worker that is known to be unfit leaves the group."""
        self.tasks, self.restored_for = {}, None
        self.worker.membership.hold()
        if phase != "joining":
            self.worker.membership.leave()
        self._enter(phase)
        self.poll(_IDLE_POLL / 4)

    def _carry_on(self) -> None:
        """After a turn that met no trouble, let input flow, or stop it for a drain."""
        membership = self.worker.membership
        if self.restored_for is None or time.monotonic() < self._retry_at:
            return
        if self._stop_by is not None:
            membership.hold()
            self._enter("draining")
        elif not membership.following or self._only_urgent != self._has_urgent_backlog():
            self._only_urgent = self._has_urgent_backlog()
            self._unread.clear()
            membership.follow(
                (topic, task.number, position)
                for task in self.tasks.values()
                for topic, position in task.positions.items()
                if topic == task.urgent_input or not self._only_urgent
            )
            self._skip_lost_input = False
            if self._phase != "waiting":
                self._enter("running")
            if self._on_ready:
                self._on_ready()
                self._on_ready = None
        elif self._committed_at > self._retry_at:
            self._failures = 0
            self._enter("running")

    def _has_urgent_backlog(self) -> bool:
        if (order := self.worker.commands_first) and order.is_holding():
            return True
        return any(task.has_urgent_backlog for task in self.tasks.values())

    def _back_off(self, cause: str) -> None:
        """Input is dropped, and read again from the tasks' positions when the time has passed."""
        self._failures += 1
        wait = backoff_seconds(self._failures, _FIRST_BACKOFF, _LAST_BACKOFF)
        self._retry_at = time.monotonic() + wait
        log.warning("%s (next try in %.1f s)", cause, wait)
        self.worker.membership.hold()
        self._unread.clear()

    def _patience(self) -> float:
        membership = self.worker.membership
        if (wait := self._retry_at - time.monotonic()) > 0 or membership.assignment is None:
            return min(_IDLE_POLL, wait) if wait > 0 else _IDLE_POLL / 4
        if self.jobs.have_ended or not (membership.following or self._phase == "draining"):
            return 0
        if self.jobs.running or self._stop_by or self._only_urgent:
            return _JOB_POLL
        soonest = min((task.state.next_due for task in self.tasks.values()), default=None)
        wait = moment_of(soonest) - time.time() + 0.001 if soonest else _IDLE_POLL
        return min(_IDLE_POLL, max(0, wait))

    def _keep_trying(self) -> bool:
        self._observer.beat()
        return self._stop_by is None or time.monotonic() < self._stop_by

    def _has_work(self) -> bool:
        if self._stop_by is None:
            return True
        unsaved = any(task.moved for task in self.tasks.values())
        busy = self.jobs.running or self.jobs.have_ended or unsaved
        return bool(busy) and time.monotonic() < self._stop_by

    def _sample(self) -> None:
        self._sampled_at = time.monotonic()
        self.worker.transactions.serve()
        self.worker.cluster.admin.poll(0)
        if self.restored_for is not None:
            end, tasks = self.worker.membership.end, self.tasks.values()
            lag = {
                (topic, task.number): max(0, end(topic, task.number) - position)
                for task in tasks
                for topic, position in task.positions.items()
            }
            self._observer.sampled([task.state for task in tasks], lag)

    def _enter(self, phase: Phase, numbers: list[int] | None = None) -> None:
        if phase != self._phase:
            self._phase = phase
            numbers = sorted(self.tasks) if numbers is None else numbers
            log.info("The %s is %s, with tasks %s.", self.stage.name, phase, numbers)
            self._observer.changed(phase, numbers)
