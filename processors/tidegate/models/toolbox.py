"""Which of the desk's tools a chat model is shown.

This only saves tokens. A call to a tool that was not shown still goes to the gateway.
"""

from collections.abc import Collection, Mapping

from tidegate.chat import Message
from tidegate.core.desk.tools import Tool
from tidegate.decisions import Failure
from tidegate.errors import InputError
from tidegate.models.question_context import Input, QuestionContext, failed
from tidegate.models.relevance import Ranker
from tidegate.settings.draft import ToolSelection

SEARCH = "search_tools"


def _function(name: str, description: str, parameters: Mapping[str, object]) -> Message:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


_SEARCH_TOOL = _function(
    SEARCH,
    "Find more tools. Say in a few words what you need to do, and those that fit become available.",
    {
        "type": "object",
        "properties": {"query": {"type": "string"}},
        "required": ["query"],
        "additionalProperties": False,
    },
)


class Toolbox:
    """Shows every tool."""

    searches = 0
    """How many times a turn the model may search."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._functions = {
            name: _function(name, tool.description, tool.arguments) for name, tool in tools.items()
        }

    async def prepare(self) -> None:
        pass

    async def first(
        self, context: QuestionContext, input: Input, called: Collection[str]
    ) -> set[str]:
        """The tools that a turn starts with."""
        return set(self._functions)

    async def find(
        self, context: QuestionContext, input: Input, shown: Collection[str]
    ) -> list[str]:
        """The best tools for the input, among those not yet shown."""
        return []

    def offer(self, shown: Collection[str], *, search: bool) -> list[Message]:
        """In the desk's order, which keeps a provider's prompt cache useful."""
        offered = [function for name, function in self._functions.items() if name in shown]
        return [*offered, _SEARCH_TOOL] if search else offered


class SelectiveToolbox(Toolbox):
    def __init__(self, tools: Mapping[str, Tool], settings: ToolSelection, ranker: Ranker) -> None:
        super().__init__(tools)
        if unknown := set(settings.always) - set(tools):
            raise InputError(f"draft.tools.always names {min(unknown)}, which is not under tools.")
        if settings.mode == "search":
            if SEARCH in tools:
                raise InputError(f"Tool search needs the name {SEARCH}. Rename that tool.")
            self.searches = settings.searches
        self._settings = settings
        self._ranker = ranker
        self._descriptions = {
            name: f"{name.replace('_', ' ')}: {tool.description}" for name, tool in tools.items()
        }

    async def prepare(self) -> None:
        await self._ranker.prepare(self._descriptions)

    async def first(
        self, context: QuestionContext, input: Input, called: Collection[str]
    ) -> set[str]:
        shown = {*self._settings.always, *called}
        return shown if self.searches else shown | set(await self.find(context, input, shown))

    async def find(
        self, context: QuestionContext, input: Input, shown: Collection[str]
    ) -> list[str]:
        rest = {name: text for name, text in self._descriptions.items() if name not in shown}
        ranked = await self._ranker.rank(context, input, rest)
        if not isinstance(ranked, Failure):
            return ranked[: self._settings.keep]
        if self._settings.on_failure == "fail":
            raise failed(ranked, "No tools could be chosen")
        return list(rest) if self._settings.on_failure == "all" else []
