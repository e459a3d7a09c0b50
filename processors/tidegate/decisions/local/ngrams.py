"""TF-IDF over word and character n-grams, which catches the exact wording that an encoder blurs.

Saved models hold these hashes, so how they are made is part of the stored format. That is why it
is written out here and not borrowed from a library whose defaults may change.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

_WORD = re.compile(r"\w+")
_DIGITS = re.compile(r"\d+")
_MAX_NGRAMS = 100_000

Counts = tuple[Counter[int], Counter[int]]


def count_ngrams(text: str) -> Counts:
    """Counts of hashed word n-grams (1 and 2), and of character n-grams (3 to 5) within words."""
    # Which number was written says nothing about what is wanted.
    words = _WORD.findall(_DIGITS.sub("0", text.lower()))
    phrases = [*words, *map(" ".join, pairwise(words))]
    letters = [
        padded[at : at + size]
        for padded in (f" {word} " for word in words)
        for size in (3, 4, 5)
        for at in range(len(padded) - size + 1)
    ]
    return (
        Counter(crc32(each.encode(), 1) for each in phrases),
        Counter(crc32(each.encode(), 2) for each in letters),
    )


@dataclass(frozen=True, eq=False)
class Vocabulary:
    hashes: NDArray[np.uint32]
    """Sorted."""
    idf: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Sequence[Counts]) -> "Vocabulary":
        seen = Counter(each for phrases, letters in rows for each in (*phrases, *letters))
        # Hash 0 stands in when no row has a word, so that a vocabulary is never empty.
        hashes, counts = np.array(sorted(seen.most_common(_MAX_NGRAMS)) or [(0, 1)]).T
        idf = np.log((1 + len(rows)) / (1 + counts)) + 1
        return cls(hashes.astype(np.uint32), idf.astype(np.float32))

    @cached_property
    def _rarest(self) -> np.float32:
        return np.float32(self.idf.max())

    def known_share(self, text: str) -> float:
        """The share of the text's words, numbers aside, that some example has."""
        words = [word for word in _WORD.findall(text.lower()) if not word.isdecimal()]
        hashes = np.array([crc32(word.encode(), 1) for word in words], np.uint32)
        at = np.searchsorted(self.hashes, hashes) % len(self.hashes)
        return float(np.mean(self.hashes[at] == hashes)) if words else 1.0

    def weigh(self, counts: Counts) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The columns and values of a sparse vector, of length 1 at most."""
        columns, values = [], []
        for family in counts:
            hashes = np.fromiter(family, np.uint32, len(family))
            at = np.searchsorted(self.hashes, hashes) % len(self.hashes)
            known = self.hashes[at] == hashes
            # Unknown n-grams count towards the length, so that one known word in a strange
            # sentence is weak evidence and not the whole vector.
            idf = np.where(known, self.idf[at], self._rarest)
            weights = (1 + np.log(np.fromiter(family.values(), np.float32, len(family)))) * idf
            columns.append(at[known])
            values.append(weights[known] / (np.linalg.norm(weights) * np.sqrt(2) or 1))
        return np.concatenate(columns), np.concatenate(values).astype(np.float32)
