"""Faults of the whole system: of the brokers, and of every worker at once.

Each returns whether it really struck, and leaves every partition with three replicas in sync.
"""

import signal
import time
from contextlib import ExitStack, contextmanager

from tests.faults import brokers
from tests.faults.faults import BROKER_STAYS_UP, Fault
from tests.faults.fleet import drain, holds_within, wait_for
from tests.faults.judge import approvals_in_time
from tests.faults.proxy import END_TXN, HEARTBEAT, PRODUCE

# A broker's role shows in the requests that workers send it.
_ROLES = {
    "partition leader": PRODUCE,
    "group coordinator": HEARTBEAT,
    "transaction coordinator": END_TXN,
}
_LOOK_SECONDS = 0.5


def _in_role(trial, random, role):
    """A broker that acts in the role just now, or None."""
    asked = trial.proxy.asked
    asked.clear()

    def acting():
        return [b for b in trial.rig.brokers if (("clients", b.id), _ROLES[role]) in asked]

    time.sleep(_LOOK_SECONDS)
    return random.choice(acting()) if holds_within(trial.patience, acting) else None


def _are_dropped(trial, *victims):
    """Wait until the controller has taken them out, and given their partitions to others."""
    witness = next(broker for broker in trial.rig.brokers if broker not in victims)

    def are_gone():
        view = brokers.view_of(witness)
        return view and view[0].isdisjoint(victim.id for victim in victims)

    return holds_within(trial.patience, are_gone, _LOOK_SECONDS)


@contextmanager
def _until_whole(trial):
    def is_whole():
        views = map(brokers.view_of, trial.rig.brokers)
        return all(v and all(len(p.isrs) == brokers.BROKERS for p in v[1]) for v in views)

    with BROKER_STAYS_UP:
        yield
        wait_for("every replica to be in sync", is_whole, _LOOK_SECONDS)


def _past_the_timeouts(trial):
    kafka = trial.pipeline.settings.kafka
    return max(kafka.session_timeout, kafka.transaction_timeout).total_seconds() + 2


def _stop(trial, lane, random, role, by):
    with _until_whole(trial):
        if (victim := _in_role(trial, random, role)) is None:
            return False
        {"kill -9": victim.kill, "SIGTERM": victim.stop}[by]()
        struck = _are_dropped(trial, victim)
        victim.start()
    return struck


def _freeze(trial, lane, random, role):
    with _until_whole(trial):
        if (victim := _in_role(trial, random, role)) is None:
            return False
        victim.process.send_signal(signal.SIGSTOP)
        struck = _are_dropped(trial, victim)
        time.sleep(random.uniform(0, 3))
        victim.process.send_signal(signal.SIGCONT)
    return struck


def _kill_two(trial, lane, random):
    with _until_whole(trial):
        victims = random.sample(trial.rig.brokers, 2)
        for victim in victims:
            victim.kill()
        struck = _are_dropped(trial, *victims)
        brokers.start(victims)
    return struck


def _cut_off(trial, lane, random, sides):
    """Cut off from the controller alone, a broker goes on as a leader that has been replaced."""
    with _until_whole(trial):
        if (victim := _in_role(trial, random, "transaction coordinator")) is None:
            return False
        routes = {(side, victim.id) for side in sides}
        with trial.proxy.severing(routes) as held_up:
            is_felt = "controller" not in sides or _are_dropped(trial, victim)
            time.sleep(random.uniform(1, 3) if "controller" in sides else _past_the_timeouts(trial))
    return is_felt and held_up == routes


def _stop_every_worker(trial, lane, random, by):
    """It counts only if a supervisor approved a call meanwhile, whose time then ran out."""
    traffic, everyone = trial.traffic, trial.everyone
    with ExitStack() as lanes:
        for lock in trial.lane_locks.values():
            lanes.enter_context(lock)
        traffic.supervisors_are_away = True
        holds_within(trial.patience, lambda: traffic.unread_approvals >= 8)
        if by == "SIGTERM":
            drain(everyone)
        for worker in everyone:
            if by == "SIGSTOP":
                worker.signal(signal.SIGSTOP)
            else:
                worker.kill()
        stopped_at = time.time()
        traffic.supervisors_are_away = False
        ttl = trial.pipeline.settings.timing.approval_ttl.total_seconds()
        time.sleep(max(ttl + 2, _past_the_timeouts(trial)))
        cards, written = trial.pipeline.events("approvals"), dict(traffic.written_at)
        waiting = [
            name
            for name, card in approvals_in_time(traffic.requests, traffic.commands, written, cards)
            if stopped_at < written[name] and card.expires_at.timestamp() < time.time()
        ]
        for worker in everyone:
            if by == "SIGSTOP":
                worker.signal(signal.SIGCONT)
            else:
                worker.start()
        for stage in trial.workers:
            trial.heal(stage)
    trial.approved_in_outages += waiting
    return bool(waiting)


def of_brokers():
    faults = [
        Fault("broker stopped by SIGTERM", _stop, {"role": "partition leader", "by": "SIGTERM"})
    ]
    for role in _ROLES:
        faults.append(Fault(f"{role} killed", _stop, {"role": role, "by": "kill -9"}))
        faults.append(Fault(f"{role} frozen", _freeze, {"role": role}))
    for sides in ["clients"], ["controller"], ["clients", "controller"]:
        name = f"broker cut off from its {' and '.join(sides)}"
        faults.append(Fault(name, _cut_off, {"sides": sides}))
    return [*faults, Fault("two brokers down", _kill_two)]


def of_every_worker():
    kind = "every worker stopped for longer than the timeouts"
    return [Fault(kind, _stop_every_worker, {"by": by}) for by in ("kill -9", "SIGSTOP", "SIGTERM")]
