"""What the sender of a message is asking: its text, less what an e-mail wraps around that.

Routing and a lookup's arguments read this. Guards, drafts and reviewers get the whole message.
When in doubt a line stays, because a line too many costs a review and one too few loses a request.
"""

import html
import re
import unicodedata

from mailparser_reply import EmailReplyParser

_PARSER = EmailReplyParser(languages=["en", "de", "es", "fr", "it", "nl"])
# The parser's time grows with the cube of a line's length, so it sees only this much.
_PARSED_LINES, _PARSED_WIDTH = 60, 160

# Tags are listed, because plain text has angle brackets too: "<jo@example.org>", "<cancel it>".
_BREAK = re.compile(r"</?(?:br|p|div|li|tr|hr|h[1-6]|title|pre)(?:[\s/][^<>]*+)?>", re.IGNORECASE)
_TAG = re.compile(
    r"</?(?:!doctype|html|head|meta|link|body|center|span|font|b|i|u|em|strong|small|sub|sup|a|img"
    r"|wbr|ul|ol|table|thead|tbody|tfoot|colgroup|col|th|td|o:p)(?:[\s/][^<>]*+)?>",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"<!--(?:(?!<!--|-->).)*+-->", re.DOTALL)
_STYLE = re.compile(r"<style\b[^<>]*+>[^<]*+</style>", re.IGNORECASE)
_BLOCKQUOTE = re.compile(r"<(/?)blockquote\b[^<>]*+>", re.IGNORECASE)
# Not `html.unescape` alone, which also reads "&not" in "late&not here".
_ENTITY = re.compile(r"&#?\w{1,10};")
_GREETING = re.compile(
    r"(?:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening|day)|to whom it may concern"
    r"|hallo|guten (?:tag|morgen|abend)|sehr geehrte[rs]?|liebes?r?|hola|buen[oa]s \w+"
    r"|estimad[oa]s?|bonjour|bonsoir|madame|monsieur)\b(?P<name>(?:,? [\w.'/-]+){0,4}) ?[,!:.]?",
    re.IGNORECASE,
)
_WELL_WISHING = re.compile(
    r"\b(?:i )?(?:hope|trust) (?:you(?: are|'re|’re)|this (?:[\w-]+ )?finds you|all is) "
    r"(?:all |doing |keeping )?(?:well|good|fine)[.!,]"
    r"|\bhave a (?:nice|good|great|lovely) (?:day|evening|week|weekend)(?:[.!,]|$)",
    re.IGNORECASE,
)
_FAREWELLS = (
    r"(?:(?:many )?thanks|thank you)(?: (?:so|very) much| a lot| again)?"
    r"(?: in advance| for your (?:help|time))?|cheers|best|all the best|(?:yours )?sincerely"
    r"|(?:with )?(?:(?:best|kind|warm|kindest|thanks and) )?(?:regards|wishes)|yours(?: \w+ly)?"
    r"|(?:mit )?(?:\w+ )?gr(?:ü|ue)(?:ß|ss)en?|danke|vielen dank|(?:un )?saludos?|atentamente"
    r"|(?:muchas )?gracias|(?:bien )?cordialement|merci(?: d['’]avance| beaucoup)?"
)
# The parser knows only a few ways to sign off.
_FAREWELL = re.compile(rf"(?:{_FAREWELLS})(?: ?[,.!]+|$)|-- ?$", re.IGNORECASE)
_FAREWELL_IN_LINE = re.compile(rf"(?<=[.?!]) (?=(?:{_FAREWELLS}),)", re.IGNORECASE)
_DEVICE = re.compile(r"(?:sent from|get outlook for)(?: \w+){1,4}\.?", re.IGNORECASE)
_DISCLAIMER = re.compile(
    r"(?:\w+(?: notice)?: )?(?:this|the (?:information|contents?) (?:\w+ ){1,2}this) "
    r"(?:e-?mail|message|communication)\b.{0,80}\b(?:confidential|privileged|intended)\b"
    r"|(?:please )?(?:consider|think of) the environment before printing[\w -]{0,20}\.?$",
    re.IGNORECASE,
)
_SAYS_SOMETHING = re.compile(
    r"\?|\b(?:p\.?s|i|it|me|my|this|that|not|please|also|order|cancel\w*|refund\w*|return|stop"
    r"|wrong|missing|damaged|broken|faulty|lost|stolen|never|chargeback|dispute|lawyer|fraud"
    r"|urgent|ich|bitte|nicht|favor|quiero|je|veuillez|stornier\w*|annul\w*)\b(?![@.]\w)",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"\S*(?:@|www\.|://)\S*")
# Mail programs break lines near 72 characters.
_WRAPPED = re.compile(r"(?<=[^\n]{55}[\w,])\n(?=[a-z\d#])")


def clean(text: str) -> str:
    """Fold look-alike forms, such as full-width letters, and drop invisible characters."""
    if not text.isascii():
        folded = unicodedata.normalize("NFKC", text)
        text = "".join(each for each in folded if unicodedata.category(each) not in ("Cf", "Cs"))
    return text.strip()


def own_words(message: str) -> str:
    """The message without its markup, quoted replies, greeting and signature."""
    text = _FAREWELL_IN_LINE.sub("\n", clean(_without_markup(message)))
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    if len(lines) > 1:
        lines = _without_greeting(_without_signature(_without_quotes(lines)))
    text = _WRAPPED.sub(" ", "\n".join(lines))
    return _WELL_WISHING.sub("", text).strip() or text


def _without_markup(text: str) -> str:
    kept, depth = [], 0
    for at, part in enumerate(_BLOCKQUOTE.split(_STYLE.sub("", _COMMENT.sub("", text)))):
        if at % 2:
            depth = max(0, depth - 1) if part else depth + 1
        else:
            kept.append("\n>\n" if depth else part)
    text = _TAG.sub("", _BREAK.sub("\n", "".join(kept)))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _head(lines: list[str]) -> str:
    return "\n".join(line[:_PARSED_WIDTH].rstrip() for line in lines[:_PARSED_LINES])


def _without_quotes(lines: list[str]) -> list[str]:
    replies = _PARSER.read(_head(lines)).replies
    marked = any(line.startswith(">") for line in lines)
    if len(replies) > 1:
        end = len(replies[0].content.splitlines())
        # Where quoted lines are marked, the sender may have written between or below them.
        if not any(line.startswith(">") for line in lines[end : end + 8]):
            lines = lines[:end]
    headers = {line for reply in replies for line in reply.headers.splitlines() if marked}
    return [line for line in lines if not line.startswith(">") and line not in headers]


def _without_signature(lines: list[str]) -> list[str]:
    if len(lines) < 2:
        return lines
    signature = _PARSER.read(_head(lines)).replies[0].signatures.splitlines()
    starts = (
        at
        for at, line in enumerate(lines)
        if at and (_FAREWELL.match(line) or line in signature[:1])
    )
    start = next(starts, None)
    if start is None:
        # With no farewell, a signature is a block of two or more such lines at the very end.
        start = 1 + max(at for at, line in enumerate(lines) if not at or not _is_signature(line))
        if len(lines) - start < 2 or lines[start - 1][-1] not in ".?!":
            return lines
    kept = lines[:start] + [line for line in lines[start:] if not _is_signature(line)]
    return kept if _without_greeting([*kept, ""]) != [""] else lines


def _is_signature(line: str) -> bool:
    """Whether the line could be a farewell, a name, a job title, an address or a disclaimer."""
    if _DISCLAIMER.match(line):
        return True
    if len(line) > _PARSED_WIDTH:
        return False
    rest = _ADDRESS.sub("", _FAREWELL.sub("", line, count=1) if _FAREWELL.match(line) else line)
    in_lower_case = sum(word.isalpha() and word.islower() for word in rest.split())
    if _DEVICE.fullmatch(line):
        return True
    return not _SAYS_SOMETHING.search(rest) and in_lower_case <= (3 if line[0].isdigit() else 2)


def _without_greeting(lines: list[str]) -> list[str]:
    greeting = _GREETING.fullmatch(lines[0]) if len(lines) > 1 else None
    if greeting and not re.search(r"\d", lines[0]) and not _SAYS_SOMETHING.search(greeting["name"]):
        return lines[1:]
    return lines
