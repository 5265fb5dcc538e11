"""The chance that a caption is right: a logistic regression on cheap signs, which falls to 0 for unfamiliar images.

An image is unfamiliar if much of its features lies outside the space that the training images span. So it is told by
R directions and not by any one image.
"""

from typing import NamedTuple

import torch
from torch import Tensor

STRANGE, EDGE = 3.5, 0.4  # in deviations: the strangeness at which a confidence is halved, and how soft that edge is


class Calibration(NamedTuple):
    mean: Tensor  # (F,) of the training features
    scale: Tensor  # (F,)
    directions: Tensor  # (F, R), orthonormal
    usual: Tensor  # (2,) the median and the deviation of the held-out images' log distance from that space
    weights: Tensor  # (6,) of the signs

    def outside(self, features: Tensor) -> Tensor:
        """(B, F): the part of the standardised features that the directions do not reach."""
        standard = (features[:, : len(self.mean)] - self.mean) / self.scale
        return standard - standard @ self.directions @ self.directions.T

    def distance(self, features: Tensor) -> Tensor:
        return self.outside(features).norm(dim=1).clamp(min=1e-6).log()  # (B,)

    def signs(self, features: Tensor, fit: Tensor, ease: Tensor, agreement: Tensor, claims: Tensor) -> Tensor:
        """(B, 6), of like scales: strangeness first, and a constant last.

        The others (B,) are a caption's match with the image, the mean probability of its words, the samples' agreement
        with it, and its content words. A match or an agreement of 0 means that there is none.
        """
        strangeness = (self.distance(features) - self.usual[0]) / self.usual[1]
        optional = 10 * (fit - 0.6) * (fit != 0), 6 * (agreement - 0.7) * (agreement != 0)
        always = 3 * ease.clamp(min=0.01).log(), (claims - 5) / 2
        return torch.stack([strangeness, *optional, *always, torch.ones_like(ease)], 1)

    def chance(self, signs: Tensor) -> Tensor:
        return (signs @ self.weights).sigmoid() * ((STRANGE - signs[:, 0]) / EDGE).sigmoid()  # (B,)
