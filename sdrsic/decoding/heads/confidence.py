"""The chance that a caption is right, from a logistic regression. It falls to 0 for unfamiliar images.

An image is unfamiliar if much of its features lies outside the space that the training images span. So R directions
tell it, and no single training image does. The two heads differ in what they take "right" to mean.
"""

from abc import abstractmethod
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.decoding.heads.base import Head, Lesson, Reading, logistic
from sdrsic.formats.features import Features
from sdrsic.formats.things import named_in, read_marks
from sdrsic.formats.vocabulary import END, Ragged
from sdrsic.metrics.confidence import content_words, is_right
from sdrsic.models.base import DecoderSettings
from sdrsic.models.layers import Standardizer
from sdrsic.runtime.devices import to_device

if TYPE_CHECKING:
    from sdrsic.decoding.captioner import Captioner

EDGE = 0.4  # in deviations: how gradually the confidence falls as images grow strange
ROWS = 20_000  # the most training features that the directions are found from
DIRECTIONS, FURTHER = 128, 32  # of a model, and what a warm start adds to them
LEAST_DEVIATION = 0.12  # a handful of images would understate it
PULL = 2.0  # of the weights towards those of the start, or the prior. It keeps a handful of images from deciding much
IMAGES, TAGGED_IMAGES = 250, 1000  # the most validation images that each head is fitted on
SAMPLES = 32  # of the consensus that the head without tags is fitted on


class Confidence(Standardizer, Head):
    columns = ("confidence",)
    prior: ClassVar[tuple[float, ...]]  # the weights before any fitting
    too_strange: ClassVar[float]  # in deviations: the strangeness at which a confidence is halved
    directions: Tensor
    usual: Tensor
    weights: Tensor

    def __init__(self, captioner: "Captioner") -> None:
        super().__init__(captioner.width)
        self.directions = nn.Buffer(torch.zeros(captioner.width, 0))  # (F, R), orthonormal
        self.usual = nn.Buffer(torch.ones(2))  # the median and the deviation of the held-out images' log distance
        self.weights = nn.Buffer(torch.tensor(self.prior, dtype=torch.float32))  # of the predictors

    @abstractmethod
    def caption_predictors(self, reading: Reading) -> list[Tensor]:
        """Return the predictors (B,) of whether a caption is right, each on a scale of about 1."""

    @abstractmethod
    def judged(self, lesson: Lesson, names: list[str], features: Tensor) -> list[tuple[Reading, list[bool]]]:
        """Caption these validation images, once or in several ways, and say which captions are right."""

    def read(self, reading: Reading) -> list[list[Any]]:
        familiar = ((self.too_strange - self.strangeness(reading.features)) / EDGE).sigmoid()
        chances = (self.predictors(reading) @ self.weights).sigmoid() * familiar
        return [[round(chance, 4) for chance in chances.tolist()]]

    def predictors(self, reading: Reading) -> Tensor:
        """Return (B, ·): the caption's predictors, and then a constant."""
        return F.pad(torch.stack(self.caption_predictors(reading), 1), (0, 1), value=1)

    def strangeness(self, features: Tensor) -> Tensor:
        """Return how far (B,) each image lies from the training images' space, in deviations of held-out images."""
        return (self._distance(features) - self.usual[0]) / self.usual[1]

    def _outside(self, features: Tensor) -> Tensor:
        """Return the part (B, F) of the standardised features that the directions do not reach."""
        standard = self.standardize(features)
        return standard - standard @ self.directions @ self.directions.T

    def _distance(self, features: Tensor) -> Tensor:
        return self._outside(features).norm(dim=1).clamp(min=1e-6).log()  # (B,)

    @classmethod
    @torch.no_grad()
    def fitted_on(cls, lesson: Lesson, names: list[str]) -> Self:
        """Return a head that is calibrated on these validation images."""
        captioner, start = lesson.captioner, lesson.start
        head, before = cls(captioner).to(captioner.device), start.calibration if start else None
        if before:
            head.restore(before.state_dict() | ({} if isinstance(before, cls) else {"weights": head.weights}))
        if start and isinstance(before, cls) and lesson.is_correcting:
            head._take_back_gain(lesson, start)
            return head
        features = lesson.features_of(names)[np.arange(len(names))]
        head._span(lesson.views, first=not before)
        distances = head._distance(features)
        usual = torch.stack([distances.median(), distances.std(correction=0).clamp(min=LEAST_DEVIATION)])
        head.usual = torch.stack([usual[0].maximum(before.usual[0]), before.usual[1]]) if before else usual
        readings, right = zip(*head.judged(lesson, names, features), strict=True)
        predictors, targets = torch.cat(list(map(head.predictors, readings))), features.new_tensor(list(chain(*right)))
        head.weights = logistic(predictors, targets, head.weights, PULL * len(readings))
        return head

    def _take_back_gain(self, lesson: Lesson, start: "Captioner") -> None:
        """Shift the confidence so that the median uncorrected row keeps the one that the start gave it.

        Training on its own captions makes a model surer of them, and no more right. Most rows are trained on, and
        they gain most, so they count here too. The new model must search as the start does for this comparison.
        """
        names = [name for name in (*lesson.train, *lesson.val) if name not in lesson.weighed] or list(lesson.val)
        names = names[:: -(-len(names) // IMAGES)]
        features, captioner = lesson.features_of(names)[np.arange(len(names))], lesson.captioner
        search = start.settings.model_dump(include=set(start.settings.SEARCH))
        new = captioner.searching(captioner.settings.model_copy(update=search))
        gain = (self.predictors(new.reading(features)) - self.predictors(start.reading(features))) @ self.weights
        self.weights[-1] -= gain.median()

    def _span(self, views: list[Features], first: bool) -> None:
        """Add the principal directions of the training features to any that the start had."""
        images = np.arange(0, len(views[0]), -(-len(views[0]) * len(views) // ROWS))
        rows = torch.cat([view.pooled(images) for view in views])
        if first:
            self.fit_statistics([rows])
        count = min(DIRECTIONS if first else FURTHER, len(rows) // 2, rows.shape[1] // 4 - self.directions.shape[1])
        if count >= 1:
            torch.manual_seed(0)
            further = torch.svd_lowrank(self._outside(rows).cpu(), count)[2].to(rows)
            self.directions = torch.cat([self.directions, further], 1)


class TagConfidence(Confidence):
    """A caption is right if every thing that it names is there. Only a `tags` column can tell: captions omit things."""

    name = "tag_confidence"
    prior, too_strange = (1, 0), 3.0

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        tags = lesson.captioner.tag_names
        if lesson.start and lesson.is_correcting:
            names = list(lesson.val) if isinstance(lesson.start.calibration, cls) else []
        else:
            names = [name for name in lesson.val if name in lesson.marks]
            if 2 * sum(bool(named_in(" ".join(lesson.val[name]), tags)) for name in names) <= len(lesson.val):
                return None  # the captions are about something else than the tags
        return cls.fitted_on(lesson, names[:: -(-len(names) // TAGGED_IMAGES)]) if names and tags else None

    def caption_predictors(self, reading: Reading) -> list[Tensor]:
        """Return the log-odds that all the named things are there. A caption that names none has even odds."""
        naming, chances = reading.captioner.naming, []
        for one, probabilities in zip(reading.written, reading.tags.tolist(), strict=True):
            named = named_in(one.caption, naming.names)
            chances.append(naming.chance_of(named, probabilities) if named else 0.5)
        return [reading.features.new_tensor(chances).logit(1e-3)]

    def judged(self, lesson: Lesson, names: list[str], features: Tensor) -> list[tuple[Reading, list[bool]]]:
        reading, right = lesson.captioner.reading(features), []
        for one, name in zip(reading.written, names, strict=True):
            present, unsure = read_marks(lesson.marks[name])
            right.append(set(named_in(one.caption, lesson.captioner.tag_names)) <= present | unsure)
        return [(reading, right)]


class WordConfidence(Confidence):
    """A caption is right if its references have most of its content words."""

    name = "confidence"
    prior, too_strange = (0, 0, 0, 0, 0, 0), 3.5

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        """Use the validation images with the most captions that no training image has, since new images are so too."""
        known, val = set(chain(*lesson.train.values())), lesson.val
        names = sorted(val, key=lambda name: -len(set(val[name]) - known))[:IMAGES]
        return None if lesson.captioner.calibration else cls.fitted_on(lesson, names)

    def caption_predictors(self, reading: Reading) -> list[Tensor]:
        """Return the strangeness, the match, the samples' agreement, the words' probability and the claims' count."""
        captioner, features = reading.captioner, reading.features
        captions, *numbers = zip(*reading.written, strict=True)
        (fluency, agreement), fit = map(features.new_tensor, numbers), features.new_zeros(len(features))
        if match := captioner.match:
            ids = Ragged.of([[*captioner.vocabulary.read(text), END] for text in captions])
            texts = match.texts(to_device(ids.padded(), captioner.device))
            fit = (texts * match.images(features)).sum(1)
        claims = features.new_tensor([len(content_words(caption)) for caption in captions])
        optional = 10 * (fit - 0.6) * (fit != 0), 6 * (agreement - 0.7) * (agreement != 0)  # 0 means that there is none
        return [self.strangeness(features), *optional, 3 * fluency.clamp(min=0.01).log(), (claims - 5) / 2]

    def judged(self, lesson: Lesson, names: list[str], features: Tensor) -> list[tuple[Reading, list[bool]]]:
        """Judge both a beam's and a consensus's captions, since one regression must serve either search."""
        searches = [lesson.captioner.settings.selecting()]
        if isinstance(searches[0], DecoderSettings):
            searches.append(searches[0].model_copy(update={"consensus": SAMPLES}))
        readings = [lesson.captioner.searching(search).reading(features) for search in searches]
        references = [lesson.val[name] for name in names]
        return [(own, list(map(is_right, (one.caption for one in own.written), references))) for own in readings]
