"""A small random audit estimates a layer's precision, and how many tiles it misses.

The rows fall into three strata: those in the layer, the likeliest of those outside it, and the rest. Each row has a
fixed random rank, and a stratum's sample is its rows from the first rank up to the first that has not been audited. So
the sample is random whatever the layer has learnt, and most of it stays useful when the layer changes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sdrsic.runtime.errors import plural

NEAR = 0.2  # the share of the rows outside the layer that form the second stratum
TURNS = (0, 1, 0, 1, 2)  # the strata from which an audit draws, in turn
DRAWS, LEVEL = 4000, 0.95
JEFFREYS, LOWER_BOUND = (0.5, 0.5), (1e-9, 1.0)  # the yes and the no that each prior adds to a sample


class Audit:
    """This draws the rows to audit from a layer's three strata, and estimates from their labels."""

    def __init__(
        self,
        probabilities: np.ndarray,
        threshold: float,
        ranks: np.ndarray,
        taught: Mapping[int, bool],
        audited: Mapping[int, bool],
    ) -> None:
        """The ``probabilities`` must have learnt only from the ``taught`` labels, and not from the ``audited`` ones."""
        self._taught, self._audited = taught, audited
        unknown = np.setdiff1d(np.arange(len(probabilities)), list(taught))
        best_first = unknown[np.argsort(-probabilities[unknown], kind="stable")]
        inside = int((probabilities[unknown] >= threshold).sum())
        strata = np.split(best_first, [inside, inside + int(np.ceil(NEAR * (len(unknown) - inside)))])
        self._strata = [stratum[np.argsort(ranks[stratum])] for stratum in strata]

    def next_rows(self, count: int) -> list[int]:
        """Return the rows to audit next, so that the three samples grow in proportion."""
        waiting = [
            [int(row) for row in stratum[: count + len(self._audited)] if row not in self._audited]
            for stratum in self._strata
        ]
        sizes, chosen = [len(self._sample(stratum)) for stratum in self._strata], list[int]()
        while len(chosen) < count and any(waiting):
            turn = min((n for n in range(3) if waiting[n]), key=lambda n: (sizes[n] + 1) / TURNS.count(n))
            chosen.append(waiting[turn].pop(0))
            sizes[turn] += 1
        return chosen

    def _sample(self, stratum: np.ndarray) -> list[bool]:
        answers = []
        for row in stratum:
            if row not in self._audited:
                break
            answers.append(self._audited[row])
        return answers

    def estimate(self) -> dict[str, Any] | None:
        """Return the precision and the number missed with their 95% intervals, or None if a stratum has no sample.

        Every labelled row counts as it was labelled. Among a stratum's other rows, the share that shows the thing has
        the Jeffreys posterior of its sample, and the last stratum's share is taken to be no higher than the second's.

        Jeffreys' prior adds half a yes to a sample, which among thousands of rows would stand for many misses that
        nobody has seen. So the fewest misses come from Clopper and Pearson's lower bound, which adds a no instead, and
        so does the last stratum's part of the estimate.
        """
        samples, rng = list(map(self._sample, self._strata)), np.random.default_rng(0)
        if any(len(stratum) and not sample for stratum, sample in zip(self._strata, samples, strict=True)):
            return None
        unlabelled = [len(np.setdiff1d(stratum, list(self._audited))) for stratum in self._strata]

        def draw(yes: float, no: float) -> list[np.ndarray]:
            """Draw how many unlabelled rows of each stratum show the thing, under a beta prior with these counts."""
            shares = [rng.beta(sum(sample) + yes, len(sample) - sum(sample) + no, DRAWS) for sample in samples]
            shares[2] = np.minimum(shares[2], shares[1])
            return [rng.binomial(rows, share) for rows, share in zip(unlabelled, shares, strict=True)]

        (right, near, far), (_, fewest_near, fewest_far) = draw(*JEFFREYS), draw(*LOWER_BOUND)
        sure = sum(self._taught.values()) + sum(self._audited.values())
        expected, size = sure + unlabelled[0] * np.mean(samples[0] or [False]), sure + unlabelled[0]
        return {
            "precision": _interval(expected / size, (sure + right) / size, (sure + right) / size, 3) if size else None,
            "missed": _interval(np.median(near + fewest_far), fewest_near + fewest_far, near + far, None),
            "audited": sum(map(len, samples)),
        }


def _interval(value: Any, lower: np.ndarray, upper: np.ndarray, decimals: int | None) -> dict[str, float]:
    """Return a value with its interval. The low end comes from the ``lower`` draws, and the high from the ``upper``."""
    low, high = np.quantile(lower, (1 - LEVEL) / 2), np.quantile(upper, (1 + LEVEL) / 2)
    ends = {"value": value, "low": min(low, value), "high": max(high, value)}
    return {name: round(float(number), decimals) for name, number in ends.items()}


def describe_trust(trust: Mapping[str, Any] | None) -> str:
    """Return the sentences that tell a user what ``Audit.estimate`` found."""
    if not trust:
        return "Nobody has audited this layer as it is now, so its precision and its misses are unknown."
    right = "About {value:.0%} of the layer is right (95% interval: {low:.0%} to {high:.0%}). "
    value, low, high = (trust["missed"][end] for end in ("value", "low", "high"))
    missed = f"about {plural(value, 'tile')}" if value else "probably no tile"
    return (
        f"{right.format(**trust['precision']) if trust['precision'] else ''}"
        f"The layer has missed {missed} (95% interval: {low:,} to {high:,}). "
        f"These figures come from {plural(trust['audited'], 'tile')} drawn at random."
    )
