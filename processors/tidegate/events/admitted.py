"""What intake hands to the router."""

from tidegate.events.approvals import Command
from tidegate.events.base import Event, Identity, Reason
from tidegate.events.requests import Envelope, Source


class AdmittedRequest(Event):
    """A readable envelope, less its claimed principal. With a `refusal`, less its content too."""

    envelope: Envelope
    requester: Identity | None
    content_hash: str
    refusal: Reason | None = None
    source: Source
    trace: str
    salt: str | None = None


class AdmittedCommand(Event):
    """A readable command, less its claimed principal."""

    command: Command
    sender: Identity | None
    refusal: Reason | None = None
    source: Source
    trace: str
    salt: str | None = None
