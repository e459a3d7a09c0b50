"""A task in a worker's hands, and where in its inputs it goes on from."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tidegate.core.stage import TaskRefusedError
from tidegate.core.topology import URGENT_INPUT
from tidegate.kafka.catalogue import Topics
from tidegate.runtime.changelog import BODY, EPOCH, PROGRESS, Progress
from tidegate.runtime.store import TaskState

log = logging.getLogger("tidegate.kafka")


class Survey(NamedTuple):
    """Whatever reached Kafka before `time` lies before these `ends` of a stage's inputs."""

    time: datetime
    ends: dict[tuple[str, int], int]


@dataclass(slots=True, eq=False)
class HeldTask:
    """`positions` has the next offset of each input. `moved`: they are ahead of the last commit.

    `urgent_end` is where the stage's urgent input ended when the task was taken. `survey` is the
    one that will give the next `watermark`. `lost` has the inputs that start past their position.
    """

    state: TaskState
    positions: dict[str, int]
    now: datetime = EPOCH
    moved: bool = False
    urgent_end: int = 0
    watermark: datetime = EPOCH
    survey: Survey | None = None
    lost: "list[Input]" = field(default_factory=list)

    @property
    def urgent_input(self) -> str:
        return URGENT_INPUT.get(self.state.task.stage, "")

    @property
    def has_urgent_backlog(self) -> bool:
        return self.positions.get(self.urgent_input, 0) < self.urgent_end

    @property
    def number(self) -> int:
        return self.state.task.number

    def has_read(self, survey: Survey) -> bool:
        return all(at >= survey.ends[topic, self.number] for topic, at in self.positions.items())

    def tick(self, now: datetime) -> datetime:
        """The last worker's clock may have been a little ahead of this one's."""
        self.now = max(self.now, now)
        return self.now

    def note_progress(self, topic_ids: dict[str, str]) -> bytes:
        ids = {topic: topic_ids[topic] for topic in self.positions}
        progress = Progress(now=self.now, positions=self.positions, topic_ids=ids)
        return self.state.write_own(PROGRESS, progress.model_dump_json().encode())


@dataclass(frozen=True, slots=True)
class Input:
    """One partition of an input as the cluster has it. `committed` is the group's offset."""

    topic: str
    topic_id: str
    first: int
    end: int
    committed: int | None


def resume_stateless(state: TaskState, inputs: list[Input]) -> HeldTask:
    """Go on from the group's offsets. One past the end belongs to a topic that was replaced."""
    positions = {
        each.topic: each.first if (each.committed or 0) > each.end else each.committed or 0
        for each in inputs
    }
    lost = [each for each in inputs if positions[each.topic] < each.first]
    return HeldTask(state, positions, lost=lost)


def resume(state: TaskState, inputs: list[Input], topics: Topics, skip_lost: bool) -> HeldTask:
    """Go on from the changelog's positions. The group's offsets can expire or be rewound."""
    stage, number, _ = state.task
    refusing = f"Refusing task {number} of the {stage}"
    saved = state.committed(PROGRESS)
    if saved is None:
        if any(each.committed for each in inputs):
            raise TaskRefusedError(
                f"{refusing}: it has consumed input, and {topics.name(f'state.{stage}')} holds "
                "nothing of it. Reading that input again with no state could repeat effects. "
                "Bring the topic's records back, or start again under a new topic prefix."
            )
        return HeldTask(state, {each.topic: each.first for each in inputs})

    progress = Progress.model_validate_json(saved[BODY])
    positions = {}
    for each in inputs:
        position = progress.positions.get(each.topic, each.first)
        if progress.topic_ids.get(each.topic, each.topic_id) != each.topic_id:
            loss, instead = "was deleted and created again", each.first
        elif position < each.first:
            loss, instead = f"starts at {each.first}, and was read only to {position}", each.first
        elif position > each.end:
            loss, instead = f"ends at {each.end}, and had been read to {position}", each.end
        else:
            positions[each.topic] = position
            continue
        loss = f"partition {number} of {topics.name(each.topic)} {loss}"
        if not skip_lost:
            raise TaskRefusedError(
                f"{refusing}: {loss}, so records may be lost. To go on without them, "
                f"start once with `tidegate run {stage} --skip-lost-input`."
            )
        log.warning("Going on from offset %d: %s.", instead, loss)
        positions[each.topic] = instead
    return HeldTask(state, positions, progress.now)
