"""The little that the notifier keeps of an approval. A notice can hold nothing else."""

from datetime import datetime
from typing import NamedTuple, Self

from tidegate.events.approvals import Approval, WaitKind, wait_kind


class Item(NamedTuple):
    """`rules` are the ids of the rules that hold a call, or else the code of the reason."""

    approval_id: str
    kind: WaitKind
    tool: str | None
    rules: tuple[str, ...]
    roles: frozenset[str]
    opened_at: datetime

    @classmethod
    def of(cls, approval: Approval) -> Self:
        roles = approval.roles or [role for rule in approval.rules for role in rule.roles]
        return cls(
            approval.approval_id,
            wait_kind(approval),
            approval.tool,
            tuple(rule.id for rule in approval.rules) or (approval.reason.code,),
            frozenset(roles),
            approval.opened_at,
        )
