"""Calls to one chat model: the budget, the concurrency bound, retries, counting and spans."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from opentelemetry.trace import Span, SpanKind, StatusCode

from tidegate._support.slots import Slots
from tidegate.chat import ChatModel, ChatReply, Message
from tidegate.decisions import Call, Failure, FailureKind, ProviderError, Usage
from tidegate.decisions.lane import is_rate_limit, note_overload
from tidegate.events.keys import json_size
from tidegate.models.base import fault, log, tracer
from tidegate.models.prices import cost_at
from tidegate.models.question_context import QuestionContext, Retries, failed
from tidegate.telemetry import names

_API = "chat"
_WHAT = "The chat model gave no answer"
# English runs near 4. The estimate only decides whether a call is started.
_BYTES_A_TOKEN = 3


class Caller:
    def __init__(self, model: ChatModel, default_concurrency: int) -> None:
        self.model = model
        self.slots = Slots(model.concurrency or default_concurrency)

    async def call(
        self, context: QuestionContext, messages: Sequence[Message], tools: Sequence[Message]
    ) -> ChatReply:
        estimate = self._estimate(context, json_size([messages, tools]))
        context.model = self.model.model
        retries = Retries(context)
        while True:
            context.afford(estimate)
            await self._take_slot(context)
            try:
                return await self._counted(context, messages, tools)
            except ProviderError as raised:
                error = raised
                log.warning("No answer from chat model %s: %s", self.model.model, error.failure)
                # The slot is held meanwhile, or the next draft would run into the same limit.
                if is_rate_limit(error):
                    if await retries.after_rate_limit(error.retry_after, [self.slots]):
                        continue
                    raise failed(error.failure, _WHAT) from None
            finally:
                self.slots.release()
            if not (error.transient and await retries.after_failure(error.retry_after)):
                raise failed(error.failure, _WHAT)

    def _estimate(self, context: QuestionContext, size: int) -> Decimal:
        """The cost if the model writes all that it may."""
        price = context.prices.find(self.model.name, _API, self.model.model)
        if price is None:
            return Decimal(0)
        tokens = size // _BYTES_A_TOKEN
        tokens = min(tokens, price.up_to_tokens or tokens)
        return cost_at(price, Usage(tokens, self.model.max_tokens)) or Decimal(0)

    async def _take_slot(self, context: QuestionContext) -> None:
        try:
            async with asyncio.timeout(context.seconds_to_answer):
                await self.slots.acquire(context.ticket)
        except TimeoutError:
            cause = "Other drafts kept it busy until the deadline."
            raise failed(Failure(FailureKind.CAPACITY, cause), _WHAT) from None

    async def _counted(
        self, context: QuestionContext, messages: Sequence[Message], tools: Sequence[Message]
    ) -> ChatReply:
        model, left, loop = self.model, context.seconds_left, asyncio.get_running_loop()
        began, seconds = loop.time(), min(left, model.timeout or left)
        is_hurried = context.is_hurried(model.timeout)
        reply, failure = ChatReply(), None
        with tracer.start_as_current_span(
            f"{names.OPERATION_CHAT} {model.model or model.name}",
            kind=SpanKind.CLIENT,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                reply = await self._complete(seconds, messages, tools)
                self.slots.answered(loop.time() - began, seconds)
                context.model = reply.model or model.model
                return reply
            except ProviderError as error:
                failure = error.failure.kind
                note_overload(self.slots, error, began, is_hurried=is_hurried)
                raise
            finally:
                call = Call(
                    provider=model.name,
                    api=_API,
                    model=reply.model or model.model,
                    chat=True,
                    hosted=model.hosted,
                    questions=(),
                    usage=reply.usage,
                    seconds=loop.time() - began,
                    failure=failure,
                )
                if span.is_recording():
                    self._describe(span, call)
                if context.prices.find(call.provider, _API, call.model) is None:
                    # Some servers answer under a name of their own, such as a file's path.
                    call = replace(call, model=model.model)
                context.count(call, decision=False)

    async def _complete(
        self, seconds: float, messages: Sequence[Message], tools: Sequence[Message]
    ) -> ChatReply:
        try:
            async with asyncio.timeout(seconds):
                return await self.model.complete(messages, tools)
        except TimeoutError:
            cause, remedy = "It did not answer in time.", "Raise draft.timeout_seconds."
            raise ProviderError(FailureKind.TIMEOUT, cause, remedy, transient=True) from None
        except ProviderError:
            raise
        except Exception as error:
            raise ProviderError(FailureKind.UNAVAILABLE, f"It raised {fault(error)}.") from None

    def _describe(self, span: Span, call: Call) -> None:
        attributes = {
            names.GEN_AI_OPERATION: names.OPERATION_CHAT,
            names.GEN_AI_PROVIDER: call.provider,
            names.GEN_AI_REQUEST_MODEL: self.model.model,
            names.GEN_AI_MAX_TOKENS: self.model.max_tokens,
            names.GEN_AI_RESPONSE_MODEL: None if call.failure else call.model,
            names.GEN_AI_INPUT_TOKENS: call.usage.input_tokens,
            names.GEN_AI_OUTPUT_TOKENS: call.usage.output_tokens,
            names.GEN_AI_CACHE_READ_TOKENS: call.usage.cache_read_tokens,
            names.GEN_AI_CACHE_WRITE_TOKENS: call.usage.cache_write_tokens,
            names.ERROR_TYPE: call.failure.value if call.failure else None,
        }
        span.set_attributes({name: item for name, item in attributes.items() if item is not None})
        if call.failure:
            span.set_status(StatusCode.ERROR)
