"""A trained model: kernel ridge regression from a text to its fine intent.

The kernel adds radial ones on meaning and phrasing to a linear one on n-grams. A score is near
1 among an intent's examples and sinks towards 0 away from all of them, so the model can tell when
nothing fits, which a softmax alone cannot. Intents' probabilities are summed into labels.

Texts are scored one at a time: a matrix product's last bits can depend on the matrix's shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from tidegate.decisions.local.ngrams import Vocabulary, count_ngrams

Floats = NDArray[np.float32]
Probabilities = NDArray[np.float64]

REVIEW = "review"
ASIDE = "aside"
"""A review intent for remarks that ask for nothing, such as "I ordered it on Monday"."""
# Familiarity goes from 27% to 73% over twice this distance around a floor.
_SOFTNESS = 0.015
_OUT_OF_SCOPE_WEIGHT = 1.5
# Text with a smaller share of words that the examples have is taken to be in another language.
_FOREIGN = 0.5


class Manifest(BaseModel):
    """All of a model but its arrays. It is stored as `model.json`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    version: str
    """Names the examples, the encoder and the recipe, so it is the same on every machine."""
    encoder: str
    examples: int
    labels: tuple[str, ...] = Field(min_length=2)
    intents: tuple[tuple[str, str | None], ...]
    """The label and the intent of each column of scores."""
    fallback: str | None
    """The label that takes doubt. Without one, doubt is spread evenly."""
    by_sentence: bool
    """Whether the examples are single sentences, so that a sentence can be judged alone."""
    sharpness: Annotated[FiniteFloat, Field(gt=0)]
    score_floor: FiniteFloat
    similarity_floor: FiniteFloat
    accuracy: FiniteFloat
    """On labels, with each example left out of training in turn."""


@dataclass(frozen=True, slots=True)
class Opinion:
    """What the model makes of one piece of text."""

    probabilities: Probabilities
    """By label, supposing that the text is like the examples."""
    support: Floats
    """By label, the score of its best intent. Two high ones suggest two requests."""
    familiarity: float
    intent: str | None
    similarity: float
    """The cosine to the nearest example."""
    is_foreign: bool
    """Whether it was judged by meaning alone, as text in another language."""
    aside: float
    """How likely it is to ask for nothing. The other fields suppose that it asks for something."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    manifest: Manifest
    vocabulary: Vocabulary
    meanings: Floats
    """Examples by dimensions."""
    phrasings: Floats
    """Examples by dimensions, as directions from `centre`."""
    centre: Floats
    vector_weights: Floats
    """Examples by intents."""
    ngram_weights: Floats
    """N-grams by intents."""
    foreign_weights: Floats | None = None
    """Examples by intents, for text in another language. Only a multilingual encoder has them."""

    @property
    def routes(self) -> bool:
        """Whether there is a person to send doubt to."""
        return self.manifest.fallback == REVIEW

    @cached_property
    def knows_asides(self) -> bool:
        return self.routes and (REVIEW, ASIDE) in self.manifest.intents

    def opinion(self, text: str, vectors: Floats) -> Opinion:
        manifest = self.manifest
        cosines = self.meanings @ vectors[0]
        foreign = self.foreign_weights
        is_foreign = foreign is not None and self.vocabulary.known_share(text) < _FOREIGN
        if foreign is not None and is_foreign:
            scores = by_meaning(cosines) @ foreign
        else:
            kernel = radial(cosines, self.phrasings @ direction(vectors[1], self.centre))
            columns, values = self.vocabulary.weigh(count_ngrams(text))
            scores = kernel @ self.vector_weights + values @ self.ngram_weights[columns]
        odds = np.exp(manifest.sharpness * (scores - scores.max()).astype(np.float64))
        aside = 0.0
        if self.knows_asides:
            column = manifest.intents.index((REVIEW, ASIDE))
            aside = float(odds[column] / odds.sum())
            odds[column] = scores[column] = 0
        probabilities = np.bincount(self._label_of, odds) / odds.sum()
        support = np.zeros(len(manifest.labels), np.float32)
        np.maximum.at(support, self._label_of, scores)
        best = np.where(self._label_of == probabilities.argmax(), scores, -np.inf).argmax()
        similarity = float(cosines.max())
        score = fit(scores, self._out_of_scope)
        room = min(score - manifest.score_floor, similarity - manifest.similarity_floor)
        familiarity = step(float(room))
        intent = manifest.intents[best][1]
        return Opinion(probabilities, support, familiarity, intent, similarity, is_foreign, aside)

    @cached_property
    def _label_of(self) -> NDArray[np.intp]:
        return np.array([self.manifest.labels.index(label) for label, _ in self.manifest.intents])

    @cached_property
    def _out_of_scope(self) -> NDArray[np.bool_]:
        return out_of_scope(self.manifest.intents, self.manifest.fallback)


def radial(meaning: Floats, phrasing: Floats) -> Floats:
    """The kernel, from cosines. Saved weights rely on these numbers: they are part of format 1."""
    return np.asarray(np.exp(3 * (meaning - 1)) + 0.6 * np.exp(2 * (phrasing - 1)), np.float32)


def by_meaning(meaning: Floats) -> Floats:
    """The kernel for another language, whose phrasing and n-grams would only mislead."""
    return np.asarray(np.exp(3 * (meaning - 1)), np.float32)


def direction(phrasings: Floats, centre: Floats) -> Floats:
    """An early layer's vectors all point much the same way, until their centre is taken off."""
    offsets = phrasings - centre
    return np.asarray(offsets / (np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-6))


def out_of_scope(
    intents: Sequence[tuple[str, str | None]], fallback: str | None
) -> NDArray[np.bool_]:
    """Which intents are "none of these". A router's review intents are requests like any other."""
    return np.array([label == fallback != REVIEW for label, _ in intents])


def fit(scores: Floats, outside: NDArray[np.bool_]) -> float:
    """How well the best intent fits.

    Out-of-scope examples are a thin sample of everything else, so their score is seldom the best
    even when they are right. Any likeness to them counts against the others.
    """
    against = _OUT_OF_SCOPE_WEIGHT * scores[outside].max() if outside.any() else 0
    return float(scores[~outside].max() - against)


def step(room: float) -> float:
    """0 well below a floor and 1 well above it, with a slope between that a margin can act on."""
    return float(1 + np.tanh(room / (2 * _SOFTNESS))) / 2
