"""The faults. Each returns whether it really fired, and leaves its workers started again."""

import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition

from tests.faults.fleet import drain, holds_within, trap, wait_for
from tidegate.kafka.cluster import Cluster

# librdkafka aborts the process if an admin request about a group outlives its coordinator.
BROKER_STAYS_UP = threading.Lock()

# A commit's steps, in order. `gathered` is before the transaction; `saved`, before the calls.
POINTS = (
    "gathered",
    "half_sent",
    "records_sent",
    "changes_sent",
    "offsets_sent",
    "committed",
    "saved",
)


@dataclass(frozen=True)
class Fault:
    """`kind` is the row of the report that counts it."""

    kind: str
    inject: Callable[..., bool]
    how: dict = field(default_factory=dict)

    def __str__(self):
        details = [each for each in self.how.values() if isinstance(each, str | int | float)]
        return ", ".join([self.kind, *(str(d) for d in details if str(d) not in self.kind)])


def _victim(trial, stage, random):
    holders = [worker for worker in trial.workers[stage] if worker.tasks]
    return random.choice(holders or trial.workers[stage])


def _until_taken_over(trial, victim, state):
    """The group has given up on the victim, so its session has really run out."""
    others = [worker for worker in trial.workers[victim.stage] if worker is not victim]

    def have_all():
        return sum(len(worker.heard.get(state) or ()) for worker in others) == trial.partitions

    wait_for(f"the tasks of {victim.name} to move", have_all)


def _revive(trial, victim, random):
    """At once, so that it ends its own open transaction, or after another has taken its tasks."""
    victim.until_gone()
    if random.random() < 0.5:
        _until_taken_over(trial, victim, "assigned")
    victim.start()


def _wake(trial, victim, random):
    """As the new owner begins to restore, or once it has gone on from there."""
    victim.until_stopped()
    _until_taken_over(trial, victim, random.choice(["assigned", "tasks"]))
    time.sleep(random.uniform(0, 1))
    victim.signal(signal.SIGCONT)


def _kill(trial, stage, random, point=None, commit="input"):
    victim = _victim(trial, stage, random)
    if point is None:
        victim.kill()
    elif not victim.springs(trap(point, signal.SIGKILL, commit), trial.patience):
        return False
    _revive(trial, victim, random)
    return True


def _stall(trial, stage, random, point=None, commit="input"):
    victim = _victim(trial, stage, random)
    if point is None:
        victim.signal(signal.SIGSTOP)
    elif not victim.springs(trap(point, signal.SIGSTOP, commit), trial.patience):
        return False
    _wake(trial, victim, random)
    return True


def _wipe(trial, stage, random, whose):
    victims = trial.workers[stage] if whose == "every worker" else [_victim(trial, stage, random)]
    for victim in victims:
        victim.kill()
        victim.wipe()
    for victim in victims:
        victim.start()
    return True


def _kill_restoring(trial, stage, random):
    victim = _victim(trial, stage, random)
    victim.kill()
    victim.wipe()
    victim.start(trap("restoring", signal.SIGKILL))
    fired = holds_within(trial.patience, lambda: victim.heard.get("sprung"))
    victim.kill()
    victim.start()
    return fired


def _with_group_empty(trial, stage, change):
    """Kafka changes a group's offsets only while it has no members."""

    def is_changed():
        try:
            (answer,) = change(cluster.admin, trial.pipeline.topics.group(stage)).values()
            places = getattr(answer.result(), "topic_partitions", ())
        except KafkaException:
            return False
        return not any(place.error for place in places)

    with BROKER_STAYS_UP:
        cluster = Cluster(trial.pipeline.settings)
        drain(trial.workers[stage])
        fired = holds_within(trial.patience, is_changed)
    for worker in trial.workers[stage]:
        worker.start()
    return fired


def _rewind(trial, stage, random):
    topics = trial.pipeline.topics
    # In a rebalance two workers can name the same partition, which the admin client refuses.
    places = {(t, n): at for each in trial.workers[stage] for t, n, at in each.heard["positions"]}
    back = [
        TopicPartition(topics.name(t), n, random.randint(0, at // 2))
        for (t, n), at in places.items()
    ]

    def alter(admin, group):
        return admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, back)])

    return any(places.values()) and _with_group_empty(trial, stage, alter)


def _delete_offsets(trial, stage, random):
    return _with_group_empty(trial, stage, lambda admin, g: admin.delete_consumer_groups([g]))


def _interfere(trial, stage, random, mishap):
    timeout = trial.pipeline.settings.kafka.transaction_timeout.total_seconds()
    armed = trial.proxy.arm(
        mishap,
        trial.pipeline.topics.transactional_prefix(stage),
        # Past the loop's wait for an answer, and half the time past the transaction's life too.
        seconds=random.choice([2.5, timeout + 1.5]),
        records=0 if stage == "intake" else 1,
    )
    fired = holds_within(trial.patience, lambda: armed.done)
    trial.proxy.disarm(armed)
    return fired


def _skew(trial, stage, random, lead):
    """Past the tolerance the worker must give up its tasks. Within it, it works on."""
    victim = _victim(trial, stage, random)
    fired = bool(victim.tasks) and victim.set_clock(lead)
    if fired and abs(lead) > trial.pipeline.settings.kafka.clock_tolerance.total_seconds():
        _until_taken_over(trial, victim, "tasks")
    else:
        time.sleep(3)
    victim.set_clock(0)
    return fired


def _restart_broker(trial, stage, random, by):
    (broker,) = trial.rig.brokers
    with BROKER_STAYS_UP:
        if by == "kill -9":
            broker.kill()
        broker.restart()
    return True


def kill(point=None, commit="input"):
    return _signalled("kill -9", _kill, point, commit)


def stall(point=None, commit="input"):
    return _signalled("SIGSTOP", _stall, point, commit)


def _signalled(name, inject, point, commit):
    if point is None:
        return Fault(f"{name} at a random moment", inject)
    where = "a commit" if commit == "input" else "a commit with no new input"
    return Fault(f"{name} at a step of {where}", inject, {"point": point, "commit": commit})


def wipe(whose):
    return Fault("state folder wiped", _wipe, {"whose": whose})


def interfere(mishap):
    return Fault("commit request delayed, copied or unanswered", _interfere, {"mishap": mishap})


def wrong_clock(lead):
    size = "a second" if abs(lead) == 1 else "an hour or more"
    return Fault(f"worker's clock wrong by {size}", _skew, {"lead": lead})


def restart_broker(by):
    return Fault("broker restarted", _restart_broker, {"by": by})


KILL_RESTORING = Fault("kill -9 during a restore", _kill_restoring)
REWIND = Fault("group offsets rewound", _rewind)
DELETE_OFFSETS = Fault("group offsets deleted", _delete_offsets)


def every_fault(stage):
    """All that can be done to a stage's workers."""
    faults = [kill(), stall(), wipe("one worker"), wipe("every worker"), REWIND, DELETE_OFFSETS]
    faults += [interfere(mishap) for mishap in ("delay", "lost_reply", "late_copy")]
    faults += [wrong_clock(lead) for lead in (30 * 86_400, -3600, 1, -1)]
    points = [*POINTS, "calling"] if stage == "dispatcher" else POINTS
    faults += [fault(point) for point in points for fault in (kill, stall)]
    if stage != "intake":
        faults.append(KILL_RESTORING)
    if stage in ("router", "dispatcher"):
        # The two take turns, so that between them each step meets both signals.
        turns = (kill, stall) if stage == "dispatcher" else (stall, kill)
        faults += [turns[n % 2](point, "timers or reports") for n, point in enumerate(POINTS)]
    elif stage == "gateway":
        # Its timers are a day off. Intake has none, and its inputs hold no markers to move past.
        faults += [stall("gathered", "positions only"), kill("offsets_sent", "positions only")]
    return faults
