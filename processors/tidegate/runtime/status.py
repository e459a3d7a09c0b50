"""How a deployment is doing, as Kafka knows it. It joins no group, and writes nothing.

Workers and lag come from the stages' groups. Policy versions, pauses and waits come from the
changelogs, which hold them even while no worker runs.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from typing import get_args

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException
from pydantic import BaseModel

from tidegate.core.router.states import Waiting
from tidegate.core.stage import TaskTerms
from tidegate.errors import TidegateError
from tidegate.events.approvals import Kind
from tidegate.kafka.catalogue import AUTHORITY_STAGES, STAGES
from tidegate.kafka.cluster import DENIED, TIMEOUT_SECONDS, Cluster
from tidegate.kafka.reader import read_to_end
from tidegate.runtime.changelog import BODY
from tidegate.settings import Settings
from tidegate.settings.notify import NOTIFY

__all__ = ["Status", "read_state", "read_status"]

_TERMS, _PAUSED, _WAITING = b"task", b"paused:", b"waiting:"

# For each task, the keys above and their values.
_State = dict[tuple[int, bytes], bytes]


class LivePolicy(BaseModel):
    version: int
    hash: str
    tasks: int


class StageStatus(BaseModel):
    """`policies` has several while the stage's workers are being replaced. The notifier commits no
    offsets, and so has no `lag`.
    """

    stage: str
    workers: int
    lag: int | None
    policies: list[LivePolicy]


class Waits(BaseModel):
    count: int
    oldest: datetime | None


class Status(BaseModel):
    stages: list[StageStatus]
    paused_tools: list[str]
    waiting: dict[Kind, Waits]


def read_status(settings: Settings) -> Status:
    cluster = Cluster(settings)
    stages = [s for s in STAGES if settings.has_models or s in AUTHORITY_STAGES]
    stages += [NOTIFY] if settings.notify else []
    states = {stage: read_state(cluster, stage, _is_shown) for stage in ("router", "gateway")}
    paused = {key for _, key in states["router"] if key.startswith(_PAUSED)}
    return Status(
        stages=[
            StageStatus(
                stage=stage,
                workers=_workers(cluster, stage),
                lag=None if stage == NOTIFY else _lag(cluster, stage),
                policies=_policies(states.get(stage, {})),
            )
            for stage in stages
        ],
        paused_tools=sorted(key.removeprefix(_PAUSED).decode() for key in paused),
        waiting=dict(_waits(states["router"])),
    )


def _workers(cluster: Cluster, stage: str) -> int:
    group = cluster.topics.group(stage)
    answers = cluster.admin.describe_consumer_groups([group], request_timeout=TIMEOUT_SECONDS)
    try:
        return len(cluster.wait(answers[group]).members)
    except KafkaException as failure:
        if failure.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
            return 0
        raise cluster.explain(failure.args[0], f"describe the group {group}") from None


def _partitions(cluster: Cluster, topics: list[str]) -> list[tuple[str, int]]:
    places = []
    for topic, found in cluster.describe(topics).items():
        if isinstance(found, KafkaError):
            name = cluster.topics.name(topic)
            if found.code() in DENIED:
                raise cluster.explain(found, f"describe {name}")
            raise TidegateError(f"Kafka lacks {name}: run `tidegate topics apply`.")
        places += [(topic, partition.id) for partition in found.partitions]
    return places


def _lag(cluster: Cluster, stage: str) -> int:
    places = _partitions(cluster, cluster.topics.inputs(stage))
    try:
        committed = cluster.committed(stage, places, TIMEOUT_SECONDS)
    except KafkaException as failure:
        raise cluster.explain(failure.args[0], f"read the {stage} stage's offsets") from None
    firsts, ends = cluster.offsets(places, end=False), cluster.offsets(places, end=True)
    lag = 0
    for at in places:
        # What an authority stage writes ends in its transaction's marker, which nobody reads.
        marker = any(writer in AUTHORITY_STAGES for writer in cluster.topics[at[0]].writers)
        lag += max(0, ends[at] - marker - max(firsts[at], committed[at]))
    return lag


def _is_shown(key: bytes, _: bytes) -> bool:
    return key == _TERMS or key.startswith((_PAUSED, _WAITING))


def read_state(cluster: Cluster, stage: str, wanted: Callable[[bytes, bytes], bool]) -> _State:
    """The stage's keys whose latest value is `wanted`."""
    topic = cluster.topics.changelog(stage) or ""
    name = cluster.topics.name(topic)
    starts = {number: OFFSET_BEGINNING for _, number in _partitions(cluster, [topic])}
    properties = cluster.connection.confluent() | {"group.id": cluster.topics.group("status")}
    ends = dict.fromkeys(starts, 0)
    state: _State = {}
    with closing(read_to_end(properties, name, starts, ends, patience=TIMEOUT_SECONDS)) as batches:
        for batch in batches:
            for _, error in batch.errors:
                if error.code() in DENIED:
                    raise cluster.explain(error, f"read {name}")
            if batch.stalled:
                raise cluster.explain(KafkaError(KafkaError._TIMED_OUT), f"read {name}")
            for task, messages in batch.records.items():
                for message in messages:
                    key, value = message.key() or b"", message.value()
                    if value is None or not wanted(key, value[BODY]):
                        state.pop((task, key), None)
                    else:
                        state[task, key] = value[BODY]
    return state


def _policies(state: _State) -> list[LivePolicy]:
    terms = [TaskTerms.model_validate_json(v) for (_, key), v in state.items() if key == _TERMS]
    held = [(each.policy_version, each.policy_hash or "") for each in terms]
    return [LivePolicy(version=v, hash=h, tasks=held.count((v, h))) for v, h in sorted(set(held))]


def _waits(state: _State) -> Iterator[tuple[Kind, Waits]]:
    values = (value for (_, key), value in state.items() if key.startswith(_WAITING))
    waits = list(map(Waiting.model_validate_json, values))
    for kind in get_args(Kind):
        opened = [wait.opened_at for wait in waits if wait.kind == kind]
        yield kind, Waits(count=len(opened), oldest=min(opened, default=None))
