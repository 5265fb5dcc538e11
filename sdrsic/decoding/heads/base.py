"""What every head provides, what it learns from, and what it is applied to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sdrsic.formats.dataset import Captions
from sdrsic.formats.features import Features
from sdrsic.models.base import Schedule

if TYPE_CHECKING:
    from sdrsic.decoding.captioner import Captioner


class Written(NamedTuple):
    """A caption, with what its search knows of it."""

    caption: str
    fluency: float  # the geometric mean of its words' probabilities, or the cosine that found it
    agreement: float = 0  # of a consensus: the mean share of the samples that have each of its content words


class Reading(NamedTuple):
    """A batch of B images, with what has been found in them before the heads add their columns."""

    captioner: "Captioner"
    features: Tensor
    tags: Tensor  # (B, K) probabilities; K is 0 for a model without tags
    written: list[Written]


@dataclass
class Exercise:
    """A network with its loss over numbered examples, in the form that the fit loop takes."""

    model: nn.Module
    examples: int
    loss: Callable[[np.ndarray], Tensor]
    validate: Callable[[], dict[str, float]]

    def batches(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        return np.array_split(rng.permutation(self.examples), -(-self.examples // size))

    def words(self, rows: np.ndarray) -> float:
        return len(rows)


@dataclass
class Lesson:
    """All that a head may learn from. The test split is not in it."""

    captioner: "Captioner"  # with its trained decoder, and the heads that come earlier
    start: "Captioner | None"  # the model that training started from
    views: list[Features]  # of the training images: as they are, then turned
    train: Captions
    val: Captions
    marks: dict[str, list[str]]  # the cells of the `tags` column, for those images of either split that have one
    weighed: dict[str, float]  # the training images whose captions overrule the rest
    optimise: Callable[[Exercise, Schedule], object]  # runs the fit loop

    def view(self) -> Features:
        """Return the training images for one batch, all turned alike."""
        return self.views[int(torch.randint(len(self.views), ()))] if len(self.views) > 1 else self.views[0]

    def features_of(self, names: Iterable[str]) -> Features:
        return Features(self.views[0].path, list(names), self.captioner.device, self.captioner.attends)

    @property
    def is_correcting(self) -> bool:
        """Whether the captions are the start's own, apart from the weighed ones, so that they can calibrate nothing."""
        return self.start is not None and not self.captioner.settings.calibrate


class Head(nn.Module, ABC):
    """A head is fitted after the decoder, is kept as NAME.safetensors, and adds its columns to each row."""

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def untrained(cls, captioner: "Captioner") -> Self:
        """Return a head of the size that suits a captioner. By default, the constructor takes the captioner."""
        return cls(captioner)

    @classmethod
    @abstractmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        """Return a trained head, or None if this model is to have none of its kind."""

    def read(self, reading: Reading) -> list[list[Any]]:
        """Return a list for each of its ``columns``, with a cell for each image."""
        return []

    def restore(self, tensors: dict[str, Tensor]) -> Self:
        """Take the weights of a saved head. Its own buffers may have any size, since fitting may grow them."""
        for name, empty in list(self.named_buffers(recurse=False)):
            if name in tensors:
                setattr(self, name, empty.new_empty(tensors[name].shape))
        self.load_state_dict(tensors)
        return self.eval()


def logistic(predictors: Tensor, right: Tensor, prior: Tensor, pull: float) -> Tensor:
    """Fit a logistic regression whose weights are pulled towards a prior.

    This is Böhning's iteration, which unlike Newton's cannot overshoot.
    """
    weights, bound = prior, predictors.T @ predictors / 4 + pull * torch.eye(len(prior), device=prior.device)
    for _ in range(200):
        slope = predictors.T @ (right - (predictors @ weights).sigmoid()) - pull * (weights - prior)
        weights = weights + torch.linalg.solve(bound, slope)
    return weights
