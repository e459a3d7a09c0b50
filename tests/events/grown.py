"""Events as a later version might have them. Each keeps the name of the event that it grows."""

from typing import Literal

from pydantic import Field

from tidegate import events
from tidegate.events.approvals import CommandType
from tidegate.events.base import Event, JsonObject


class Receipt(Event):
    number: str


class Call(events.Call):
    receipts: list[Receipt] = Field(default_factory=list)


class Result(events.Result):
    calls: list[Call] = Field(default_factory=list)
    original: "Result | None" = None
    extras: JsonObject = Field(default_factory=dict)
    colour: str | None = None


class Operation(events.Operation):
    dry_run: bool = False


class Command(events.Command):
    type: Literal[CommandType, "snooze"]
    operation: Operation | None = None
    minutes: int | None = None


class CommandResult(events.CommandResult):
    type: Literal[CommandType, "snooze", "unrecognized"]
