"""The head that gives each tag a calibrated probability. K counts the tags, G the cells and C the corrected images.

One part reads the pooled features. The other reads each cell of the grid and takes a soft maximum over the cells, so
that a thing much smaller than the image is found too.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdrsic.decoding.heads.base import Exercise, Head, Lesson, Reading, logistic
from sdrsic.decoding.speedups import accelerated
from sdrsic.formats.dataset import Captions
from sdrsic.formats.things import THINGS, named_in, read_marks, with_implied
from sdrsic.models.base import Schedule
from sdrsic.models.layers import Cells, Standardizer, copy_grown
from sdrsic.runtime.devices import to_device

if TYPE_CHECKING:
    from sdrsic.decoding.captioner import Captioner

WIDTH, DROPOUT = 512, 0.2
RATE, WARM_RATE = 0.001, 0.0005
FEWEST_IMAGES, MOST_TAGS = 2, 500  # a tag is learnt if this many training images have it, and it is among the commonest
LISTED = 0.05  # a row lists the tags that have at least this probability
PRIOR_STRENGTH = 10.0  # keeps a handful of validation images from moving the calibration far
CONFIRMED, OMITTED = 0.95, 0.25  # the probabilities of a thing that a correction names, and of one that it leaves out
BANDWIDTH = 0.15  # a correction's weight falls by a factor of e each time that the cosine drops by this much
CUTOFF = 0.03  # a smaller weight counts as 0
RIDGE = 0.03  # lets corrections of nearly equal images disagree


def labels_of(captions: Sequence[str], marks: Sequence[str] | None, names: Sequence[str]) -> tuple[set[str], set[str]]:
    """Return the tags that an image has and those that it may have: from its marks, or else from its captions."""
    return read_marks(marks or [tag for caption in captions for tag in named_in(caption, names)])


def tags_to_learn(train: Captions, marks: Mapping[str, Sequence[str]], known: Sequence[str] = ()) -> list[str]:
    """Return the ``known`` tags of the model that training starts from, and then others that enough images have."""
    counts = Counter[str]()
    for name, captions in train.items():
        if name in marks or not marks:
            counts.update(labels_of(captions, marks.get(name), tuple(THINGS))[0])
    ranked = sorted(counts, key=lambda tag: (-counts[tag], tag))[:MOST_TAGS]
    return list(dict.fromkeys([*known, *(tag for tag in ranked if counts[tag] >= FEWEST_IMAGES)]))


class Tagger(Standardizer, Head):
    """This head gives each tag's probability, and keeps the corrections that users have made."""

    name = "tags"
    columns = ("tags",)
    calibration: Tensor
    corrected: Tensor
    shifts: Tensor

    def __init__(self, captioner: "Captioner") -> None:
        super().__init__(captioner.width)
        self.names, width, count = captioner.tag_names, captioner.width, len(captioner.tag_names)
        self.scene = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, WIDTH), nn.LayerNorm(WIDTH))
        self.from_scene = nn.Sequential(nn.GELU(), nn.Dropout(DROPOUT), nn.Linear(WIDTH, count))
        self.cells = Cells(width, captioner.encoder["cell_width"], WIDTH, DROPOUT) if captioner.attends else None
        self.from_cells = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, count)) if self.cells else None
        self.calibration = nn.Buffer(torch.tensor([1.0, 0.0]))  # the slope and the shift of every tag's logit
        self.corrected = nn.Buffer(torch.zeros(0, width))  # (C, F) unit rows
        self.shifts = nn.Buffer(torch.zeros(count, 0))  # (K, C) what each corrected image adds to the logits near it
        implying = [
            (place, self.names.index(other))
            for place, tag in enumerate(self.names)
            for other in with_implied([tag])
            if other in self.names
        ]
        self.implying = nn.Buffer(
            torch.tensor(sorted(implying)).T, persistent=False
        )  # (2, ·) a tag, and one it implies

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits (B, K), before calibration."""
        logits = self.from_scene(self.scene(self.standardize(features)))
        return logits + self.by_cell(features).logsumexp(1) if self.cells else logits

    def by_cell(self, features: Tensor) -> Tensor:
        """Return the evidence (B, G, K) for each tag in each cell, which tells where in the image a thing is."""
        assert self.cells and self.from_cells
        return self.from_cells(self.cells(features))

    def logits(self, features: Tensor) -> Tensor:
        """Return the calibrated logits (B, K), with the corrections of similar images."""
        corrections = self._kernel(features, self.corrected) @ self.shifts.T
        return self(features) * self.calibration[0] + self.calibration[1] + corrections

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        """Return the tags' probabilities (B, K). A tag is at least as likely as any that implies it."""
        own, (specific, general) = self.logits(features).sigmoid(), self.implying
        return own.scatter_reduce(1, general.expand(len(own), -1), own[:, specific], "amax")

    def read(self, reading: Reading) -> list[list[Any]]:
        ranked = (sorted(zip(self.names, row, strict=True), key=lambda tag: -tag[1]) for row in reading.tags.tolist())
        return [[{name: round(chance, 3) for name, chance in row if chance >= LISTED} for row in ranked]]

    def _kernel(self, features: Tensor, corrected: Tensor) -> Tensor:
        """Return a Gaussian kernel (B, C), which is 1 between an image and itself, and 0 between unlike images."""
        cosines = F.normalize(self.standardize(features)) @ corrected.T
        return F.threshold(((cosines - 1) / BANDWIDTH).exp(), CUTOFF, 0)

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        captioner, first, before = lesson.captioner, lesson.views[0], lesson.start.tagger if lesson.start else None
        if not captioner.tag_names:
            return None
        tagger = accelerated(cls(captioner), captioner.device)
        if before:
            tagger.corrected = torch.zeros_like(before.corrected)
            tagger.shifts = before.shifts.new_zeros(len(tagger.names), len(before.corrected))
            copy_grown(before, tagger)
        else:
            tagger.fit_statistics(map(first.pooled, first.blocks()))
            if tagger.cells:
                tagger.cells.prepare(lambda: (first[block] for block in first.blocks()))
        if before and lesson.is_correcting:
            tagger.eval()._correct(lesson)
        else:
            tagger._learn(lesson, before)
        return tagger

    def _learn(self, lesson: Lesson, before: "Tagger | None") -> None:
        """Train on every image's tags, and then calibrate on the validation images."""
        settings, device, val = lesson.captioner.settings, lesson.captioner.device, lesson.features_of(lesson.val)
        targets, val_targets = (self._targets(lesson, split, before) for split in (lesson.train, lesson.val))
        if not before:  # start from each tag's share, or the first steps would be spent on learning it
            self.from_scene[-1].get_parameter("bias").data.copy_(targets.nanmean(0).nan_to_num(0.5).logit(1e-3))
        self.calibration.copy_(torch.tensor([1.0, 0.0]) if not before else before.calibration)

        def loss(rows: np.ndarray) -> Tensor:
            return _cross_entropy(self.logits(lesson.view()[rows]), targets[to_device(rows, device)])

        def val_logits() -> Tensor:
            return torch.cat([self.logits(val[block]) for block in val.blocks()])

        exercise = Exercise(
            self, len(targets), loss, lambda: {"val_log_likelihood": -_cross_entropy(val_logits(), val_targets).item()}
        )
        rate, steps = WARM_RATE if before else RATE, max(settings.min_steps // 2, 20 * settings.tags)
        lesson.optimise(
            exercise, Schedule(epochs=settings.tags, min_steps=steps, batch_size=64, learning_rate=rate, anneal=True)
        )
        with torch.no_grad():
            known = ~val_targets.isnan()
            predictors = F.pad(val_logits()[known][:, None], (0, 1), value=1)
            slope, shift = logistic(predictors, val_targets[known], predictors.new_tensor([1, 0]), PRIOR_STRENGTH)
            self.calibration, self.shifts = self.calibration * slope + F.pad(shift[None], (1, 0)), self.shifts * slope

    def _targets(self, lesson: Lesson, captions: Captions, before: "Tagger | None") -> Tensor:
        """Return each image's probability of each tag, with NaN where it is unknown.

        Captions omit things, and a new `tags` column may lack the tags of the model that training starts from. In those
        cases the target is that model's own probability, so that nothing is forgotten.
        """
        labels = [labels_of(texts, lesson.marks.get(name), self.names) for name, texts in captions.items()]
        present, unsure = (lesson.captioner.naming.marked(part) for part in zip(*labels, strict=True))
        targets = present.masked_fill(unsure.bool(), torch.nan)
        unmarked = present.new_tensor([name not in lesson.marks for name in captions]).bool()[:, None]
        if lesson.marks:
            targets[unmarked & (present == 0)] = torch.nan
        if before:
            features, old = lesson.features_of(captions), slice(len(before.names))
            kept = torch.cat([before.probabilities(features[block]) for block in features.blocks()])
            listed = lesson.captioner.naming.marked(
                [set().union(*(read_marks(own)[0] for own in lesson.marks.values()))]
            )
            silent = (present == 0) & (unmarked | (listed == 0))
            targets[:, old] = torch.where(silent[:, old], kept, targets[:, old])
        return targets

    @torch.no_grad()
    def _correct(self, lesson: Lesson) -> None:
        """Move the tags of each corrected image to what its caption says, and those of similar images part of the way.

        This is a Gaussian process over the changes. The network stays as it is, so unlike images keep their tags.
        """
        if not lesson.weighed:
            return
        features = lesson.features_of(lesson.weighed)[np.arange(len(lesson.weighed))]
        named = lesson.captioner.naming.marked(
            [labels_of(lesson.train[name], None, self.names)[0] for name in lesson.weighed]
        )
        now, (confirmed, omitted) = self.logits(features), features.new_tensor([CONFIRMED, OMITTED]).logit()
        wanted = torch.where(named.bool(), now.maximum(confirmed), torch.where(now > 0, omitted, now))
        corrected = F.normalize(self.standardize(features))
        kernel = self._kernel(features, corrected) + RIDGE * torch.eye(len(features), device=features.device)
        self.corrected = torch.cat([self.corrected, corrected])
        self.shifts = torch.cat([self.shifts, torch.linalg.solve(kernel, wanted - now).T], 1)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean over the images of the sum over their known tags."""
    weights = (~targets.isnan()).float()
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weights, reduction="sum") / len(logits)
