"""Recording a deployment's layout, moving it to a later version, and a worker's view of it."""

from confluent_kafka import KafkaError, Producer

from tidegate.core.features import desk_problem
from tidegate.errors import InputError, TidegateError
from tidegate.events.versions import NEWEST, OLDEST
from tidegate.kafka.catalogue import LAYOUT, STAGES
from tidegate.kafka.cluster import DENIED, Cluster
from tidegate.kafka.layout import LAYOUT_FORMAT, layout_record
from tidegate.settings import Settings, load_policy

__all__ = ["move_on", "record_layout", "version_for_worker", "version_of"]


def record_layout(cluster: Cluster, partitions: int) -> None:
    """Record a new deployment, or let today's workers into one that an earlier release made."""
    recorded = cluster.recorded()
    if recorded is None:
        # If the record was lost, programs that know only the oldest version may be reading.
        is_new = not _has_answered(cluster, partitions)
        _write(cluster, partitions, NEWEST if is_new else OLDEST, is_new=is_new)
    elif recorded.format < LAYOUT_FORMAT:
        cluster.refuse_earlier_workers(STAGES)
        _write(cluster, partitions, recorded.version)


def version_of(cluster: Cluster) -> int:
    """The version of the events that the deployment writes."""
    if isinstance(error := cluster.describe([LAYOUT])[LAYOUT], KafkaError):
        name = cluster.topics.name(LAYOUT)
        if error.code() in DENIED:
            raise cluster.explain(error, f"read {name}")
        raise TidegateError(f"Kafka lacks {name}: run `tidegate topics apply`.")
    return cluster.applied.version


def move_on(settings: Settings) -> int:
    """Have workers that start from now on write the newest version. Gives the one before."""
    cluster = Cluster(settings)
    if (before := version_of(cluster)) < NEWEST:
        _write(cluster, cluster.applied.partitions, NEWEST)
    return before


def version_for_worker(settings: Settings, stage: str) -> int:
    """The version that a starting worker writes. It refuses a desk that needs a later one."""
    # Nothing that a desk asks for can happen without these two, and only they hold the policy.
    policy = load_policy(settings) if stage in ("router", "gateway") else None
    cluster = Cluster(settings, stage)
    cluster.layout(stage)
    version = cluster.applied.version
    if policy and (problem := desk_problem(settings, policy, version)):
        raise InputError(problem)
    return version


def _has_answered(cluster: Cluster, partitions: int) -> bool:
    ends = cluster.offsets([("results", number) for number in range(partitions)], end=True)
    return any(ends.values())


def _write(cluster: Cluster, partitions: int, version: int, *, is_new: bool = False) -> None:
    name = cluster.topics.name(LAYOUT)
    errors: list[KafkaError | None] = []
    producer = Producer(cluster.connection.confluent() | {"message.timeout.ms": 30_000})
    key, value = layout_record(partitions, version, is_new=is_new)
    producer.produce(name, value, key, 0, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if error := errors[0]:
        raise cluster.explain(error, f"write {name}")
