import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.speedups import by_threads
from sdrsic.encoders.weights import EncoderSettings, require_origin
from sdrsic.formats.dataset import write_image_list
from sdrsic.formats.features import Features, write_features
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.runtime.errors import SdrsicError
from tests.helpers import CPU, VIT, save_backbone, save_siglip

PIXELS = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
IMAGES = (torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")


def encoder_of(folder, architecture="transformers", **settings):
    return Encoder(EncoderSettings(architecture=architecture, weights=str(folder), image_size=32, **settings), CPU)


def assert_rows(encoder, pooled, cells):
    rows = torch.tensor(encoder.encode(PIXELS))
    torch.testing.assert_close(rows[:, : encoder.width], pooled, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(rows[:, encoder.width :], cells.flatten(1), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_vision_transformer_gives_its_class_token_the_mean_of_its_patches_and_a_grid_without_registers(tmp_path):
    model = transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**VIT, num_register_tokens=9))
    tokens = model.eval()(IMAGES).last_hidden_state
    encoder = encoder_of(save_backbone(tmp_path, model), grid=4)
    assert_rows(encoder, torch.cat([tokens[:, 0], tokens[:, 10:].mean(1)], 1), tokens[:, 10:])


@torch.no_grad()
def test_a_classifier_is_not_given_a_random_pooler_and_may_have_been_trained_at_another_size(tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT | {"image_size": 48})).eval()
    tokens = model.vit(IMAGES, interpolate_pos_encoding=True).last_hidden_state
    encoder = encoder_of(save_backbone(tmp_path, model), grid=4)
    assert_rows(encoder, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), tokens[:, 1:])


@torch.no_grad()
def test_an_image_and_text_model_gives_its_vision_tower(tmp_path):
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=VIT)).eval()
    seen = model.vision_model(IMAGES)
    pooled = torch.cat([seen.pooler_output, seen.last_hidden_state.mean(1)], 1)
    assert_rows(encoder_of(save_backbone(tmp_path, model), grid=1), pooled, seen.last_hidden_state.mean(1))


@torch.no_grad()
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_timm_networks(tmp_path, name):
    model = timm.create_model(name).eval()
    model.pretrained_cfg |= {"mean": (0.5,) * 3, "std": (0.25,) * 3}
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    if name == "test_vit":
        model.set_input_size(img_size=(32, 32))
    found = model.forward_features(IMAGES)
    mean = found[:, 1:].mean(1) if name == "test_vit" else found.mean((2, 3))
    pooled = torch.cat([found[:, 0], mean], 1) if name == "test_vit" else mean
    assert_rows(encoder_of(tmp_path, "timm", grid=1), pooled, mean)


@pytest.mark.parametrize("architecture", ["resnet18", "densenet121"])
def test_a_torchvision_grid_averages_to_the_pooled_features(tmp_path, architecture):
    save_file(torchvision.models.get_model(architecture).state_dict(), tmp_path / "weights.safetensors")
    pooled = torch.tensor(encoder_of(tmp_path / "weights.safetensors", architecture).encode(PIXELS))
    assert_rows(encoder_of(tmp_path / "weights.safetensors", architecture, grid=1), pooled, pooled)


@pytest.mark.parametrize("memory", ["0", "100"])
def test_joined_turned_features_come_back_from_their_file(tmp_path, weights, monkeypatch, memory):
    monkeypatch.setenv("SDRSIC_MEMORY_MB", memory)
    folder = save_backbone(tmp_path / "vit")
    encoder = encoder_of(folder, grid=2, views=8, join=[{"architecture": "resnet18", "weights": str(weights)}])
    path = tmp_path / "features.h5"
    write_features(path, encoder.about, (3, encoder.width), "abc", [encoder.encode(PIXELS)])
    with h5py.File(path) as file:
        assert (file["grid"].shape, file["grid"].dtype) == ((3, 4, 16 + 512), np.float16)

    stored = [Features(path, ["c", "a"], CPU, grid=True, view=view)[np.arange(2)] for view in range(8)]
    again = Encoder.from_about(json.loads(json.dumps(Features(path, [], CPU).about)), path, CPU, ImagerySettings())
    turns = [lambda image: image, *(lambda image, way=way: image.transpose(way) for way in Image.Transpose)]
    for turn in turns:  # each is cached, once
        rows = again.encode(np.stack([turn(Image.fromarray(image)) for image in PIXELS]))[[2, 0]]
        assert sum(np.allclose(rows, view, atol=2e-3, rtol=2e-3) for view in stored) == 1
    alone = [encoder_of(folder).encode(PIXELS), encoder_of(weights, "resnet18").encode(PIXELS)]
    np.testing.assert_allclose(Features(path, "abc", CPU)[np.arange(3)], np.hstack(alone), atol=1e-4)

    with pytest.raises(SdrsicError, match="number of joined networks is 1, not 0"):
        settings = EncoderSettings(architecture="transformers", weights=str(folder), image_size=32, grid=2, views=8)
        require_origin(Features(path, [], CPU), tmp_path, settings.expects())


def test_the_default_precision_stays_close_to_float32(tmp_path, monkeypatch):
    exact = torch.tensor(encoder_of(save_backbone(tmp_path)).encode(PIXELS))
    monkeypatch.setattr("sdrsic.encoders.networks.has_bfloat16", lambda _: "SDRSIC_FLOAT32" not in os.environ)
    monkeypatch.delenv("SDRSIC_FLOAT32")
    encoder = encoder_of(tmp_path)
    assert encoder.about["precision"] == "bfloat16"
    assert torch.cosine_similarity(torch.tensor(encoder.encode(PIXELS)), exact).min() > 0.999


def busy_siglip(folder):
    """With biases and norms that are not at their defaults, and a few channels far larger than the rest."""
    _, model = save_siglip(folder, num_hidden_layers=2)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
        if "layer_norm2.weight" in name:
            weight.data[:2] *= 8
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def test_siglip_is_computed_as_transformers_does_and_without_it(tmp_path, monkeypatch):
    seen = busy_siglip(tmp_path)(IMAGES)
    monkeypatch.setitem(sys.modules, "transformers", None)
    pooled = torch.cat([seen.pooler_output, seen.last_hidden_state.mean(1)], 1)
    assert_rows(encoder_of(tmp_path, grid=4), pooled, seen.last_hidden_state)
    file = tmp_path / "model.safetensors"
    save_file({name: value for name, value in load_file(file).items() if "1.mlp.fc2" not in name}, file)
    with pytest.raises(SdrsicError, match=r"has no weights for encoder\.layers\.1\.mlp\.fc2"):
        encoder_of(tmp_path).encode(PIXELS)


@torch.no_grad()
def test_siglips_head_pools_each_cells_window_and_stored_features_keep_their_cells(tmp_path):
    model = busy_siglip(tmp_path)
    seen = model(IMAGES)
    square = seen.last_hidden_state.unflatten(1, (4, 4))
    windows = [square[:, row : row + 2, column : column + 2].flatten(1, 2) for row in range(3) for column in range(3)]
    pooled = torch.cat([seen.pooler_output, seen.last_hidden_state.mean(1)], 1)
    for cells, pool in (("head", model.head), ("mean", lambda window: window.mean(1))):
        about = json.loads(json.dumps(encoder_of(tmp_path, grid=3, cells=cells).about))
        encoder = Encoder.from_about(about, tmp_path, CPU, ImagerySettings())
        assert_rows(encoder, pooled, torch.stack([pool(window) for window in windows], 1))
        assert encoder.about == about and ("cells" in about) == (cells == "head")
    with pytest.raises(SdrsicError, match="needs SigLIP's attention head"):
        encoder_of(save_backbone(tmp_path / "dino"), grid=2, cells="head")


def test_features_with_other_cells_are_neither_reused_nor_accepted(tmp_path, capsys):
    folder, _ = save_siglip(tmp_path / "weights")
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    write_image_list(images := tmp_path / "images.csv", tmp_path, {"a.png": "a.png"})
    for cells in ("mean", "head"):
        earlier = [(file, images) for file in tmp_path.glob("*.h5")]
        encoder = encoder_of(folder, grid=2, cells=cells)
        extract(encoder, images, tmp_path, tmp_path / f"{cells}.h5", tmp_path / cells, earlier)
    assert "reusing" not in capsys.readouterr().err
    settings = EncoderSettings(architecture="transformers", weights=str(folder), grid=2)
    with pytest.raises(SdrsicError, match="its cells is head, not mean"):
        require_origin(Features(tmp_path / "head.h5", [], CPU), images, settings.expects())


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("No room"), RuntimeError("CUDA error: launch failure")])
@pytest.mark.parametrize("step", ["load_file", "_from_transformers"])
def test_a_gpus_error_is_not_blamed_on_the_weights(tmp_path, monkeypatch, error, step):
    monkeypatch.setattr(f"sdrsic.encoders.networks.{step}", Mock(side_effect=error))
    with pytest.raises(type(error)):
        encoder_of(save_siglip(tmp_path)[0] if step == "load_file" else save_backbone(tmp_path))


@torch.no_grad()
def test_siglip_at_another_size_than_its_own(tmp_path):
    seen = save_siglip(tmp_path, image_size=48)[1](IMAGES, interpolate_pos_encoding=True)
    pooled = torch.cat([seen.pooler_output, seen.last_hidden_state.mean(1)], 1)
    assert_rows(encoder_of(tmp_path, grid=4), pooled, seen.last_hidden_state)


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999999), ("bfloat16", 0.999)])
def test_siglip_shared_among_threads_keeps_each_images_features(tmp_path, monkeypatch, precision, least):
    busy_siglip(tmp_path)
    pixels, plain = np.random.default_rng(0).integers(0, 256, (11, *PIXELS.shape[1:]), np.uint8), encoder_of(tmp_path)
    exact = torch.tensor(np.concatenate([plain.encode(one[None]) for one in pixels]))
    monkeypatch.setattr("sdrsic.encoders.networks.has_bfloat16", lambda _: precision == "bfloat16")
    encoder = encoder_of(tmp_path)
    torch.set_num_threads(2)
    try:
        rows, alone = (torch.tensor(encoder.encode(batch)) for batch in (pixels, pixels[:1]))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert encoder.about["precision"] == precision
    assert torch.cosine_similarity(torch.cat([rows, alone]), torch.cat([exact, exact[:1]])).min() > least
    assert torch.cdist(rows, exact).argmin(1).tolist() == list(range(11))


def test_threads_that_encode_use_one_core_each_and_leave_other_threads_theirs():
    both_started = threading.Barrier(2, timeout=60)

    def network(_):
        both_started.wait()
        with ThreadPoolExecutor(1) as other:
            return torch.tensor([torch.get_num_threads()]), torch.tensor([other.submit(torch.get_num_threads).result()])

    torch.set_num_threads(2)
    try:
        own, others = by_threads(network)(torch.zeros(2))
    finally:
        torch.set_num_threads(1)
    assert (own.tolist(), others.tolist()) == ([1, 1], [2, 2])


def test_a_cell_that_overflows_is_not_passed_off_as_a_large_one(tmp_path, weights):
    encoder = encoder_of(weights, "resnet18", grid=1)
    encoder.networks[0]._backbone = lambda _: (torch.ones(2, 1), torch.tensor([1e9, torch.inf]).view(2, 1, 1, 1))
    assert np.array_equal(encoder.encode(PIXELS[:2])[:, 1], [65504, np.nan], equal_nan=True)


def test_folders_that_are_no_whole_backbone_are_refused(tmp_path):
    file = save_backbone(tmp_path / "part") / "model.safetensors"
    save_file({name: value for name, value in load_file(file).items() if "mlp" not in name}, file)
    with pytest.raises(SdrsicError, match=r"has no weights for .*mlp"):
        encoder_of(file.parent)
    text = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=9)
    with pytest.raises(SdrsicError, match=r"cannot run .* as a vision backbone"):
        encoder_of(save_backbone(tmp_path / "text", transformers.BertModel(text)))
    with pytest.raises(SdrsicError, match="other features each time"):
        encoder_of(save_backbone(tmp_path / "mae", transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT))))
    with pytest.raises(SdrsicError, match=r"have no config\.json"):
        encoder_of(tmp_path)
