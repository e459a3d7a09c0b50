"""Labels and intents, which people spell in several ways."""

import re
import unicodedata
from collections.abc import Iterable

# Not every mark is decoration: "c++" is not "c#", "-1" is not "1", and "1.5" is not "15".
_DECORATION = re.compile(r"(?<!\d)[.,]|[.,](?!\d)|(?<=\w)[-‐–—]|[-‐–—](?!\d)|[\s_'’\"!?:;/()]")


def name_key(name: str) -> str:
    """The same for names that differ only in case, punctuation or Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return _DECORATION.sub("", folded) or folded


def same_names(these: Iterable[str], those: Iterable[str]) -> bool:
    return sorted(map(name_key, these)) == sorted(map(name_key, those))
