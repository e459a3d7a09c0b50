"""Finding a lookup's argument in what a customer wrote, without guessing.

A pattern says what a value looks like, but a postcode or a year looks like an order's number. So
the words around a bare number decide:

    explained "order 2024 was when I bought it"   left, as is "delivery 30412 Atlanta"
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
# These say what a number is, even where the argument's name stands before it.
_EXPLAINED = re.compile(
    r"\s?[€$£%](?!\s?\d)| (?:dollars?|euros?|pounds?|cents?)\b"
    r"|,? (?:is|was|being) (?:when|where I|what (?:I paid|it cost)|how much)\b"
    r"| (?!the)\w+ (?:street|road|avenue|boulevard)\b"
    r"|(?-i: (?:[A-Z][\w.]* ){1,3}(?:St|Street|Rd|Road|Ave|Avenue|Lane|Drive|Blvd|Boulevard)\b)",
    re.IGNORECASE,
)
_IS_THE = re.compile(r",? (?:is|was|being) (?:my|the|our)((?: [^\W\d]+){1,2})", re.IGNORECASE)
_EXPLANATIONS = _words(
    "zip zipcode postcode postal post phone house apartment flat street address year date time "
    "price amount total pin customer account"
)
_YEAR = re.compile(r"19[5-9]\d|20[0-3]\d")
_OF_A_YEAR = re.compile(
    r",? (?:or so|sometime|(?:january|february|march|april|june|july|august|september|october"
    r"|november|december|spring|summer|autumn|winter|model|edition|vintage)\b(?! \d))",
    re.IGNORECASE,
)
_DATING = re.compile(
    r"\b(?:(?<!\bit )was|(?:made|placed|bought|did) (?:the|my|this|that) \w+) $", re.I
)
_NUMBER_SIGN = re.compile(
    r"(?:#|\b(?:n[or°º]?|n[uú]m\w*|id|ref|reference)\b|nummer)\W*(?:is |was )?$", re.I
)
# These also head an address, as in "Delivery: 30412 Atlanta".
_HEADS_AN_ADDRESS = _words("delivery shipment shipping lieferung livraison envío entrega")
_NEXT_WORD = re.compile(r" ([^\W\d_]{2,})\b(?!['’])")
_NO_PLACES = _words(
    "is it in on at to of or as so my me if do up ok we he for had its got just went left said "
    "says shows seems should never also due est eta per asap "
    "and any are but can could did does for from has have how not now please pls still the thank "
    "thanks thx cheers regards best kind was what when where which why will with would yet hello "
    "dear status update tracking track shipped shipping sent delivered delivery dispatched placed "
    "ordered arrived late delayed been today urgent question inquiry enquiry query details info "
    "information confirmation contents help need bitte danke wann ist "
    "gracias por estado merci"
)
_ASKED = re.compile(
    r"(?:\b(?:where(?: \w+){0,2}(?: is|['’]?s)|track|tracking|trace|check|locate|find"
    r"|when(?: is| will| does|['’]?s)|wann (?:ist|kommt)"
    r"|look ?up|status|(?:what|how|ask\w*|[ei]nquir\w+|question|news|update|info\w*|\w+ing) about"
    r"|(?:progress|whereabouts|location|state) of|or is"
    r"|(?:status|update|updates|news|info|word|check|tracking|latest|details) (?:of|on|for)"
    r"|happened to|(?:happening|on|up) with|(?:what(?: is| was|['’]?s)|items are) in|if|whether"
    r"|wo (?:ist|bleibt)|o[uù] (?:en )?est|d[oó]nde est[aá])"
    r"|(?:^|[.?!,:\n])\s*(?:is|has|did|was|and|same for)|\((?=no|ref))"
    r"(?: ?(?:no|nr|number|ref)\.?)?[\s:#]*$",
    re.IGNORECASE,
)
# "Employee #55123" says whose number it is, where "news on #1842" does not.
_WORD_AND_HASH = re.compile(r"([^\W\d_]+) ?# ?$")
_TRACKING_NUMBER = re.compile(r"\btracking ?(?:#|number|no|nr|id|code)(?:\W|is)*$", re.IGNORECASE)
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
    if not _NUMBER_SIGN.search(phrase) and (
        _is_explained(value, phrase, after, names) or _is_postcode(value, before, after, names)
    ):
        return False
    if label in names:
        return True
    if _OTHER_AFTER.match(after) or _TRACKING_NUMBER.search(before):
        return False
    if _YEAR.fullmatch(value) and (noun := _NEXT_WORD.match(after)) and noun[1].lower() in names:
        return False
    following = next((word for word in words_of(after.split("\n")[0]) if word not in _LINKS), None)
    if re.match(r" is (?:my|the)\b", after):
        return following in names
    if label in _OTHER_THINGS:
        # "What is in 1842?" asks about the number, where "in 2024" does not.
        return label == "in" and bool(_ASKED.search(before))
    stands_alone = not words_of(before) or (before.rstrip().endswith("?") and not words_of(after))
    return lenient or stands_alone or bool(_ASKED.search(before)) or _has_bare_hash(before)


def _has_bare_hash(before: str) -> bool:
    if owner := _WORD_AND_HASH.search(before):
        return owner[1].lower() in _NO_PLACES | _LINKS
    return before.rstrip().endswith("#")


def _is_explained(value: str, phrase: str, after: str, names: set[str]) -> bool:
    """Whether the number is a price, a year or a street's number, whatever word comes first."""
    said_to_be = set(words_of(found[1])) if (found := _IS_THE.match(after)) else set()
    if _EXPLAINED.match(after) or (said_to_be & _EXPLANATIONS and not said_to_be <= names | _LINKS):
        return True
    return bool(_YEAR.fullmatch(value) and (_OF_A_YEAR.match(after) or _DATING.search(phrase)))


def _is_postcode(value: str, before: str, after: str, names: set[str]) -> bool:
    """As in "Delivery 30412 Atlanta", although a delivery is also a word for an order."""
    earlier = words_of(before)
    opening = [word for word in words_of(re.split(r"[?!.,;\n]", before)[-1]) if word != "is"]
    is_headed = len(opening) == 1 and opening[0] in _HEADS_AN_ADDRESS
    # Most postcodes have five digits, so four that follow the argument's name are not doubted.
    if len(value) > 6 or (len(value) < 5 and not is_headed and names & set(earlier[-1:])):
        return False
    if (town := _NEXT_WORD.match(after)) is None:
        is_second_name = is_headed and bool(names & set(earlier[:-1]))
        return is_second_name and not re.match(r" \w", after)
    if town[1].lower() in _NO_PLACES:
        return False
    is_state = len(town[1]) == 2 and town[1].isupper() and not before.isupper()
    return is_headed or is_state or town[1].istitle()
