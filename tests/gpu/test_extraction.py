import h5py
import numpy as np
import pytest
import timm
import torch

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.dataset import write_image_list
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
from tests.helpers import CPU, save_backbone, save_siglip


@pytest.fixture(scope="module")
def settings(tmp_path_factory, weights):
    """A network of every kind, joined, with a grid and a varied view."""
    folder = tmp_path_factory.mktemp("networks")
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder / "timm", safe_serialization=True)
    others = (
        ("transformers", save_backbone(folder / "dinov2")),
        ("transformers", save_siglip(folder / "siglip")[0]),
        ("timm", folder / "timm"),
    )
    join = [{"architecture": kind, "weights": str(path)} for kind, path in others]
    layout = {"image_size": 32, "grid": 3, "views": 2, "vary": True}
    return EncoderSettings(architecture="resnet18", weights=str(weights), join=join, **layout)


@pytest.fixture
def extracted(dataset, tmp_path, monkeypatch):
    """In several parts of several batches."""
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "8")
    monkeypatch.setattr("sdrsic.encoders.extract.PART", 16)
    write_image_list(tmp_path / "images.csv", dataset, {p.name: f"imgs/{p.name}" for p in dataset.glob("imgs/*")})

    def run(encoder, name):
        extract(encoder, tmp_path / "images.csv", dataset, tmp_path / f"{name}.h5", tmp_path / name)
        return tmp_path / f"{name}.h5"

    return run


@pytest.mark.parametrize(("float32", "tolerance"), [("1", 1e-3), ("0", 0.05)])
def test_features_are_the_cpus(card, settings, extracted, monkeypatch, float32, tolerance):
    expected = extracted(Encoder(settings, CPU), "cpu")
    monkeypatch.setenv("SDRSIC_FLOAT32", float32)
    encoder = Encoder(settings, card)
    ends = np.cumsum([layout.width for layout in encoder.layouts])[:-1]
    with h5py.File(expected) as theirs, h5py.File(extracted(encoder, "card")) as ours:
        if card.type == "cuda":
            halved = "mixed bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "mixed float16"
            assert ours.attrs["precision"] == ("float32" if float32 == "1" else halved)
        for name in ("features", "grid", "views/1/features"):
            parts = (
                np.split(file[name][:].astype(float), [] if name == "grid" else ends, 1) for file in (ours, theirs)
            )
            for mine, plain in zip(*parts, strict=True):
                assert np.linalg.norm(mine - plain) < tolerance * np.linalg.norm(plain)


def test_an_interrupted_extraction_resumes_to_the_bytes_of_an_unbroken_one(card, settings, extracted, monkeypatch):
    monkeypatch.delenv("SDRSIC_FLOAT32")
    encoder = Encoder(settings, card)
    unbroken, encode, seen = extracted(encoder, "unbroken"), encoder.encode, []

    def interrupted(pixels):
        seen.append(len(pixels))
        if len(seen) >= 4:
            raise KeyboardInterrupt
        return encode(pixels)

    encoder.encode = interrupted
    with pytest.raises(KeyboardInterrupt):
        extracted(encoder, "broken")
    seen.clear()
    encoder.encode = lambda pixels: seen.append(len(pixels)) or encode(pixels)
    assert sha256(extracted(encoder, "broken")) == sha256(unbroken)
    assert sum(seen) == 50 - 16


def test_features_that_overflow_are_not_stored(card, extracted, tmp_path):
    folder, model = save_siglip(tmp_path / "siglip")
    for name, weight in model.named_parameters():
        weight.data *= 1e30 if "mlp" in name else 1
    model.save_pretrained(folder)
    encoder = Encoder(EncoderSettings(architecture="transformers", weights=str(folder), image_size=32), card)
    with pytest.raises(SdrsicError, match=r"features of .*imgs/demo_\d+\.png are not all finite"):
        extracted(encoder, "overflow")
    assert not list(tmp_path.glob("overflow*"))
