"""Which of a desk's languages a message is written in."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache
from typing import Any

# Two or three words often look like several languages. Below this the text decides nothing.
_SURE = 0.85
_SAMPLE_CHARACTERS = 1000
# Written out, because the model takes 100 MB and every process checks the desk's settings.
_CODES = (
    "ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu "
    "ext fa fi fo fr fuv fy ga gcf gcr gd gl gom grc gu gug guw ha hbo he hi hr ht hu hy id ig is "
    "it ja jv ka kab kik kk km kn ko ku ky la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my "
    "ne nl nn no nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh se si sk sl sn so sq sr st sv sw "
    "ta te tg th tk tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx "
)
KNOWN_LANGUAGES = frozenset(_CODES.split())


def language_of(texts: Iterable[str], offered: Sequence[str]) -> str:
    """That of the first text which is clearly in one of `offered`, or else the first offered."""
    if len(offered) > 1:
        for text in texts:
            words = " ".join(re.findall(r"[^\W\d]+", text[:_SAMPLE_CHARACTERS]))
            language, probability = _among(tuple(offered)).classify(words)
            if words and probability >= _SURE:
                return str(language)
    return offered[0]


@cache
def _identifier() -> Any:
    # Only a router that chooses among languages pays for loading it.
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _among(languages: tuple[str, ...]) -> Any:
    identifier = copy(_identifier())
    identifier.set_languages(languages)
    return identifier
