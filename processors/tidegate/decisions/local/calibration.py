"""Picking the lowest margin that keeps wrong automatic routes under a wanted rate.

Each candidate margin gets an exact (Clopper-Pearson) upper bound on its wrong rate. The allowed
risk is divided among the candidates, so the bound still holds for whichever one is then picked.
It holds for traffic like the labelled rows, and for any provider that measures margins.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import betaincinv

# Fixed in advance: candidates taken from the data would void the bound.
MARGINS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True, slots=True)
class Candidate:
    margin: float
    automatic: int
    wrong: int
    upper_bound: float


@dataclass(frozen=True, slots=True)
class Calibration:
    candidates: tuple[Candidate, ...]
    chosen: Candidate | None
    needed: int
    """The fewest automatic routes that could support the rate, if none of them were wrong."""
    too_few: bool
    """Nothing was chosen, and more labels might change that."""


def calibrate(
    answers: Sequence[tuple[float, bool]], wrong_rate: float, confidence: float
) -> Calibration:
    """`answers` has the margin of each route that could be automatic, and whether it was right."""
    risk = (1 - confidence) / len(MARGINS)
    candidates = []
    for margin in MARGINS:
        taken = [right for lead, right in answers if lead >= margin]
        right, wrong = taken.count(True), taken.count(False)
        bound = float(betaincinv(wrong + 1, right, 1 - risk)) if right else 1.0
        candidates.append(Candidate(margin, len(taken), wrong, bound))
    chosen = next((each for each in candidates if each.upper_bound <= wrong_rate), None)
    needed = math.ceil(math.log(risk) / math.log1p(-wrong_rate))
    promising = len(answers) < needed or any(
        each.wrong < wrong_rate * each.automatic for each in candidates
    )
    return Calibration(tuple(candidates), chosen, needed, chosen is None and promising)
