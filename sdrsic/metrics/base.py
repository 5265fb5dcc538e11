"""The interface of every caption metric.

As in sacreBLEU, a metric works in two steps: it gives each image a row of statistics, and it makes scores from a sum of
such rows. So any sample of the images can be scored without reading a caption again, which the bootstrap relies on.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import ClassVar, Self

import numpy as np

from sdrsic.runtime.release import VERSION

DECIMALS = 6  # of a stored score. They only hide floating-point noise: a score is rounded once, where it is shown
TOKENIZER = "ptb-lowercase"  # what sdrsic.data.tokenizer has done to all text before a metric sees it

References = Sequence[Sequence[str]]  # each image's captions
Statistics = dict[str, np.ndarray]  # an (images, columns) array for each metric, by its name


class Score(float):
    """A number that carries a ``signature`` of how it was made. Scores are comparable if their signatures are equal."""

    signature: str
    images: int  # how many were scored

    def __new__(cls, value: float, signature: str, images: int) -> Self:
        score = super().__new__(cls, value)
        score.signature, score.images = signature, images
        return score

    def __reduce__(self) -> tuple[type[Self], tuple[float, str, int]]:
        return type(self), (float(self), self.signature, self.images)


class Metric(ABC):
    """A way to score one tokenized caption per image against that image's tokenized references."""

    name: ClassVar[str]  # of its statistics
    gives: ClassVar[tuple[str, ...]]  # its scores, as TITLES names them
    package: ClassVar[str]  # whose code compares the texts
    parameters: ClassVar[Mapping[str, object]]

    @abstractmethod
    def statistics(self, captions: Sequence[str], references: References) -> np.ndarray:
        """Return what each image adds to the scores: (images, columns)."""

    @classmethod
    @abstractmethod
    def from_sums(cls, sums: np.ndarray) -> np.ndarray:
        """Turn statistics summed over images (..., columns) into scores (..., scores), for many samples at once."""

    @classmethod
    def scores(cls, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Return the scores of ``from_sums`` ×100, by name."""
        return dict(zip(cls.gives, np.moveaxis(100 * cls.from_sums(sums), -1, 0), strict=True))

    @classmethod
    def signature(cls, score: str, references: References) -> str:
        """Say how a score was made, as in ``metric:bleu4|impl:pycocoevalcap-1.2|tok:ptb-lowercase|nrefs:5``."""
        counts = {len(texts) for texts in references}
        fields = {
            "metric": score,
            "impl": f"{cls.package}-{VERSION if cls.package == 'sdrsic' else version(cls.package)}",
            "tok": TOKENIZER,
            "nrefs": min(counts) if len(counts) == 1 else f"{min(counts)}-{max(counts)}",
            **cls.parameters,
        }
        return "|".join(f"{key}:{value}" for key, value in fields.items())

    def close(self) -> None:  # noqa: B027
        """End any process that the metric started."""


class MeanMetric(Metric):
    """A metric whose score is the mean of the images' own. An image's statistics are its score, and 1 to count it."""

    @abstractmethod
    def per_image(self, captions: Sequence[str], references: References) -> np.ndarray:
        """Return each image's score: (images,)."""

    def statistics(self, captions: Sequence[str], references: References) -> np.ndarray:
        return np.column_stack([self.per_image(captions, references), np.ones(len(captions))])

    @classmethod
    def from_sums(cls, sums: np.ndarray) -> np.ndarray:
        return sums[..., :1] / sums[..., 1:]
