import ast
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sdrsic.models
from benchmarks.baselines import search_one, stepped_loss
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import export
from sdrsic.formats.vocabulary import END, START, UNKNOWN, Ragged
from sdrsic.models import MODELS
from sdrsic.models.base import Decoder
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import selecting_images
from tests.helpers import CPU, TRAIN, VOCABULARY, assert_same_loss_and_gradients, caption_task, room_for

VARIANTS = [{"architecture": name} for name, kind in MODELS.items() if issubclass(kind, Decoder)]
VARIANTS += [{"image_input": "every_step"}]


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
    batch, decoder = task.read(np.arange(len(task.pairs))), task.captioner.decoder
    for pair in range(len(task.pairs)):
        own, state = torch.tensor(batch.pairs == pair), decoder.begin(batch.images[[pair]])
        for word, logits in zip([START, *batch.targets[own][:-1]], batch.logits[own], strict=True):
            with torch.no_grad():
                stepped, state = decoder.step(torch.tensor([word]), state)
            torch.testing.assert_close(stepped[0], logits)


@pytest.mark.parametrize("variant", VARIANTS)
def test_learns_its_images_and_survives_saving(tmp_path, variant):
    task = caption_task(tmp_path, epochs=60, stop_patience=60, learning_rate=0.03, **variant)
    fit(task, task.captioner.settings, Turn(0, "test"))
    task.captioner.save(tmp_path / "model")
    captions = list(Captioner.load(tmp_path / "model", CPU).caption_all(task.features))
    assert all(caption in texts for caption, texts in zip(captions, TRAIN.values(), strict=True))


@pytest.mark.parametrize("beam", [1, 4])
def test_batched_search_equals_one_image_at_a_time(tmp_path, beam):
    task = caption_task(tmp_path, epochs=40, stop_patience=40, learning_rate=0.03, beam=beam)
    fit(task, task.captioner.settings, Turn(0, "test"))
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
        ({"format": 99}, "has format 99.*Upgrade sdrsic"),
        ({"format": None}, "no valid format version"),
        ({"vocabulary": ["a"]}, "is damaged"),
        ({"settings": {"architecture": "os"}}, "architecture is 'os'"),
    ],
)
def test_unusable_model_folder_is_refused(tmp_path, change, message):
    caption_task(tmp_path).captioner.save(tmp_path / "model")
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


def test_the_epoch_is_selected_by_a_search_of_its_own(tmp_path):
    def validated(**settings):
        task = caption_task(tmp_path, epochs=30, stop_patience=30, learning_rate=0.03, **settings)
        return [row["val_cider"] for row in fit(task, task.captioner.settings, Turn(0, "test")).rows]

    assert validated() == validated(beam=1, max_length=1, consensus=4) != validated(selection={"max_length": 1})


def test_export_keeps_the_last_model_until_the_new_is_whole_and_then_the_one_before(tmp_path):
    folder, previous = tmp_path / "models/run", tmp_path / "previous/run"
    for seed in range(2):
        caption_task(tmp_path, seed).captioner.save(tmp_path / str(seed))
    first, second = ((tmp_path / f"{seed}/weights.safetensors").read_bytes() for seed in range(2))
    export(tmp_path / "0", {}, TRAIN, folder, previous)
    with room_for(len(second) // 2), pytest.raises((SdrsicError, OSError)):
        export(tmp_path / "1", {}, TRAIN, folder, previous)
    assert [(path / "weights.safetensors").read_bytes() for path in folder.parent.iterdir()] == [first]

    for beam in (2, 3):  # a new search alone does not push the earlier model out
        export(tmp_path / "1", {"beam": beam}, TRAIN, folder, previous)
        assert [(path / "weights.safetensors").read_bytes() for path in (folder, previous)] == [second, first]
        assert Captioner.load(folder, CPU).settings.beam == beam


@pytest.mark.parametrize(
    "name", sorted({kind.__module__.rpartition(".")[2] for kind in MODELS.values()} | {"summarizer"})
)
def test_a_models_file_imports_only_torch_and_the_two_shared_files(name):
    nodes = list(ast.walk(ast.parse(Path(sdrsic.models.__file__).with_stem(name).read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    others = {module for module in modules if module.partition(".")[0] not in {"torch", *sys.stdlib_module_names}}
    assert others <= {"sdrsic.models.base", "sdrsic.models.layers"}
