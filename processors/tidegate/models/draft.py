"""The draft stage: one turn of a chat model, which ends in a reply or in proposed calls.

It keeps nothing between turns: what a later turn must know goes in the answer's memo. Searches for
tools and a second try at a flagged reply happen inside the turn, so the router never hears of them.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from tidegate.chat import ChatModel, Message, OpenAIChat
from tidegate.decisions import Choice, ChoiceAnswer, Decider, Failure, LocalSettings, Provider
from tidegate.decisions.providers.none import NoProvider
from tidegate.errors import InputError
from tidegate.events.models import DraftAnswer, DraftQuestion
from tidegate.models import conversation, memos
from tidegate.models.base import Clock, Worker, input_of, log
from tidegate.models.calling import Caller
from tidegate.models.grounding import Library
from tidegate.models.guards import Checks
from tidegate.models.placeholders import Placeholders
from tidegate.models.prompt import Prompter
from tidegate.models.question_context import FailedError, HeldError, QuestionContext, failed
from tidegate.models.reading import Proposed, Reader, Said
from tidegate.models.relevance import Ranker
from tidegate.models.toolbox import SEARCH, SelectiveToolbox, Toolbox
from tidegate.settings import Settings
from tidegate.settings.draft import DEFAULT, ChatModelSettings, DraftSettings, Relevance
from tidegate.telemetry import names

if TYPE_CHECKING:
    from tidegate.decisions.local.embedder import Embedder

Serve = Callable[[str], str]
Chats = ChatModel | Mapping[str, ChatModel]

_MODEL = "model"
_AGAIN = "That reply did not pass the {check} check. Write a different reply to my last message."
# A server that runs one call at a time, in 15 s, still answers eight within the default timeout.
_DEFAULT_CONCURRENCY = 8
_DEFAULT_IN_FLIGHT = 512


class DraftWorker(Worker[DraftQuestion, DraftAnswer]):
    stage = "draft"
    question_type = DraftQuestion
    _answer_type = DraftAnswer

    def __init__(
        self,
        settings: Settings,
        serve: Serve | None,
        chat: Chats | None,
        decider: Decider | Provider | None,
        clock: Clock | None,
    ) -> None:
        self._draft = draft = settings.draft
        super().__init__(settings, draft.outage, clock)
        self._limits = settings.limits
        self._reader = Reader(settings.limits, settings.tools)
        self._checks = Checks(draft.guards)
        # A desk whose drafts ask no decision model does not load one.
        self._asks = self._asker(settings, decider if _needs_decider(draft) else NoProvider())
        embedder = _embedder(settings)
        self._owned += [embedder] if embedder else []

        def ranker(kind: str, relevance: Relevance) -> Ranker:
            return Ranker(kind, relevance, self._asks, embedder)

        self._toolbox = Toolbox(settings.tools)
        if tools := draft.tools:
            self._toolbox = SelectiveToolbox(settings.tools, tools, ranker("tool", tools.relevance))
        self._library = None
        if grounding := draft.grounding:
            folders = ranker("folder", grounding.folder_relevance)
            passages = ranker("passage", grounding.relevance)
            self._library = Library(grounding, settings.base_dir, folders, passages)
        self._redactions = settings.decision.redact if draft.redact is None else draft.redact
        self._prompter = Prompter(draft, self._library, self._asks)
        others = draft.model_choice.models if draft.model_choice else {}
        concurrency = draft.in_flight or _DEFAULT_CONCURRENCY
        self._callers = {
            name: Caller(self._chat_model(name, each, serve, chat), concurrency)
            for name, each in {DEFAULT: draft, **others}.items()
        }
        self._slots += [caller.slots for caller in self._callers.values()]
        calls = sum(caller.slots.most for caller in self._callers.values())
        self.capacity = min(draft.in_flight or _DEFAULT_IN_FLIGHT, calls)

    async def start(self) -> None:
        await super().start()
        await self._toolbox.prepare()
        if self._library:
            await self._library.prepare()

    async def _work(self, question: DraftQuestion, context: QuestionContext) -> dict[str, Any]:
        choice = await self._choose(context, question)
        caller = self._callers[choice]
        model = caller.model
        author = f"{model.name} {model.model} {'hosted' if model.hosted else 'own'}"
        placeholders = Placeholders(self._redactions if model.hosted else (), question)
        messages = await self._prompter.messages(context, question, placeholders, author)
        may_retry = self._draft.retry_flagged
        outcome = await self._turn(context, question, caller, messages, placeholders)
        while isinstance(outcome, Said):
            finding = await self._checks.check(self._asks, context, outcome.text)
            if finding is None:
                return {"reply": outcome.text}
            if finding.kind == "failed" or not may_retry:
                raise HeldError(finding.reason("The draft"))
            may_retry = False
            messages += [
                {"role": "assistant", "content": outcome.as_written},
                {"role": "user", "content": _AGAIN.format(check=finding.check)},
            ]
            outcome = self._reader.read(await caller.call(context, messages, []), placeholders)
        if question.last_turn:
            message = "The chat model proposed a call on its last turn, and wrote no reply."
            raise FailedError("step_limit", message)
        memo = outcome.memo.model_copy(update={"choice": choice, "author": author})
        proposals = outcome.proposals
        return {"proposals": proposals, "memo": memos.written(memo, question, proposals)}

    async def _turn(
        self,
        context: QuestionContext,
        question: DraftQuestion,
        caller: Caller,
        messages: list[Message],
        placeholders: Placeholders,
    ) -> Said | Proposed:
        """Call the model until it does something other than search. `messages` grows."""
        toolbox, shown, searches = self._toolbox, set[str](), 0
        if not question.last_turn:
            called = {call.tool for calls in question.rounds for call in calls}
            shown, searches = (
                await toolbox.first(context, input_of(question), called),
                toolbox.searches,
            )
        while True:
            tools = toolbox.offer(shown, search=searches > 0)
            trace.get_current_span().set_attribute(names.DRAFT_TOOLS_OFFERED, len(tools))
            outcome = self._reader.read(await caller.call(context, messages, tools), placeholders)
            if isinstance(outcome, Said) or not toolbox.searches:
                return outcome
            if (others := outcome.without(SEARCH)).proposals:
                return others
            if searches == 0:
                raise FailedError("step_limit", "The chat model kept searching for tools.")
            searches -= 1
            exchanges: list[conversation.Exchange] = []
            for search in outcome.proposals:
                query = str(search.arguments.get("query") or question.text)
                found = await toolbox.find(context, query, shown)
                shown.update(found)
                hidden = search.model_copy(
                    update={"arguments": placeholders.hide(search.arguments)}
                )
                exchanges.append((hidden, {"new_tools": found}))
            messages += conversation.round_of(messages, exchanges, outcome.memo)

    async def _choose(self, context: QuestionContext, question: DraftQuestion) -> str:
        choice = self._draft.model_choice
        if choice is None:
            return DEFAULT
        # The model that began goes on, since some refuse earlier calls that they did not sign.
        if (began := memos.memo_of(question, 0).choice) in self._callers:
            return began
        others = {name: each.description for name, each in choice.models.items()}
        asked = Choice(instructions=choice.instructions, options={DEFAULT: choice.default} | others)
        answer = (await self._asks.ask(context, input_of(question), {_MODEL: asked}))[_MODEL]
        if isinstance(answer, Failure) and choice.on_failure == "fail":
            raise failed(answer, "No chat model could be chosen")
        if isinstance(answer, ChoiceAnswer) and (answer.margin or 0) >= choice.margin:
            return answer.value
        return DEFAULT

    def _chat_model(
        self, name: str, settings: ChatModelSettings, serve: Serve | None, given: Chats | None
    ) -> ChatModel:
        if isinstance(given, ChatModel):
            return given
        if given and name in given:
            return given[name]
        if repository := settings.embedded:
            if serve is None:
                raise InputError(
                    f"{settings.model} is an embedded model, and nothing was given to serve it. "
                    "Pass `serve` or `chat`, or set draft.base_url."
                )
            # The server takes one call at a time, and waiting there would use up the timeout.
            here = {"base_url": serve(repository), "name": "local", "concurrency": 1}
            settings = settings.model_copy(update=here | {"hosted": False, "api_key_env": None})
        model = OpenAIChat(settings)
        self._owned.append(model)
        if self._limits.cost_usd and not self._prices.find(model.name, "chat", model.model):
            log.warning(
                "Chat model %s of provider %s has no price, so limits.cost_usd cannot count it. "
                "Add one under draft.prices.",
                model.model,
                model.name,
            )
        return model


def _relevances(draft: DraftSettings) -> set[str]:
    used = [draft.tools.relevance] if draft.tools else []
    if draft.grounding:
        used += [draft.grounding.folder_relevance, draft.grounding.relevance]
    return {each.by for each in used}


def _needs_decider(draft: DraftSettings) -> bool:
    guards = [*draft.guards.values(), *(draft.screening.guards.values() if draft.screening else ())]
    asks = any(guard.question for guard in guards)
    return asks or draft.model_choice is not None or "model" in _relevances(draft)


def _embedder(settings: Settings) -> "Embedder | None":
    if "embeddings" not in _relevances(settings.draft):
        return None
    from tidegate.decisions.local.embedder import Embedder
    from tidegate.decisions.local.encoder_files import located

    providers = settings.decision.providers
    local = next((each for each in providers if isinstance(each, LocalSettings)), LocalSettings())
    return Embedder(located(local.encoder, settings.base_dir), threads=local.threads)


def build_draft_worker(
    settings: Settings,
    *,
    serve: Serve | None = None,
    chat: Chats | None = None,
    decider: Decider | Provider | None = None,
    clock: Clock | None = None,
) -> DraftWorker:
    """`serve(repository)` starts an embedded model, if one is set, and returns its base URL.

    `chat` stands in for every chat model, or by name for some: `default`, or a name under
    `model_choice.models`. A chat model or `Decider` that is passed in stays the caller's to close.
    """
    return DraftWorker(settings, serve, chat, decider, clock)
