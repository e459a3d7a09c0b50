"""The records that users write and read. Stages' own events are in the submodules."""

from tidegate.events.approvals import Approval, Command, CommandResult, Rule
from tidegate.events.audit import AuditRecord
from tidegate.events.base import Identity, Principal, Reason
from tidegate.events.calls import Effect
from tidegate.events.requests import Call, DeadLetter, Envelope, Operation, Result, Turn, Usage

__all__ = [
    "Approval",
    "AuditRecord",
    "Call",
    "Command",
    "CommandResult",
    "DeadLetter",
    "Effect",
    "Envelope",
    "Identity",
    "Operation",
    "Principal",
    "Reason",
    "Result",
    "Rule",
    "Turn",
    "Usage",
]
