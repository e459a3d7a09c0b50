"""Which lookup answers a message, with what arguments, and in what words.

An argument comes from the message, or from the history if the message points back to it ("has it
shipped?"). If it is missing or unclear the desk asks for it, once.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tidegate.core.desk import Desk
from tidegate.core.desk.lookups import Lookup, Wording, lookup_for, texts_of
from tidegate.core.desk.schemas import argument_schema
from tidegate.core.languages import language_of
from tidegate.core.messages import own_words
from tidegate.core.router.arguments import find, names_of, only_gives_a_value, words_of
from tidegate.core.router.states import OpenRequest
from tidegate.events.base import Reason
from tidegate.events.requests import Turn

_NO_LOOKUP = Reason(code="no_lookup", message="The desk has no lookup for this kind of request.")
_TURNS_READ = 8
_SAME_THING = frozenset("it its that this they them es sie er elle il".split())  # noqa: SIM905
_ANOTHER_THING = frozenset(
    "other another different second third next new newer newest latest last previous earlier "  # noqa: SIM905
    "older old first both all wrong not andere anderen zweite neue letzte otro otra segundo nuevo "
    "último autre deuxième nouvelle dernière".split()
)
_THE_OTHER = frozenset(
    "other second new latest next andere zweite neue otro otra segundo nuevo autre "  # noqa: SIM905
    "deuxième nouvelle".split()
)
# "My wife's order" and "the order from Monday" say which is meant, so they do not point back.
_DESCRIBED = (
    r"\b(?:an?|his|her|their|(?:my|our|the)(?: (?!(?:same|my|our|the|this|that|of|on|for)\b)"
    r"[\w'’-]+){{1,2}}|(?!wh|how)\w+['’]s) (?:{names})\b"
    r"|\b(?:{names}) (?:from|of|for|with|(?:that |which )?(?:i|we)|placed|made|vom|von|del?|du)\b"
)
# A short word before a full stop may be an abbreviation, as in "order no. 1842".
_SENTENCE_END = re.compile(r"[?!\n]|(?<=\w{4})\.\s")


class Ready(NamedTuple):
    tool: str
    arguments: dict[str, Any]


class Lacking(NamedTuple):
    """`question` is what to ask the customer, if asking can help."""

    reason: Reason
    question: str | None = None


class Conversation(NamedTuple):
    text: str | None
    history: Sequence[Turn] = ()

    def latest_turns(self) -> Sequence[Turn]:
        return self.history[-_TURNS_READ:][::-1]

    def customers_words(self) -> Iterator[str]:
        yield own_words(self.text or "")
        yield from (own_words(turn.text) for turn in self.latest_turns() if turn.role == "user")


def prepare(desk: Desk, request: OpenRequest) -> Ready | Lacking:
    lookup = lookup_for(desk.lookups, request.intent)
    conversation = Conversation(request.text, request.history)
    return _prepare(desk, lookup, conversation) if lookup else Lacking(_NO_LOOKUP)


def _prepare(desk: Desk, lookup: Lookup, conversation: Conversation) -> Ready | Lacking:
    text = own_words(conversation.text or "")
    was_asked = any(_is_question(lookup, turn) for turn in conversation.history[-1:])
    found = {
        name: find(text, name, pattern, lookup.called.get(name, ()), was_asked=was_asked)
        for name, pattern in lookup.arguments.items()
    }
    schema = desk.tools[lookup.tool].arguments
    arguments: dict[str, Any] = {}
    taken = set[str]()
    for name, (values, left) in found.items():
        names = names_of(name, lookup.called.get(name, ()))
        is_named = bool(names.intersection(words_of(text)))
        if was_asked and len(found) > 1:
            earlier = _before_the_question(lookup, name, conversation)
            # A bare "30412" fits an order and a postcode. It is for the one that was lacking.
            fits_another = any(values & found[other].values for other in found.keys() - {name})
            if not values or (fits_another and len(earlier) == 1 and not is_named):
                values = earlier
        elif not (values or left) and _points_back(text, names):
            values = _from_history(lookup, name, conversation)
        elif _asks_about_another(lookup, name, text):
            values = set()
        if name in lookup.called:
            # One number is not two different things.
            values, taken = values - taken, taken | values
        if len(values) != 1:
            code, count = ("ambiguous", "more than one") if values else ("missing", "no")
            reason = Reason(code=f"lookup_argument_{code}", message=f"The text has {count} {name}.")
            # "What is the status of invoice 1842?" lacks nothing: it is about something else.
            is_about_else = left and not values and not is_named
            if lookup.ask is None or was_asked or is_about_else:
                return Lacking(reason)
            return Lacking(reason, _worded(lookup.ask, conversation)[1])
        (value,) = values
        wants_number = argument_schema(schema, name).get("type") == "integer"
        is_number = wants_number and value.isdecimal() and len(value) < 19
        arguments[name] = int(value) if is_number else value
    return Ready(lookup.tool, arguments)


def _is_question(lookup: Lookup, turn: Turn) -> bool:
    return turn.role != "user" and any(each.strip() in turn.text for each in texts_of(lookup.ask))


def _values_in(lookup: Lookup, name: str, text: str) -> set[str]:
    return find(text, name, lookup.arguments[name], lookup.called.get(name, ())).values


def _points_back(text: str, names: set[str]) -> bool:
    said = set(words_of(text))
    # A number that fits no pattern may be a mistyped one, and is then not the earlier one.
    if said & _ANOTHER_THING or any(map(str.isdecimal, text)):
        return False
    if names and re.search(_DESCRIBED.format(names="|".join(names)), text, re.IGNORECASE):
        return False
    return bool(said & (names | _SAME_THING))


def _asks_about_another(lookup: Lookup, name: str, text: str) -> bool:
    """In "Where is my other order? Order 1842 has come", the number is not the one wanted."""
    names = names_of(name, lookup.called.get(name, ()))
    asks = gives = False
    for sentence in _SENTENCE_END.split(text):
        words = words_of(sentence)
        if any(a in _THE_OTHER and b in names for a, b in pairwise(words)):
            asks = True
            gives |= bool(lookup.arguments[name].search(sentence))
        elif lookup.arguments[name].search(sentence):
            gives |= only_gives_a_value(words, names)
    return asks and not gives


def _from_history(lookup: Lookup, name: str, conversation: Conversation) -> set[str]:
    """The values of the latest turn that has any, unless the talk has moved on since."""
    for turn in conversation.latest_turns():
        if _is_question(lookup, turn):
            break
        text = own_words(turn.text)
        values, left = find(text, name, lookup.arguments[name], lookup.called.get(name, ()))
        if values:
            return values
        if left or (turn.role == "user" and _ANOTHER_THING.intersection(words_of(text))):
            break
    return set()


def _before_the_question(lookup: Lookup, name: str, conversation: Conversation) -> set[str]:
    """An answer gives only what was lacking. The rest is in the message before the question."""
    turns = conversation.history[-2:-1]
    return _values_in(lookup, name, own_words(turns[0].text)) if turns else set()


def _worded(wording: Wording, conversation: Conversation) -> tuple[str | None, str]:
    """The customer's language, and the text for it."""
    if isinstance(wording, str):
        return None, wording
    language = language_of(conversation.customers_words(), list(wording))
    return language, wording[language]


def render_reply(desk: Desk, request: OpenRequest) -> str | None:
    """From the request's last call. None if its output lacks a field of the template."""
    lookup, call = lookup_for(desk.lookups, request.intent), request.calls[-1]
    # The desk may have changed while the call was out.
    if lookup is None or lookup.tool != call.tool:
        return None
    arguments, output = call.arguments, call.output
    language, template = _worded(lookup.reply, Conversation(request.text, request.history))
    translations = lookup.translations.get(language or "", {})
    fields = output if isinstance(output, dict) else {"output": output}
    try:
        return template.format_map(
            {
                name: translations.get(value, value) if isinstance(value, str) else value
                for name, value in (arguments | fields).items()
                if value is not None
            }
        )
    except (LookupError, AttributeError, TypeError, ValueError):
        return None
