"""What waits for a person, rebuilt from the snapshots on `approvals`."""

from datetime import datetime

from tidegate.client.feed import Record
from tidegate.events import Approval

# Money may have moved on an unknown outcome, so those come first.
_KIND_ORDER = {"unknown_outcome": 0, "tool_call": 1, "review": 2}


class Inbox:
    """Give `apply` every record of `approvals`, from the start."""

    def __init__(self) -> None:
        self._pending: dict[str, Approval] = {}

    def apply(self, record: Record[Approval]) -> None:
        approval = record.event
        if approval is not None and approval.state == "pending":
            self._pending[approval.approval_id] = approval
        elif approval is not None:
            self._pending.pop(approval.approval_id, None)
        elif record.problem is None and record.key is not None:
            self._pending.pop(record.key, None)

    def pending(self) -> list[Approval]:
        """Unknown outcomes, then held calls, each oldest first; then reviews, most urgent first."""
        return sorted(self._pending.values(), key=place)


def place(approval: Approval) -> tuple[int, float, datetime, str]:
    urgency = (approval.urgency or 0) if approval.kind == "review" else 0
    return _KIND_ORDER[approval.kind], -urgency, approval.opened_at, approval.approval_id
