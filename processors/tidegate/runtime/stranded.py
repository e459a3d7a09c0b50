"""The calls that wait in a deployment, and that an edited desk would fail."""

from collections.abc import Iterator

from tidegate.core.policy import Policy
from tidegate.core.router.states import AwaitingResolution, RequestRecord
from tidegate.core.stage import read_stored
from tidegate.kafka.cluster import Cluster
from tidegate.runtime.status import read_state

__all__ = ["stranded_calls", "why_stranded"]

# Most requests have ended, and those need not be parsed or kept.
_ENDED = b'"state":{"name":"final"'


def stranded_calls(cluster: Cluster, policy: Policy) -> Iterator[str]:
    """A sentence on each. It quotes no argument, since those may hold a customer's text."""

    def may_be_open(key: bytes, value: bytes) -> bool:
        return key.startswith(b"request:") and _ENDED not in value[:40]

    for (_, key), value in read_state(cluster, "router", may_be_open).items():
        if sentence := why_stranded(read_stored(key.decode(), value, RequestRecord), policy):
            yield sentence


def why_stranded(record: RequestRecord, policy: Policy) -> str | None:
    state, request = record.state, record.request
    # A call whose outcome is unknown has been sent, and a person settles it under any desk.
    if request is None or isinstance(state, AwaitingResolution) or not hasattr(state, "call"):
        return None
    call, who = request.calls[-1], request.requester
    judged = policy.input_of(
        "", requester=who, tool=call.tool, arguments=call.arguments, origin=state.call.origin
    )
    if judged.invalid:
        why = f"{judged.invalid.code}: {judged.invalid.message}"
    elif policy.bundle.tools[call.tool].limits and state.call.partition_key != (
        policy.partition_key(call.tool, state.call.proposer or who, call.arguments)
    ):
        why = "key_mismatch: The tool's partition_by has changed."
    else:
        return None
    return (
        f"The request {request.request_id!r} of {who.id!r} waits with a call of {judged.tool} "
        f"that this desk would fail ({why})"
    )
