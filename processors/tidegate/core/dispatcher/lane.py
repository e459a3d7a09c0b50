"""A tool's lane in one task: its queue, its slots and its pause. Lanes share nothing."""

from tidegate.core.stage import Step, Stored


class Lane(Stored):
    """The queue runs from `head` to before `tail`, with gaps where an effect left early."""

    tool: str
    paused: bool = False
    running: int = 0
    waiting: int = 0
    head: int = 0
    tail: int = 0

    def _place(self, position: int) -> str:
        return f"queue:{self.tool}:{position}"

    def join(self, step: Step, dedup_key: str) -> int:
        position = self.tail
        step.write(self._place(position), dedup_key.encode())
        self.tail += 1
        self.waiting += 1
        return position

    def leave(self, step: Step, position: int) -> None:
        step.delete(self._place(position))
        self.waiting -= 1
        if not self.waiting:
            self.head = self.tail

    def next(self, step: Step) -> str | None:
        """Move the head on by one. None is a gap."""
        dedup_key = step.read(self._place(self.head))
        self.head += 1
        return dedup_key.decode() if dedup_key else None
