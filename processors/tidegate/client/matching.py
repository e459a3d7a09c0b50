"""Which records answer a request or a command. Other people's use the same topics and ids."""

from tidegate.events import Command, CommandResult, Envelope, Principal, Result

# Metadata is echoed in the answer to each record, and is no part of a request's content. So this
# entry tells the answer to one submission from the answers to others under the same id, even
# where only the token knows who the principal is.
MARK = "tidegate.submission"

PENDING = ("pending_review", "pending_approval", "unknown")
ABOUT_A_COPY = ("duplicate", "conflict")


class Submission:
    """Follows one published envelope to the result of its request."""

    def __init__(self, envelope: Envelope, mark: str) -> None:
        self.envelope = envelope.model_copy(update={"metadata": envelope.metadata | {MARK: mark}})
        self.latest: Result | None = None
        self._mark = mark
        self._requester: tuple[str | None, str | None] | None = None

    def take(self, result: Result) -> Result | None:
        """Note a result that has this request id. Returns it, unmarked, if it is this one's."""
        if self.latest is None:
            mine = self._answers_this_record(result)
        else:
            same = (result.tenant, result.principal_id) == self._requester
            mine = same and result.status not in ABOUT_A_COPY
        if not mine:
            return None
        result = unmarked(result)
        self._requester = (result.tenant, result.principal_id)
        self.latest = result.original or result
        return result

    def _answers_this_record(self, result: Result) -> bool:
        if not _could_be(self.envelope.principal, result):
            return False
        if result.metadata:
            return result.metadata.get(MARK) == self._mark
        # Metadata past its limit is not echoed.
        reason = result.reason
        return result.status == "refused" and reason is not None and reason.code == "too_large"


def ends_wait(result: Result, until_pending: bool) -> bool:
    return (
        result.final or result.status == "conflict" or (until_pending and result.status in PENDING)
    )


def unmarked(result: Result) -> Result:
    metadata = {name: value for name, value in result.metadata.items() if name != MARK}
    original = result.original and unmarked(result.original)
    return result.model_copy(update={"metadata": metadata, "original": original})


def answers(command: Command, result: CommandResult) -> bool:
    # A deployment that writes an older version of the events has no name for a newer command.
    same_type = result.type in (command.type, "unrecognized")
    same = same_type and result.approval_id == command.approval_id
    return same and _could_be(command.principal, result)


def _could_be(claim: Principal | None, answer: Result | CommandResult) -> bool:
    """A refused identity is answered with no principal, and a token may supply the tenant."""
    if claim is None or answer.principal_id is None:
        return True
    return answer.principal_id == claim.id and (not claim.tenant or claim.tenant == answer.tenant)
