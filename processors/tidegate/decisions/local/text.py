"""Cutting text into the pieces that are judged: windows, sentences and clauses.

The word lists are English, like the default encoder. In another language, text is still cut at
punctuation, and nothing is taken for a pleasantry or a bare follow-up.
"""

import re
import textwrap
import unicodedata
from enum import Enum, auto

MAX_CHARACTERS = 32_768
WINDOW_CHARACTERS = 800

_WORD = re.compile(r"\w+")
_LONG_NUMBER = re.compile(r"\d{4,}")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[?!])(?=[^\W\d])|[\r\n]+")
_CLAUSE_END = re.compile(
    r"[;:,()–—]\s|\s[-&+/(]\s?|[;,](?=[^\W\d])|\.{2,}"
    r"|\b(?:and|also|then|but|plus|or|otherwise|so|if not|btw|by the way|as well as)\b"
    # How a new request tends to open when nothing else marks it.
    r"|(?<=\w\s)(?=(?:i (?:want|need|would like)|i['’]d like|(?:can|could) (?:you|i)|how do i)\b)",
    re.IGNORECASE,
)


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that ask for nothing by themselves. Contractions are split, hence "s", "t" and "ll".
_FILLER = _set(
    "a about actually again ahead all also am an and another any are as at be both but can could "
    "d did do does don else first for go how i if in instead is it its just last ll m me mine "
    "my now of oh on one ones or other please pls previous re s same second should so still t "
    "that the them then there these they thing third this those to too ve was we well what "
    "which why will with would you"
)
_VERDICT = _set("yes yeah yep yup sure ok okay fine right correct no nope nah not do go")
_PLACE_OR_TIME = _set("where wheres when")
_REFERENCE = _set("order number id")
_COURTESY = _set(
    "hi hello hey dear good morning afternoon evening day team sir madam folks guys thanks thank "
    "thx cheers many much very lot advance regards best kind kindly sincerely bye sorry bother "
    "excuse quick question help appreciate appreciated great your tell let know wondering check"
)


class Standing(Enum):
    """How much a message says without the turns before it."""

    ALONE = auto()
    POINTS_BACK = auto()
    """It asks something about an earlier subject: "where is it?"."""
    REPEATS = auto()
    """It gives the earlier request a new subject: "and order 5521?"."""
    BARE = auto()
    """It says nothing: "yes, do that"."""


def clean(text: str) -> str:
    """Fold look-alike forms, such as full-width letters, and drop invisible characters."""
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", text)
        text = "".join(each for each in folded if unicodedata.category(each) not in ("Cf", "Cs"))
    return text.strip()


def unnumbered(text: str) -> str:
    """Make all long numbers one, so that no order's id routes differently from another's."""
    return _LONG_NUMBER.sub("123", text)


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def windows(text: str) -> list[str]:
    """The whole text, in pieces short enough for the encoder. Never empty."""
    if len(text) <= WINDOW_CHARACTERS:
        return [text]
    return textwrap.wrap(text, WINDOW_CHARACTERS, break_on_hyphens=False) or [""]


def sentences(text: str) -> list[str]:
    found = (each.strip() for each in _SENTENCE_END.split(text))
    return [window for each in found if _WORD.search(each) for window in windows(each)]


def clauses(text: str) -> list[str]:
    """The parts that could each be a request. Greetings and other courtesies are left out."""
    found = (each.strip() for sentence in sentences(text) for each in _CLAUSE_END.split(sentence))
    return [each for each in found if _content(each) - _COURTESY - _REFERENCE]


def is_substantial(clause: str) -> bool:
    """Whether a clause says enough to be a request of some unknown kind."""
    return len(_content(clause) - _COURTESY) >= 3


def standing(text: str) -> Standing:
    said = set(words(text))
    content = _content(text)
    numbered = any(word.isdecimal() for word in said)
    if numbered and content <= _REFERENCE:
        return Standing.BARE if said & _VERDICT else Standing.REPEATS
    if not content:
        return Standing.BARE
    return Standing.POINTS_BACK if content <= _PLACE_OR_TIME and not numbered else Standing.ALONE


def _content(text: str) -> set[str]:
    return {word for word in words(text) if not word.isdecimal()} - _FILLER - _VERDICT
