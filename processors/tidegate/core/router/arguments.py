"""Finding a lookup's argument in what a customer wrote, without guessing.

A pattern says what a value looks like, but a postcode or a year looks like an order's number. So
the words around a bare number decide:

    named     "order no. 1842"                    taken
    other     "zip code 30412", "in 2024"         left
    asked     "where is 1842?", "#1842"           taken
    else      "I live in Springfield 30412"       left if the lookup has `called`, or else taken
"""

import re
from collections.abc import Sequence
from re import Match, Pattern
from typing import NamedTuple

_MAX_VALUE = 256
_CONTEXT = 60
_WORD = re.compile(r"[^\W\d_]+")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What may stand between a number and the word that says what it is.
_LINKS = _words(
    "number numbers no nr num n nº o id ids ref reference code is was s it the my mine being with "
    "nummer ist lautet die der mit número numero numéro de del es el est le la"
)
_OTHER_THINGS = _words(
    "zip zipcode postcode postal post plz postleitzahl cp phone telephone tel mobile cell fax ext "
    "extension call telefon teléfono téléphone house apartment apt flat suite unit room box "
    "address street st road rd avenue ave lane hausnummer year since in from until during seit "
    "desde depuis en january february march april may june july august september october "
    "november december jan feb mar apr jun jul aug sep sept oct nov dec customer account member "
    "membership kundennummer cliente client card ending pin password invoice bill receipt "
    "rechnung rechnungsnummer factura facture ticket case claim quote return rma refund payment "
    "transaction coupon voucher promo model sku item product serial paid cost costs usd eur gbp"
)
_OTHER_AFTER = re.compile(
    r"\s?(?:[€$£%]|(?:dollars?|euros?|pounds?|usd|eur|gbp|cents?|units|pieces|items|times)\b)"
    r"|,? (?:rue|avenue|calle)\b"
    r"| (?:(?!(?:to|at|on|for|from|is|in)\b)[\w.]+ ){1,3}"
    r"(?:street|st|road|rd|avenue|ave|lane|ln|drive|boulevard|blvd|court)\b",
    re.IGNORECASE,
)
_ASKED = re.compile(
    r"(?:#|\b(?:where(?: \w+){0,2}(?: is|['’]?s)|track|tracking|trace|check|locate|find"
    r"|look ?up|status|about"
    r"|(?:progress|whereabouts|location|state) of|or is"
    r"|(?:status|update|updates|news|info|word|check|tracking|latest|details) (?:of|on|for)"
    r"|happened to|(?:happening|on|up) with|(?:what(?: is| was|['’]?s)|items are) in|if|whether"
    r"|wo (?:ist|bleibt)|o[uù] (?:en )?est|d[oó]nde est[aá])"
    r"|(?:^|[.?!,\n])\s*(?:is|has|did|was|and|same for)|\((?=no|ref))"
    r"(?: ?(?:no|nr|number|ref)\.?)?[\s:]*$",
    re.IGNORECASE,
)
_LISTED = re.compile(r"[\s,#]*(?:and|or|&|/|und|oder|y|o|et|ou)?[\s#]*", re.IGNORECASE)


class Found(NamedTuple):
    """`left` tells that the text also has a number which stands for something else."""

    values: set[str]
    left: bool


def find(
    text: str, name: str, pattern: Pattern[str], called: Sequence[str], *, was_asked: bool = False
) -> Found:
    """`was_asked`: the text answers a question for this argument, so it need not name it."""
    names = names_of(name, called)
    values, left, end = set[str](), False, None
    for match in pattern.finditer(text):
        value = match[1 if pattern.groups else 0]
        if not value or len(value) > _MAX_VALUE:
            continue
        listed = end is not None and bool(_LISTED.fullmatch(text[end : match.start()][:_CONTEXT]))
        if _is_argument(match, value, names, lenient=listed or was_asked or not called):
            values.add(value)
            end = match.end()
        else:
            left = True
    return Found(values, left)


def names_of(name: str, called: Sequence[str]) -> set[str]:
    """The words for an argument: the last of each phrase in `called`, or those of its own name."""
    words = [word for each in called for word in words_of(each)[-1:]] or words_of(name)
    return {word + plural for word in set(words) - _LINKS for plural in ("", "s")}


def only_gives_a_value(words: Sequence[str], names: set[str]) -> bool:
    """As "it is order no. 1842" does, where "order 1842 has come" says something about it."""
    return set(words) <= _LINKS | names


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _is_argument(match: Match[str], value: str, names: set[str], *, lenient: bool) -> bool:
    # A pattern that takes letters or words with the number has said what the number is.
    if not value.isdecimal() or _WORD.search(match[0]):
        return True
    before = match.string[max(0, match.start() - _CONTEXT) : match.start()]
    after = match.string[match.end() : match.end() + _CONTEXT]
    # A word in an earlier sentence, or before an earlier number, names nothing here.
    phrase = re.split(r"[?!\d]|(?<=\w{5})\.\s", before)[-1]
    label = next((word for word in reversed(words_of(phrase)) if word not in _LINKS), None)
    if label in names:
        return True
    if _OTHER_AFTER.match(after):
        return False
    following = next((word for word in words_of(after.split("\n")[0]) if word not in _LINKS), None)
    if re.match(r" is (?:my|the)\b", after):
        return following in names
    if label in _OTHER_THINGS:
        # "What is in 1842?" asks about the number, where "in 2024" does not.
        return label == "in" and bool(_ASKED.search(before))
    stands_alone = not words_of(before) or (before.rstrip().endswith("?") and not words_of(after))
    return lenient or stands_alone or bool(_ASKED.search(before))
