"""Whether a chat model's turn keeps to the desk's limits.

The draft stage asks, so as not to pay for checking a turn that is of no use. The router asks again,
because it takes nothing on a model stage's word.
"""

from collections.abc import Sequence

import orjson

from tidegate.core.desk import Limits
from tidegate.events.base import Reason
from tidegate.events.keys import json_size, nests_within
from tidegate.events.models import Proposal


def turn_problem(limits: Limits, reply: str | None, proposals: Sequence[Proposal]) -> Reason | None:
    """A turn with proposals has no reply, so its `reply` is not looked at."""
    if len(proposals) > limits.calls_per_turn:
        message = f"The chat model proposed more than {limits.calls_per_turn} calls in one turn."
        return Reason(code="too_many_calls", message=message)
    if not all(_fits(limits, proposal) for proposal in proposals):
        message = (
            f"The chat model proposed arguments past {limits.arguments_bytes:,} bytes "
            f"or {limits.nesting} levels of nesting."
        )
        return Reason(code="arguments_too_large", message=message)
    if proposals:
        return None
    if not (reply or "").strip():
        return Reason(code="reply_empty", message="The chat model's reply was empty.")
    if json_size(reply) > limits.reply_bytes:
        message = f"The chat model's reply is longer than {limits.reply_bytes:,} bytes."
        return Reason(code="reply_too_large", message=message)
    return None


def _fits(limits: Limits, proposal: Proposal) -> bool:
    if not nests_within(proposal.arguments, limits.nesting):
        return False
    try:
        return json_size(proposal.arguments) <= limits.arguments_bytes
    except orjson.JSONEncodeError:  # an integer past 64 bits
        return False
