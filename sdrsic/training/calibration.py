"""Fitting a trained captioner's confidence on the validation images."""

from itertools import chain

import numpy as np
import torch
from torch import Tensor

from sdrsic.decoding.captioner import Captioner
from sdrsic.formats.dataset import Captions
from sdrsic.formats.features import Features
from sdrsic.metrics.confidence import is_right
from sdrsic.models.base import DecoderSettings
from sdrsic.models.calibration import Calibration
from sdrsic.models.layers import Standardizer

IMAGES = 250  # of validation: those with the most captions that no training image has, as unseen images' are
ROWS = 20_000  # the most training features that the directions are found from
DIRECTIONS, FURTHER = 128, 32  # of a model, and what a warm start adds to them
LEAST_DEVIATION = 0.12  # a handful of images would understate it
SAMPLES = 32
PULL = 2.0  # of the weights towards those of the start, or 0. It keeps a handful of images from deciding much


@torch.no_grad()
def calibrate(
    captioner: Captioner, views: list[Features], train: Captions, val: Captions, start: Calibration | None
) -> Calibration:
    """The signs tell of a caption and not of its search, so it is fitted to a beam's and a consensus's captions."""
    known = set(chain(*train.values()))
    names = sorted(val, key=lambda name: -len(set(val[name]) - known))[:IMAGES]
    features = Features(views[0].path, names, captioner.device, captioner.attends)[np.arange(len(names))]
    found = _spanning(views, start)
    distances = found.distance(features)
    usual = torch.stack([distances.median(), distances.std(correction=0).clamp(min=LEAST_DEVIATION)])
    found = found._replace(usual=torch.stack([usual[0].maximum(start.usual[0]), start.usual[1]]) if start else usual)
    if start and not captioner.settings.calibrate:
        return found

    searches = [captioner.settings.selecting()]
    if isinstance(captioner.settings, DecoderSettings):
        searches.append(searches[0].model_copy(update={"consensus": SAMPLES}))
    signs, right = [], []
    for search in searches:
        written = captioner.searching(search).write(features)
        signs.append(captioner.signs(found, features, written))
        right += [is_right(one.caption, val[name]) for one, name in zip(written, names, strict=True)]
    weights = _logistic(torch.cat(signs), features.new_tensor(right), found.weights, PULL * len(searches))
    return found._replace(weights=weights)


def _spanning(views: list[Features], start: Calibration | None) -> Calibration:
    """With the principal directions of the training features, after any that the start has."""
    images = np.arange(0, len(views[0]), -(-len(views[0]) * len(views) // ROWS))
    rows = torch.cat([view.pooled(images) for view in views])
    found = start
    if not found:
        statistics = Standardizer(rows.shape[1]).to(rows.device)
        statistics.fit_statistics([rows])
        found = Calibration(statistics.mean, statistics.scale, rows.T[:, :0], rows.new_ones(2), rows.new_zeros(6))
    count = min(FURTHER if start else DIRECTIONS, len(rows) // 2, rows.shape[1] // 4 - found.directions.shape[1])
    if count < 1:
        return found
    torch.manual_seed(0)
    directions = torch.svd_lowrank(found.outside(rows).cpu(), count)[2].to(rows)
    return found._replace(directions=torch.cat([found.directions, directions], 1))


def _logistic(signs: Tensor, right: Tensor, prior: Tensor, pull: float) -> Tensor:
    """Böhning's iteration, which unlike Newton's cannot overshoot."""
    weights, bound = prior, signs.T @ signs / 4 + pull * torch.eye(len(prior), device=prior.device)
    for _ in range(200):
        slope = signs.T @ (right - (signs @ weights).sigmoid()) - pull * (weights - prior)
        weights = weights + torch.linalg.solve(bound, slope)
    return weights
