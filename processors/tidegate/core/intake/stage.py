"""Each user's record becomes one admitted record, or one dead letter.

The router answers all that is admitted. So whatever can be read is admitted, with a `refusal`
where it must go no further.
"""

import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, TypeVar

from tidegate.core.desk import Desk
from tidegate.core.features import input_refusal
from tidegate.core.intake import limits
from tidegate.core.intake.claims import Authenticate, trust_claim
from tidegate.core.intake.dead_letters import dead_letter
from tidegate.core.intake.traces import BeginTrace, default_trace
from tidegate.core.stage import Received, State, Step, Timer
from tidegate.events import keys, salts
from tidegate.events.admitted import AdmittedCommand, AdmittedRequest
from tidegate.events.approvals import Command
from tidegate.events.base import Event, Identity, Principal, Reason
from tidegate.events.codec import Codec, UnreadableError
from tidegate.events.requests import Envelope, Source

Payload = TypeVar("Payload", Envelope, Command)


class _Sender(NamedTuple):
    identity: Identity | None
    refusal: Reason | None = None
    size: int = 0


class Intake:
    name = "intake"

    def __init__(
        self,
        desk: Desk,
        codec: Codec,
        authenticate: Authenticate = trust_claim,
        begin_trace: BeginTrace = default_trace,
        new_salt: Callable[[], str] = salts.new_salt,
    ) -> None:
        self._limits = desk.limits
        self._codec = codec
        self._authenticate = authenticate
        self._begin_trace = begin_trace
        self._new_salt = new_salt

    def adopt(self, state: State, now: datetime) -> Step:
        return Step(state, now)

    def step(self, state: State, event: Event | Received | Timer, now: datetime) -> Step:
        if not isinstance(event, Received):
            raise TypeError(f"intake takes users' records, not {type(event).__name__}")
        trace = self._begin_trace(event)
        step = Step(state, now, trace)
        admit = self._command if event.source.topic == "commands" else self._request
        try:
            key, admitted = admit(event, trace)
        except UnreadableError as error:
            letter = dead_letter(event, Reason(code=error.code, message=str(error)), now)
            step.send("dead-letters", _position_key(event.source), letter)
        else:
            step.send("admitted", key, admitted)
        return step

    def _request(self, received: Received, trace: str) -> tuple[str, Event]:
        claimed = self._decode(Envelope, received)
        requester, refusal, principal_size = self._sender(claimed.principal, received)
        envelope, malformed = self._tidied(claimed)
        refusal = (
            refusal or malformed or limits.envelope_excess(self._limits, envelope, principal_size)
        )
        refusal = refusal or input_refusal(claimed, self._codec.version)
        content_hash = _bytes_hash(received) if malformed else _content_hash(envelope)
        if refusal:
            # The caller may need its metadata to match the refusal to the request.
            metadata = {} if limits.metadata_excess(self._limits, envelope) else envelope.metadata
            envelope = Envelope(request_id=envelope.request_id, metadata=metadata)
        if requester is None:
            key = _position_key(received.source)
        else:
            key = keys.router_key(
                keys.request_key(requester.tenant, requester.id, envelope.request_id)
            )
        return key, AdmittedRequest(
            envelope=envelope,
            requester=requester,
            content_hash=content_hash,
            refusal=refusal,
            source=received.source,
            trace=trace,
            salt=self._new_salt(),
        )

    def _command(self, received: Received, trace: str) -> tuple[str, Event]:
        claimed = self._decode(Command, received)
        sender, refusal, _ = self._sender(claimed.principal, received)
        command, malformed = self._tidied(claimed)
        refusal = refusal or malformed or limits.command_excess(self._limits, command)
        refusal = refusal or input_refusal(claimed, self._codec.version)
        if refusal is None and (problem := command.problem()):
            refusal = Reason(code="invalid_command", message=f"The command is invalid: {problem}.")
        if refusal:
            command = command.model_copy(
                update=dict.fromkeys(("note", "reply", "operation", "arguments"))
            )
        key = _command_key(command, sender) or _position_key(received.source)
        return key, AdmittedCommand(
            command=command,
            sender=sender,
            refusal=refusal,
            source=received.source,
            trace=trace,
            salt=self._new_salt(),
        )

    def _decode(self, kind: type[Payload], received: Received) -> Payload:
        size = len(received.value or b"")
        if size > limits.RECORD_BYTES:
            message = f"The record has {size:,} bytes; at most {limits.RECORD_BYTES:,} are read."
            raise UnreadableError("too_large", message)
        return self._codec.decode(kind, received.value, received.headers)

    def _sender(self, claim: Principal | None, received: Received) -> _Sender:
        identity = self._authenticate(claim, received)
        if isinstance(identity, Reason):
            return _Sender(None, identity)
        refusal = limits.json_problem(self._limits, "principal.attributes", identity.attributes)
        size = 0 if refusal else limits.size_of(identity)
        if refusal := refusal or limits.past(self._limits, "principal_bytes", size):
            # Enough is kept to address the answer.
            return _Sender(identity.model_copy(update={"roles": [], "attributes": {}}), refusal)
        return _Sender(identity, None, size)

    def _tidied(self, payload: Payload) -> tuple[Payload, Reason | None]:
        """Drop the claimed principal, and give the arguments their one form if they are sound."""
        update: dict[str, object] = {"principal": None}
        if operation := payload.operation:
            place, arguments = "operation.arguments", operation.arguments
            if malformed := limits.json_problem(self._limits, place, arguments):
                return payload.model_copy(update=update), malformed
            tidy = {"arguments": keys.canonical(arguments)}
            update["operation"] = operation.model_copy(update=tidy)
        if isinstance(payload, Command) and payload.arguments:
            if malformed := limits.json_problem(self._limits, "arguments", payload.arguments):
                return payload.model_copy(update=update), malformed
            update["arguments"] = keys.canonical(payload.arguments)
        return payload.model_copy(update=update), None


def _content_hash(envelope: Envelope) -> str:
    operation = envelope.operation
    return keys.digest(
        envelope.text,
        operation and (operation.tool, operation.arguments, operation.proposed_by or "client"),
        [(turn.role, turn.text) for turn in envelope.history],
    )


def _bytes_hash(received: Received) -> str:
    return hashlib.sha256(received.value or b"").hexdigest()


def _command_key(command: Command, sender: Identity | None) -> str | None:
    if command.type in ("pause", "resume"):
        return command.tool and keys.digest("tool", command.tool)
    if command.type == "erase":
        whose = command.requester_id
        return keys.requester_key(sender.tenant, whose) if sender and whose else None
    if command.type != "cancel":
        request_key = keys.request_key_of(command.approval_id or "")
    elif sender and command.request_id:
        requester_id = command.requester_id or sender.id
        request_key = keys.request_key(sender.tenant, requester_id, command.request_id)
    else:
        return None
    return request_key and keys.router_key(request_key)


def _position_key(source: Source) -> str:
    return keys.digest("position", source.topic, source.partition, source.offset)
