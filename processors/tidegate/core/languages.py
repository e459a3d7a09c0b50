"""Which of a desk's languages a message is written in."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache
from typing import Any

# Two or three words often look like several languages. Below this the text decides nothing.
_SURE = 0.85
_SAMPLE_CHARACTERS = 1000


def known_languages() -> set[str]:
    return set(_identifier().nb_classes)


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
    # Only a desk with replies by language pays for loading it.
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _among(languages: tuple[str, ...]) -> Any:
    identifier = copy(_identifier())
    identifier.set_languages(languages)
    return identifier
