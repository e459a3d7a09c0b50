"""What a worker holds for one stage, and how it takes on the tasks that the group assigns."""

from collections.abc import Callable
from contextlib import ExitStack

from tidegate.core.stage import Task
from tidegate.errors import InputError
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.trust import unstated_identity
from tidegate.runtime.clock import Clock
from tidegate.runtime.folder import StateFolder
from tidegate.runtime.membership import Assignment, Membership
from tidegate.runtime.precedence import CommandsFirst
from tidegate.runtime.restore import restore
from tidegate.runtime.store import Store, TaskState
from tidegate.runtime.tasks import HeldTask, Input, resume, resume_stateless
from tidegate.runtime.transactions import Transactions
from tidegate.runtime.watermark import Watermarks
from tidegate.settings import Settings


class Worker:
    """The clients, folder and store of one stage. Closing `exits` gives them all up."""

    def __init__(self, settings: Settings, stage: str, exits: ExitStack) -> None:
        self.stage = stage
        self.cluster = Cluster(settings, stage)
        self.topics = topics = self.cluster.topics
        self.layout = self.cluster.layout(stage)
        if stage == "intake" and (problem := unstated_identity(self.cluster, settings)):
            raise InputError(problem)
        self.clock = Clock(self.cluster, settings.kafka.clock_tolerance)
        exits.callback(self.clock.close)
        self.watermarks = Watermarks(
            self.cluster, stage, self.layout.partitions, self.clock.kafka_time
        )
        exits.callback(self.watermarks.close)
        self.commands_first: CommandsFirst | None = None
        if stage == "intake":
            partitions = self.layout.partitions
            self.commands_first = CommandsFirst(self.cluster, partitions, self.clock.kafka_time)
            exits.callback(self.commands_first.close)
        self.changelog = topics.changelog(stage)
        self.folder = StateFolder(settings.state_dir / topics.group(stage))
        exits.callback(self.folder.release)
        self.store = Store(self.folder.path / "db") if self.changelog else None
        if self.store:
            exits.callback(self.store.close)
        transactional_id = topics.transactional_prefix(stage) + self.folder.worker_id
        self.transactions = Transactions(self.cluster, settings.kafka, transactional_id)
        exits.callback(self.transactions.discard)
        self.membership = Membership(self.cluster, settings.kafka, stage)
        exits.callback(self.membership.close)

    def take(
        self, assignment: Assignment, keep_alive: Callable[[], None], *, skip_lost_input: bool
    ) -> dict[int, HeldTask]:
        """Wait out the old owners, restore, and find where each task goes on from."""
        self.layout = layout = self.cluster.layout(self.stage, self.layout.partitions)
        numbers = self.membership.tasks(assignment)
        if not numbers:
            return {}
        committed = self.membership.settled_offsets(assignment, keep_alive)
        if self.store and self.changelog:
            changelog_id = layout.ids[self.changelog]
            others = set(range(layout.partitions)) - set(numbers)
            restore(self.cluster, self.store, self.stage, changelog_id, numbers, others, keep_alive)
        firsts = self.cluster.offsets(assignment.partitions, end=False)
        ends = self.cluster.offsets(assignment.partitions, end=True)
        keep_alive()
        tasks = {}
        for number in numbers:
            state = TaskState(Task(self.stage, number, layout.partitions), self.store)
            places = [(topic, number) for topic in self.topics.inputs(self.stage)]
            inputs = [
                Input(p[0], layout.ids[p[0]], firsts[p], ends[p], committed[p]) for p in places
            ]
            tasks[number] = (
                resume(state, inputs, self.topics, skip_lost_input)
                if self.store
                else resume_stateless(state, inputs)
            )
            tasks[number].urgent_end = ends.get((tasks[number].urgent_input, number), 0)
        return tasks
