"""Training: one linear solve, with no seed, epochs or validation split.

Ridge regression gives each example's leave-one-out scores in closed form. They set how sharp the
probabilities are and where unfamiliar text begins, so no example is spent on that.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse, special

from tidegate.decisions.local.encoder import Encoder
from tidegate.decisions.local.examples import Examples
from tidegate.decisions.local.model import (
    REVIEW,
    Floats,
    Manifest,
    Model,
    by_meaning,
    direction,
    fit,
    out_of_scope,
    radial,
)
from tidegate.decisions.local.ngrams import Vocabulary, count_ngrams
from tidegate.decisions.local.text import sentences

_NGRAM_WEIGHT = 0.3
_RIDGE = 0.1
_BLOCK = 512
_SHARPNESS = (4.0, 20.0)
# Each floor is a low quantile of the examples' own values, held within bounds.
_SCORE_FLOOR = (0.02, 0.17, 0.2)
_SIMILARITY_FLOOR = (0.005, 0.2, 0.35)
# A router doubts sooner, since its doubt only costs a review.
_ROUTING_SIMILARITY_FLOOR = (0.03, 0.4, 0.45)


def train(examples: Examples, encoder: Encoder) -> Model:
    texts = [each.text for each in examples.rows]
    column = {intent: at for at, intent in enumerate(examples.intents)}
    truth = np.array([column[each.label, each.intent] for each in examples.rows])
    vectors = encoder.embed(texts)
    centre = vectors[:, 1].mean(axis=0)
    meanings, phrasings = vectors[:, 0].copy(), direction(vectors[:, 1], centre)
    vocabulary, ngrams = _ngram_matrix(texts)
    kernel, nearest = _kernel(meanings, phrasings, ngrams)
    targets = np.eye(len(column), dtype=np.float32)[truth]
    weights, left_out = _solve(kernel, targets)
    foreign_weights = None
    if encoder.is_multilingual:
        for start in range(0, len(texts), _BLOCK):
            block = slice(start, start + _BLOCK)
            kernel[block] = by_meaning(meanings[block] @ meanings.T)
        foreign_weights, _ = _solve(kernel, targets)

    sharpness = _sharpness(left_out, truth)
    member = np.array([[of == label for label in examples.labels] for of, _ in examples.intents])
    guesses = (special.softmax(sharpness * left_out, axis=1) @ member).argmax(axis=1)
    in_scope = np.array([each.label != examples.fallback for each in examples.rows])
    outside = out_of_scope(examples.intents, examples.fallback)
    fits = np.array([fit(scores, outside) for scores in left_out[in_scope]])
    similarity = _ROUTING_SIMILARITY_FLOOR if examples.fallback == REVIEW else _SIMILARITY_FLOOR
    manifest = Manifest(
        version=examples.version(encoder.fingerprint, multilingual=encoder.is_multilingual),
        encoder=encoder.fingerprint,
        examples=len(texts),
        labels=examples.labels,
        intents=examples.intents,
        fallback=examples.fallback,
        by_sentence=sum(len(sentences(text)) <= 1 for text in texts) >= 0.8 * len(texts),
        sharpness=round(sharpness, 2),
        score_floor=_floor(fits, *_SCORE_FLOOR),
        similarity_floor=_floor(nearest[in_scope], *similarity),
        accuracy=round(float(member[truth, guesses].mean()), 4),
    )
    ngram_weights = _NGRAM_WEIGHT * (ngrams.T @ weights)
    return Model(
        manifest, vocabulary, meanings, phrasings, centre, weights, ngram_weights, foreign_weights
    )


def _ngram_matrix(texts: list[str]) -> tuple[Vocabulary, sparse.csr_array]:
    counts = [count_ngrams(text) for text in texts]
    vocabulary = Vocabulary.of(counts)
    columns, values = zip(*map(vocabulary.weigh, counts), strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    return vocabulary, sparse.csr_array(
        (np.concatenate(values), np.concatenate(columns), starts),
        shape=(len(texts), len(vocabulary.hashes)),
    )


def _kernel(meanings: Floats, phrasings: Floats, ngrams: sparse.csr_array) -> tuple[Floats, Floats]:
    """The kernel between all examples, and each one's cosine to its nearest other."""
    size = len(meanings)
    kernel, nearest = np.empty((size, size), np.float32), np.empty(size, np.float32)
    transposed = ngrams.T.tocsr()
    for start in range(0, size, _BLOCK):
        block = slice(start, start + _BLOCK)
        cosines = meanings[block] @ meanings.T
        nearest[block] = np.partition(cosines, -2, axis=1)[:, -2]
        kernel[block] = radial(cosines, phrasings[block] @ phrasings.T)
        kernel[block] += _NGRAM_WEIGHT * (ngrams[block] @ transposed).toarray()
    return kernel, nearest


def _solve(kernel: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The weights and the leave-one-out scores. The kernel's memory is reused throughout."""
    kernel[np.diag_indices_from(kernel)] += _RIDGE
    # It is symmetric, and its transpose is in the order that LAPACK can overwrite.
    factor = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve((factor, True), targets, check_finite=False)
    inverse, _ = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)
    leverage = np.einsum("ij,ij->j", inverse, inverse)
    return np.ascontiguousarray(weights), targets - weights / leverage[:, None]


def _sharpness(scores: Floats, truth: NDArray[np.intp]) -> float:
    """The inverse temperature under which left-out examples are likeliest."""
    # The only example of an intent cannot be predicted once it is left out.
    usable = np.bincount(truth)[truth] > 1
    if not usable.any():
        return _SHARPNESS[0]
    scores, truth = scores[usable], truth[usable]
    # As in Platt scaling: a few examples that all come out right do not justify certainty.
    slip = 1 / (len(truth) + 2)

    def loss(sharpness: float) -> float:
        logs = special.log_softmax(sharpness * scores, axis=1)
        return -float((1 - slip) * logs[np.arange(len(truth)), truth].mean() + slip * logs.mean())

    return float(optimize.minimize_scalar(loss, bounds=_SHARPNESS).x)


def _floor(values: Floats, quantile: float, lowest: float, highest: float) -> float:
    return round(float(np.clip(np.quantile(values, quantile), lowest, highest)), 3)
