"""A stage that does as it is told, on the real commit loop, in a thread of the test.

It stands where the router does. An order is a `Recall` whose text is `VERB KEY [ARGUMENT]`, and
each answer goes to `controls` the same way.
"""

import asyncio
import threading
from datetime import timedelta

import pytest
from confluent_kafka import murmur2

from tests.support.pipeline import PATIENCE, Pipeline
from tidegate.core.stage import Step, TaskRefusedError, Timer, UnavailableError
from tidegate.events.calls import Effect, Job, Recall, Report
from tidegate.events.codec import Codec
from tidegate.runtime.loop import CommitLoop
from tidegate.runtime.observer import NoObserver


class Toy:
    name = "router"

    def __init__(self):
        self.is_down = False
        self.refusal = None
        self.tries = 0

    def adopt(self, state, now):
        if self.refusal:
            raise TaskRefusedError(self.refusal)
        return Step(state, now)

    def step(self, state, event, now):
        step = Step(state, now)
        if isinstance(event, Timer):
            step.delete(event.key)
            answer = f"fired {event.key}"
        elif isinstance(event, Report):
            answer = f"reported {event.dedup_key}"
        else:
            answer = self._obey(step, *event.dedup_key.split())
        step.send("controls", "answer", Recall(dedup_key=answer), partition=state.task.number)
        return step

    def _obey(self, step, verb, key, argument="0"):
        if verb == "lookup":
            self.tries += 1
            if self.is_down:
                raise UnavailableError("The registry is down.")
        elif verb == "count":
            count = int(step.read(key) or 0) + 1
            step.write(key, b"%d" % count)
            return f"{key}={count}"
        elif verb == "delete":
            step.delete(key)
        elif verb in ("remind", "retry"):
            due = step.now + timedelta(seconds=float(argument))
            step.write(key, b"", due, real_time=verb == "retry")
        elif verb == "call":
            effect = Effect.model_construct(dedup_key=key)
            step.jobs.append(Job.model_construct(effect=effect, action="send", attempt=1))
        elif verb == "time":
            return f"time {step.now.isoformat()}"
        return f"{verb} {key}"


class GatedRunner:
    """Jobs end only while `gate` is set."""

    def __init__(self):
        self.started = []
        self.gate = threading.Event()
        self.gate.set()

    async def run(self, job):
        key = job.effect.dedup_key
        self.started.append(key)
        await asyncio.to_thread(self.gate.wait, PATIENCE)
        return Report(dedup_key=key, action="send", attempt=1, status="succeeded")

    async def aclose(self):
        self.gate.set()


class Diary(NoObserver):
    def __init__(self):
        self.phases, self.steps, self.lag, self.keys = [], [], {}, []

    def committed(self, steps):
        self.steps += steps

    def changed(self, phase, tasks):
        self.phases.append(phase)

    def sampled(self, states, lag):
        self.lag, self.keys = lag, [key for state in states for key, _ in state.scan("")]


class Running:
    def __init__(self, settings, stage, loop_type, commit_type, codec, options):
        self.stage, self.runner, self.diary = stage, GatedRunner(), Diary()
        self.error = None
        self.is_ready = threading.Event()
        options |= {"runner": self.runner, "observer": self.diary, "on_ready": self.is_ready.set}
        self.loop = loop_type(settings, stage, codec, **options)
        self.loop.commit_type = commit_type or loop_type.commit_type
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self):
        try:
            self.loop.run()
        except Exception as error:
            self.error = error

    def stop(self):
        self.loop.stop()
        self.thread.join(PATIENCE)
        assert not self.thread.is_alive()

    def failure(self):
        self.thread.join(PATIENCE)
        error, self.error = self.error, None
        return str(error)


class Bench(Pipeline):
    def __init__(self, *arguments, **desk):
        super().__init__(*arguments, **desk)
        self.loops = []
        # These workers stall with the test's process, and must keep their tasks through that.
        self.configure(kafka={"session_timeout": "30s"})

    def __exit__(self, *details):
        for running in self.loops:
            running.runner.gate.set()
            running.loop.stop()
        for running in self.loops:
            running.stop()
        super().__exit__(*details)

    def run(self, stage=None, *, loop=CommitLoop, commit=None, codec=None, wait=True, **options):
        running = Running(self.settings, stage or Toy(), loop, commit, codec or Codec(), options)
        self.loops.append(running)
        if wait:
            self.until(running.is_ready.is_set)
        return running

    def until(self, condition, timeout=PATIENCE):
        def unless_failed():
            for running in self.loops:
                if running.error:
                    raise running.error
            return condition()

        return super().until(unless_failed, timeout)

    def order(self, *texts, topic="admitted", partition=None):
        """Several orders all go to the first one's partition."""
        if partition is None:
            partition = murmur2(texts[0].split()[1].encode(), self.topics.partitions)
        encoded = [Codec().encode(Recall(dedup_key=text), topic) for text in texts]
        values = (value for value, _ in encoded)
        self.publish(topic, *values, headers=encoded[0][1], partition=partition)

    def answers(self):
        return [event.dedup_key for event in self.events("controls")]

    def answered(self, text):
        self.until(lambda: text in self.answers())

    def all_answers(self):
        return [event.dedup_key for event in self.settled("controls")]


@pytest.fixture
def bench(bootstrap_servers, topic_prefix, tmp_path):
    with Bench(bootstrap_servers, topic_prefix, tmp_path, kafka={"partitions": 1}) as running:
        yield running
    running.delete_topics()


@pytest.fixture
def wide_bench(bootstrap_servers, topic_prefix, tmp_path):
    with Bench(bootstrap_servers, topic_prefix, tmp_path) as running:
        yield running
    running.delete_topics()
