"""How a model stage asks the decider: in turn, counted, and again while an outage lasts."""

from collections.abc import Collection, Mapping

from tidegate.decisions import Answer, Decider, Failure, FailureKind, Question
from tidegate.decisions.lane import Tally
from tidegate.errors import InputError
from tidegate.models.question_context import Input, QuestionContext, Retries

Answers = dict[str, Answer | Failure]

_OUTAGES = (FailureKind.TIMEOUT, FailureKind.CAPACITY, FailureKind.UNAVAILABLE)


class Asker:
    def __init__(self, decider: Decider, timeout: float) -> None:
        self.decider = decider
        self._timeout = timeout

    async def ask(
        self,
        context: QuestionContext,
        input: Input,
        questions: Mapping[str, Question],
        needed: Collection[str] = (),
    ) -> Answers:
        """Ask what is still open again, after a rate limit or while an outage hits a needed one.

        A provider's own `retries` hold in the first ask only, and count among `outage.attempts`.
        """
        answers: Answers = {}
        retries, most_retries = Retries(context), context.outage.attempts - 1
        while questions:
            context.afford()
            tally = Tally(context.ticket, most_retries, context.is_hurried(self._timeout))
            most_retries = 0
            timeout = max(0.001, min(self._timeout, context.seconds_left))
            try:
                response = await self.decider.decide_in_turn(input, questions, timeout, tally)
            except InputError as error:
                return answers | dict.fromkeys(questions, Failure(FailureKind.OVERLONG, str(error)))
            finally:
                for call in tally.calls:
                    context.count(call, decision=True)
            answers |= response.answers
            # A provider that is switched off is unavailable too, and waiting will not mend that.
            called = {name for call in response.calls if call.failure for name in call.questions}
            questions = {
                name: questions[name]
                for name, failure in response.failures.items()
                if failure.kind in _OUTAGES
                and (name in called or failure.kind != FailureKind.UNAVAILABLE)
            }
            if not await self._wait(retries, tally, set(questions), needed):
                break
        return answers

    async def _wait(
        self, retries: Retries, tally: Tally, still_open: set[str], needed: Collection[str]
    ) -> bool:
        if not (still_open - tally.rate_limited).isdisjoint(needed):
            return await retries.after_failure(tally.retry_after, tally.attempts)
        if still_open & tally.rate_limited:
            return await retries.after_rate_limit(tally.retry_after, self.decider.slots)
        return False
