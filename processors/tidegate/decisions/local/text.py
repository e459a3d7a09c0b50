"""Cutting text into the pieces that are judged: windows, sentences and clauses.

The word lists are English, with the commonest German, Spanish and French words. In any other
language, text is still cut at punctuation, and nothing is taken for a pleasantry or a follow-up.
"""

import re
import textwrap
from enum import Enum, auto

from tidegate.core.messages import own_words

MAX_CHARACTERS = 32_768
WINDOW_CHARACTERS = 800

_WORD = re.compile(r"\w+")
_LONG_NUMBER = re.compile(r"\d{4,}")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[?!])(?=[^\W\d])|[\r\n]+")
# Its full stop ends no sentence, unless a capital follows one that may stand last ("etc. Also").
_ABBREVIATION = re.compile(
    r"\b(?:(?i:mrs?|ms|dr|prof|mme|sra?|e\.g|i\.e|z\.b|vs|approx|incl)\."
    r"|(?i:(?:est|exp)\.(?= (?:deliv|arriv|ship|date|time)))|(?<=\b(?:to|in|at) )St\."
    r"|(?i:no|nos|nr|num|núm|ord|ref|pkg|pls|plz|info|etc|st|rd|ave|apt|inc|ltd|co|dept|acct|est"
    r"|conf|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|sat|sun"
    r"|del|deliv|exp|curr|acc|addr|cust|amt|intl|whse|orig|prev|attn|dist|qty"
    r"|(?!thx)[b-df-hj-np-tv-xz]{2,6}"
    r"|[a-z](?:\.[a-z]){1,3})\.(?= [^A-Z])|[A-Z]\.(?= [A-Z]))(?= )"
)
_CODE = re.compile(
    r"[=!]=|=>|[{}]|\w\.\w+\(|\w\(\)|[a-z]\((?!e?s\))[\w\"'.]+[,)=]|\w\[[\w\"']|\w ?= ?[\w\"'\[]"
    r"|(?i:select (?:\*|\w+(?:, ?\w+)*) from \w+ where)|\bUPDATE \w+ SET\b"
    r"|\b(?:SELECT|DELETE)\b.{0,80}\bFROM\b|\b(?:GET|POST|PUT) /|```|\b[a-z]+_[a-z]+\b(?![@.\w])"
    r"|^(?://|/\*|(?:\$|git|curl|grep|sudo|npm|pip) )|\bimport \w+;|\bfrom \w+ import\b|\s--[a-z]+ "
)
_OWN_DETAIL = re.compile(
    r"(?:^|(?<=[.?!,\n]))\s?(?i:(?:my|the) )?"
    r"(?:(?i:(?:zip|post|postal)(?: ?code)?|(?:tele)?phone(?: number)?|e-?mail(?: address)?"
    r"|(?:customer|account|member|house) (?:number|id)|flat|apt|apartment|unit|card ending(?: in)?)"
    r"(?: is|:)? (?:\S+@[\w.-]*\w|[A-Z#+(]{0,2}\d[\dA-Z ()-]{0,20})"
    r"|(?i:delivery|shipping): \d{4,6},? [A-Z]\w+(?:,? [A-Z]{2})?"
    r"|(?i:name is)(?: [A-Z][\w'-]*){1,3})"
    r"(?:[.,]|$)",
    re.MULTILINE,
)
_TROUBLE = re.compile(
    r"\b(?:wrong(?! with)|incorrect|damag|broke|crack|faulty|defect|torn\b|ripped|stain(?:ed|s)?\b"
    r"|scratch|dent(?:ed|s)?\b|leak|crushed|smashed|stolen|overcharg|complain"
    r"|too (?:small|big|large|tight|short)|(?:not|n['’]?t) (?:fit|work)"
    r"|falsch|kaputt|besch[äa]e?digt|defekt|rot[oa]\b|dañad|equivocad|cassé|abîmé|endommag|mauvais"
    r"|storn(?:o|ier)|widerruf|(?:r[üu]e?ck)?erstatt|zur[üu]e?ck(?:geb|schick|send)"
    r"|cancel[ae][rn]|cancela\b|anul[ae]|reembols|devol[vu][ec]|annul(?:e|ation)|rembours)",
    re.IGNORECASE,
)
# Some desks' lookups are about these, as in "I asked for a refund, where is it?".
_MAYBE_TROUBLE = re.compile(rf"{_TROUBLE.pattern}|\b(?:refund|cancel|missing)", re.IGNORECASE)
_LINK = re.compile(r"https?://\S+")
_CLAUSE_END = re.compile(
    r"[;:,()–—]\s|\s[-&+/(]\s?|[;,](?=[^\W\d])|\.{2,}"
    r"|\b(?:and(?! gone)|also|then|but|plus|or|otherwise|so(?! far| long| much)|if not"
    r"|btw|by the way|as well as)\b"
    # In English, "oder" is a slip for "order".
    r"|(?<!\bmy )(?<!\ban )(?<!\bthe )\boder\b"
    r"|\b(?:und|aber|außerdem|pero|además|et|mais|puis|sinon)\b|\sy\s(?!a\b)"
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
    "which why will with would you here oops um found got think believe "
    "das der die ist lautet und el es la c est le et voici"
)
_VERDICT = _set("yes yeah yep yup sure ok okay fine right correct no nope nah not do go")
_PLACE_OR_TIME = _set("where wheres when")
_REFERENCE = _set(
    "order number id nr ref reference bestellung bestellnummer nummer pedido número commande numéro"
)
_WHICH = re.compile(
    r"\b(?:which|number|id|code|reference|welche[rsn]?|\w*nummer|qué|cuál|número|código|quel(?:le)?"
    r"|numéro)\b",
    re.IGNORECASE,
)
# What a desk's question calls the thing that it asks for: "your booking number", "which parcel".
_ASKED_FOR = re.compile(
    r"\b(?=(?:which|your|the|welche[rsn]?|ihre?[mnr]?|de[nr]|die|qué|su|quel(?:le)?|votre) (\w+))",
    re.IGNORECASE,
)
# "1842" or "RX-19", but not "cancel-1842".
_VALUE = re.compile(r"(?<![\w-])(?:[A-Za-z]{1,3}[-_]?)?\d(?:[-_]?[A-Za-z]{0,3}\d)*+[A-Za-z]{0,3}\b")
_OFFER = _set("shall should want like cancel refund")
_COURTESY = _set(
    "hi hello hey dear good morning afternoon evening day team sir madam folks guys thanks thank "
    "thx cheers many much very lot advance regards best kind kindly sincerely bye sorry bother "
    "excuse quick question help appreciate appreciated great your tell let know wondering check "
    "advise earlier subject fwd "
    "hallo guten tag danke bitte hola buenos buenas días tardes gracias por favor bonjour merci "
    "können könnten sie mir sagen wissen ich möchte pueden podrían decirme quisiera saber "
    "pouvez pourriez vous dire il plaît"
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


def is_code(text: str) -> bool:
    """Whether the text holds a program's syntax, which the encoder would read as plain words."""
    return bool(_CODE.search(_LINK.sub("", text)))


def as_asked(message: str) -> str:
    """What a router judges: the sender's own words, less the details that only say who they are."""
    text = _ABBREVIATION.sub(lambda found: found[0].replace(".", ""), own_words(message))
    request = _OWN_DETAIL.sub("", text).strip()
    return request if clauses(request) else text


def sentences(text: str) -> list[str]:
    found = (each.strip() for each in _SENTENCE_END.split(text))
    return [window for each in found if _WORD.search(each) for window in windows(each)]


def clauses(text: str) -> list[str]:
    """The parts that could each be a request. Greetings and other courtesies are left out."""
    return [each for each in _cut(text) if _content(each) - _COURTESY - _REFERENCE]


def faint_questions(text: str) -> list[str]:
    """The parts that ask something in small words alone, as "what is in it" does."""
    return [each for each in _cut(text) if _asks_what_is_in(each) and not clauses(each)]


def _cut(text: str) -> list[str]:
    cut = (each for sentence in sentences(text) for each in _CLAUSE_END.split(sentence))
    return [part.strip() for each in cut for part in _with_trouble_apart(each)]


def _asks_what_is_in(text: str) -> bool:
    return {"what", "in"} <= set(words(text))


def _with_trouble_apart(clause: str) -> list[str]:
    """Nothing but the number marks where the complaint begins in "where is 1842 wrong size"."""
    number = _LONG_NUMBER.search(clause)
    if number and _MAYBE_TROUBLE.search(clause, number.end()):
        return [clause, clause[number.end() :]]
    return [clause]


def is_substantial(clause: str) -> bool:
    """Whether a clause says enough to be a request of some unknown kind."""
    return len(_content(clause) - _COURTESY) >= 3


def speaks_of_trouble(clause: str) -> bool:
    """Whether it has a word for a fault, or a foreign one for cancelling or refunding."""
    return bool(_TROUBLE.search(clause))


def may_speak_of_trouble(clause: str) -> bool:
    return bool(_MAYBE_TROUBLE.search(clause))


def standing(text: str, after: str = "") -> Standing:
    """`after` is what the desk had just said."""
    if _answers(text, after):
        return Standing.REPEATS
    said = set(words(re.sub(r"(?i)\bno\b\.?(?= ?#?\d)", "", text)))
    content = _content(text)
    numbered = any(word.isdecimal() for word in said)
    if numbered and _asks_what_is_in(text):
        return Standing.ALONE
    if numbered and content <= _REFERENCE:
        return Standing.BARE if said & _VERDICT else Standing.REPEATS
    if not content:
        return Standing.BARE
    return Standing.POINTS_BACK if content <= _PLACE_OR_TIME and not numbered else Standing.ALONE


def _answers(text: str, question: str) -> bool:
    """Whether it only gives the value that was asked for. "Sure" then agrees to nothing."""
    if not _WHICH.search(question) or _OFFER.intersection(words(question)):
        return False
    rest = _VALUE.sub("", text)
    called = {word.lower() for word in _ASKED_FOR.findall(question)} | {"code"}
    return rest != text and _content(rest) <= _REFERENCE | _COURTESY | called


def _content(text: str) -> set[str]:
    return {word for word in words(text) if not word.isdecimal()} - _FILLER - _VERDICT
