import json

import numpy as np
import pytest
import torch

from benchmarks.baselines import search_one, stepped_loss
from sdrsic.captioners.captioner import Captioner
from sdrsic.captioners.interface import ARCHITECTURES
from sdrsic.formats.vocabulary import END, START, UNKNOWN, Ragged
from sdrsic.runtime.errors import SdrsicError
from sdrsic.sequence.fit import fit
from sdrsic.training.task import selecting_images
from tests.helpers import CPU, TRAIN, VOCABULARY, assert_same_loss_and_gradients, caption_task

VARIANTS = [{"architecture": name} for name in ARCHITECTURES] + [{"image_input": "every_step"}]


@pytest.mark.parametrize("image_input", ["first", "every_step"])
def test_folded_packed_loss_equals_a_stepped_cell_on_every_padded_caption(tmp_path, image_input):
    task = caption_task(tmp_path, image_input=image_input)
    images = np.array([image for image, texts in enumerate(TRAIN.values()) for _ in texts])
    ids = Ragged.of([[*VOCABULARY.encode(text.split()), END] for texts in TRAIN.values() for text in texts])
    assert len(task.pairs) == len(ids) - 2
    plain = stepped_loss(task.captioner.decoder, task.features[images], torch.tensor(ids.padded(np.arange(len(ids)))))
    assert_same_loss_and_gradients(task.loss(np.arange(len(task.pairs))), plain, task.model)


@pytest.mark.parametrize("variant", VARIANTS)
def test_search_steps_give_the_probabilities_that_training_does(tmp_path, variant):
    task = caption_task(tmp_path, **variant)
    batch = task.read(np.array([1]))
    with torch.no_grad():
        step, state = task.captioner.decoder.start(batch.images)
        for word, logits in zip([START, *batch.targets[:-1]], batch.logits, strict=True):
            log_probs, state = step(torch.tensor([word]), state)
            torch.testing.assert_close(log_probs[0], logits.log_softmax(0))


@pytest.mark.parametrize("variant", VARIANTS)
def test_learns_its_images_and_survives_saving(tmp_path, variant):
    task = caption_task(tmp_path, epochs=60, stop_patience=60, learning_rate=0.03, **variant)
    fit(task, task.captioner.settings, 0, "test")
    task.captioner.save(tmp_path / "model", {})
    captions = list(Captioner.load(tmp_path / "model", CPU).caption_all(task.features))
    assert all(caption in texts for caption, texts in zip(captions, TRAIN.values(), strict=True))


@pytest.mark.parametrize("beam", [1, 4])
def test_batched_search_equals_one_image_at_a_time(tmp_path, beam):
    task = caption_task(tmp_path, epochs=25, learning_rate=0.03, beam=beam)
    fit(task, task.captioner.settings, 0, "test")
    features = 2 * torch.randn(60, 6)
    plain = [VOCABULARY.decode(search_one(task.captioner.decoder, row[None], beam, 12)) for row in features]
    assert task.captioner.caption(features) == plain
    assert len(set(plain)) > 2


@pytest.mark.parametrize("ending", [-50.0, 50.0])
def test_special_tokens_and_empty_captions_are_never_written(tmp_path, ending):
    task = caption_task(tmp_path)
    task.captioner.decoder.output.bias.data[[START, UNKNOWN, END]] = torch.tensor([50.0, 50.0, ending])
    assert all(caption and "<" not in caption for caption in task.captioner.caption_all(task.features))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2.*Upgrade sdrsic"),
        ({"format": None}, "no valid format version"),
        ({"vocabulary": ["a"]}, "is damaged"),
        ({"settings": {"architecture": "os"}}, "architecture is 'os'"),
    ],
)
def test_unusable_model_folder_is_refused(tmp_path, change, message):
    caption_task(tmp_path).captioner.save(tmp_path / "model", {})
    path = tmp_path / "model" / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SdrsicError, match=message):
        Captioner.load(tmp_path / "model", CPU)
    with pytest.raises(SdrsicError, match=r"not a model folder.*Choose one of .*model"):
        Captioner.load(tmp_path, CPU)


def test_epochs_are_selected_on_images_with_varied_captions_if_there_are_enough(capsys):
    assert list(selecting_images(TRAIN, 2)) == ["a", "b", "d"]
    assert selecting_images(TRAIN, 4) == TRAIN
    assert "Only 0 of 4 validation images have 4" in capsys.readouterr().err
