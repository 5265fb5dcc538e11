"""A user's own metric: the class that they extend in scorers/NAME.py, and the checks of what it returns."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sdrsic.metrics.names import SCORERS, ScoreInfo
from sdrsic.runtime.errors import SdrsicError, some
from sdrsic.runtime.own_code import own_class, own_errors, read_own

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class OwnMetric(ABC):
    """Extend this class in scorers/NAME.py, and write ``score``. Your docstring explains the metric in the report."""

    title: ClassVar[str] = ""  # of its column in tables; by default, the file's name
    lower_is_better: ClassVar[bool] = False

    @abstractmethod
    def score(self, captions: list[str], references: list[list[str]], images: list[str]) -> "ArrayLike":
        """Return one number for each image, given its caption, its references and its name. Their mean is reported.

        All text is in lower case and without punctuation, and its words are separated by single spaces.
        """


class MetricFile:
    """The metric in a workspace's scorers/NAME.py. Opening it runs that file."""

    def __init__(self, name: str, root: Path) -> None:
        self._file, code = SCORERS / f"{name}.py", read_own(root / SCORERS, name)
        self._class = own = own_class(code, self._file, "METRIC", OwnMetric)
        if not isinstance(own.title, str) or not isinstance(own.lower_is_better, bool):
            raise SdrsicError(f"{self._file}: `title` should be text, and `lower_is_better` should be True or False.")
        title, meaning = own.title or name, (own.__doc__ or "").strip().split("\n\n")[0]
        self.info = ScoreInfo(" ".join(title.split()), own.lower_is_better, " ".join(meaning.split()))
        self.parameters = {"file": self._file.as_posix(), "sha256": hashlib.sha256(code).hexdigest()[:12]}
        self._metric: OwnMetric | None = None  # made on first use, since it may load a model

    def per_image(
        self, captions: Sequence[str], references: Sequence[Sequence[str]], images: Sequence[str]
    ) -> np.ndarray:
        """Return each image's score. The metric gets copies, so that it cannot change what other metrics read."""
        with own_errors(self._file):
            if self._metric is None:
                self._metric = self._class()
            result = self._metric.score(list(captions), list(map(list, references)), list(images))
        wanted = f"{self._file}: `score` should return one number for each of the {len(captions):,} captions"
        try:
            values = np.asarray(result, float)
        except (TypeError, ValueError, RuntimeError):
            raise SdrsicError(f"{wanted}, but it returned {result!r:.80}.") from None
        if values.shape != (len(captions),):
            found = f"an array of shape {values.shape}" if values.ndim else f"{result!r:.80}"
            raise SdrsicError(f"{wanted}, but it returned {found}.")
        if bad := [image for image, value in zip(images, values, strict=True) if not np.isfinite(value)]:
            raise SdrsicError(f"{wanted}, but it returned NaN, None or infinity for {some(bad)}.")
        return values
