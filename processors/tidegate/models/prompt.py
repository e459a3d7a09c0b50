"""What a chat model reads: passages and tool results are screened, and hosted text is redacted."""

from typing import Any

from opentelemetry import trace

from tidegate.chat import Message
from tidegate.events import Call
from tidegate.events.models import DraftQuestion, Proposal
from tidegate.models import conversation
from tidegate.models.asking import Asker
from tidegate.models.base import input_of, log
from tidegate.models.grounding import Library
from tidegate.models.guards import Checks, strings_in
from tidegate.models.memos import memo_of
from tidegate.models.placeholders import Placeholders
from tidegate.models.question_context import HeldError, QuestionContext
from tidegate.settings.draft import DraftSettings, Screening
from tidegate.telemetry import names

_ON_PLACEHOLDERS = (
    "Private values appear as placeholders in square brackets. Where you need one, in a call or a "
    "reply, copy its placeholder exactly, as text. Never make one up."
)


class Prompter:
    def __init__(self, settings: DraftSettings, library: Library | None, asker: Asker) -> None:
        screening = settings.screening or Screening()
        self._instructions = settings.instructions
        self._checks = Checks(screening.guards)
        self._holds = screening.on_flag == "hold"
        self._library = library
        self._asker = asker

    async def messages(
        self,
        context: QuestionContext,
        question: DraftQuestion,
        placeholders: Placeholders,
        author: str,
    ) -> list[Message]:
        """`author` names the model that will read them."""
        hide = placeholders.hide
        system = {"role": "system", "content": placeholders.escape(self._instructions)}
        history = [{"role": turn.role, "content": hide(turn.text)} for turn in question.history]
        # Passages go with the request, where a small model heeds them and the system message
        # stays the same for a provider's prompt cache.
        request = placeholders.escape(await self._preface(context, question)) + hide(question.text)
        messages: list[Message] = [system, *history, {"role": "user", "content": request}]
        for number, calls in enumerate(question.rounds):
            memo = memo_of(question, number).for_model(author)
            exchanges = []
            for index, call in enumerate(calls):
                proposal = Proposal(tool=call.tool, arguments=hide(conversation.as_proposed(call)))
                remarks = conversation.remarks_on(call, memo.call(index).times)
                # Value by value: in JSON text, an escape would join the address after it.
                exchanges.append((proposal, hide(await self._result(context, call) | remarks)))
            messages += conversation.round_of(messages, exchanges, memo)
        if placeholders.are_used:
            system["content"] += f"\n\n{_ON_PLACEHOLDERS}"
        return messages

    async def _preface(self, context: QuestionContext, question: DraftQuestion) -> str:
        if self._library is None:
            return ""
        found = await self._library.find(context, input_of(question))
        passages = [each for each in found if await self._passes(context, "A passage", each)]
        trace.get_current_span().set_attribute(names.DRAFT_PASSAGES, len(passages))
        if not passages:
            return ""
        return "\n\n".join([self._library.instructions, *passages, "Message: "])

    async def _result(self, context: QuestionContext, call: Call) -> dict[str, Any]:
        result = conversation.result_of(call)
        # The gateway words the reason of a call that never ran. Any other may quote the target.
        foreign = [call.output, call.reason.message if call.reason and call.outcome else None]
        for part in foreign:
            if part is not None and not await self._passes(context, "A tool's result", part):
                # The outcome stays, or the model could report a refund that was made as not made.
                return {"outcome": result["outcome"], "note": "The details were withheld."}
        return result

    async def _passes(self, context: QuestionContext, subject: str, value: Any) -> bool:
        text = value if isinstance(value, str) else conversation.as_json(value)
        finding = await self._checks.check(self._asker, context, text, strings_in(value))
        if finding is None:
            return True
        reason = finding.reason(subject)
        if self._holds:
            raise HeldError(reason)
        log.warning("%s It was kept from the chat model.", reason.message)
        return False
