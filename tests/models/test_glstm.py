import numpy as np
import scipy.linalg
import torch

from sdrsic.models.glstm import CCA_POWER, RIDGE, canonical_directions
from sdrsic.training.fit import Turn, fit
from tests.helpers import TRAIN, caption_task


def test_directions_solve_ccas_eigenproblem():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4))
    joint = np.cov(np.hstack([first, first @ rng.normal(size=(4, 5)) + rng.normal(size=(200, 5))]).T)
    xx, yy = (block + RIDGE * block.diagonal().mean() * np.eye(len(block)) for block in (joint[:4, :4], joint[4:, 4:]))
    squares, vectors = scipy.linalg.eigh(joint[:4, 4:] @ np.linalg.solve(yy, joint[4:, :4]), xx)
    expected = (vectors * squares ** (CCA_POWER / 2))[:, ::-1]
    np.testing.assert_allclose(abs(canonical_directions(torch.tensor(joint), 4)), abs(expected), atol=1e-5)


def test_the_guidance_stays_fixed_and_alone_tells_the_images_apart(tmp_path):
    task = caption_task(tmp_path, architecture="glstm", guide_width=3, epochs=60, stop_patience=60, learning_rate=0.03)
    decoder = task.captioner.decoder
    for parameter in decoder.image.parameters():
        parameter.requires_grad_(False).zero_()
    guides = decoder.embed(task.features[np.arange(4)])[:, -3:]
    fit(task, task.captioner.settings, Turn(0, "test"))
    assert torch.equal(decoder.embed(task.features[np.arange(4)])[:, -3:], guides)
    captions = task.captioner.caption_all(task.features)
    assert all(caption in texts for caption, texts in zip(captions, TRAIN.values(), strict=True))
