import hashlib
import json
import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.weights import EncoderSettings, require_origin
from sdrsic.formats.dataset import write_image_list
from sdrsic.formats.features import Features
from sdrsic.imagery.pixels import ImagerySettings
from sdrsic.runtime import files
from sdrsic.runtime.errors import SdrsicError
from tests.helpers import CPU, VIT, save_backbone

PIXELS = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
IMAGES = (torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
STATISTICS = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
COMMIT = "c" * 40


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")


def encoder_of(weights, architecture="transformers", **settings):
    return Encoder(EncoderSettings(architecture=architecture, weights=str(weights), **settings), CPU)


def inputs_of(encoder):
    return [encoder.about["preprocessing"][name] for name in ("size", "mean", "std")]


def shard(folder):
    state = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    size = sum(value.nbytes for value in state.values())
    huggingface_hub.save_torch_state_dict(state, folder, max_shard_size=size // 2)
    return sorted(folder.glob("model-*.safetensors"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The hub's own client, at a local server that gives `folder` as a repository to those who have its `token`."""
    state = SimpleNamespace(folder=tmp_path / "repository", token=None, asked=0)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.asked += 1
            file = state.folder / self.path.rpartition("/")[2]
            content = file.read_bytes() if file.is_file() else b""
            if state.token and self.headers["Authorization"] != f"Bearer {state.token}":
                status, headers = 401, {"X-Error-Code": "GatedRepo"}
            elif content:
                status, headers = 200, {"ETag": hashlib.sha256(content).hexdigest(), "Content-Length": len(content)}
            else:
                status, headers = 404, {"X-Error-Code": "EntryNotFound"}
            self.send_response(status)
            for name, value in (headers | {"X-Repo-Commit": COMMIT}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET" and status == 200:
                self.wfile.write(content)

        do_GET = do_HEAD

    state.folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        download = partial(huggingface_hub.hf_hub_download, endpoint=f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_TOKEN", "another")
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("processor", "size"),
    [
        ({"size": {"height": 48, "width": 48}}, 48),
        ({"size": {"shortest_edge": 64}, "do_center_crop": True, "crop_size": {"height": 56, "width": 56}}, 56),
        ({"size": 64, "do_center_crop": False, "crop_size": 56}, 64),
        ({}, VIT["image_size"]),
    ],
)
def test_the_size_is_the_weights_own_unless_one_is_given(tmp_path, processor, size):
    (save_backbone(tmp_path) / "preprocessor_config.json").write_text(json.dumps(STATISTICS | processor))
    assert (encoder_of(tmp_path).size, encoder_of(tmp_path, image_size=40).size) == (size, 40)


def test_the_filter_is_the_weights_own_and_stored_features_keep_theirs(tmp_path):
    old = encoder_of(save_backbone(tmp_path), resize="bicubic").about
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(STATISTICS | {"resample": 2}))
    picture = Image.fromarray(PIXELS[0, :20, :20])
    for encoder, resize in [
        (encoder_of(tmp_path), Image.Resampling.BILINEAR),
        (Encoder.from_about(old, tmp_path, CPU, ImagerySettings()), Image.Resampling.BICUBIC),
        (Encoder(EncoderSettings.of(old, tmp_path), CPU), Image.Resampling.BICUBIC),
    ]:
        assert np.array_equal(encoder.resized(picture), picture.resize((32, 32), resize))
        assert encoder.about["preprocessing"]["resize"] == resize.name.lower()


def test_a_processor_saved_by_transformers_5_is_read(tmp_path):
    (save_backbone(tmp_path) / "preprocessor_config.json").unlink()
    processor = {"image_mean": 127.5, "image_std": [51, 102, 255], "do_rescale": False, "size": {"shortest_edge": 48}}
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    assert inputs_of(encoder_of(tmp_path)) == [48, [0.5] * 3, [0.2, 0.4, 1]]
    for damaged in ("{}", "[]", '{"image_mean": [1, 2], "image_std": 1}', '{"image_mean": NaN, "image_std": 1}'):
        (tmp_path / "processor_config.json").write_text(damaged)
        with pytest.raises(SdrsicError, match=r"does not give its images' size|is damaged"):
            encoder_of(tmp_path)


def test_timms_configuration_serves_a_torchvision_architecture(hub, weights, monkeypatch, capsys):
    (hub.folder / "model.safetensors").symlink_to(weights)
    usual = [224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
    assert inputs_of(encoder_of("some/bare", "resnet18")) == usual
    own = {"input_size": [3, 48, 48], "mean": [0.1, 0.2, 0.3], "std": [1, 1, 2], "interpolation": "bicubic"}
    (hub.folder / "config.json").write_text(json.dumps({"pretrained_cfg": own}))
    for source in ("some/model", hub.folder / "model.safetensors"):
        encoder = encoder_of(source, "resnet18")
        assert inputs_of(encoder) == [48, own["mean"], own["std"]] and encoder.resize == "bicubic"

    def offline(*_, **__):
        raise ConnectionError

    huggingface_hub.hf_hub_download("some/cached", "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert inputs_of(encoder_of("some/cached", "resnet18")) == usual
    assert "Could not download the config.json of some/cached" in capsys.readouterr().err


@torch.no_grad()
@pytest.mark.parametrize(("family", "config"), [("Swin", SWIN), ("IJepa", VIT)])
def test_a_transformer_without_a_summary_gives_the_mean_of_its_patches(tmp_path, family, config):
    model = transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**config)).eval()
    encoder = encoder_of(save_backbone(tmp_path, model))
    np.testing.assert_allclose(encoder.encode(PIXELS), model(IMAGES).last_hidden_state.mean(1), atol=1e-4)
    again = Encoder.from_about(encoder.about, tmp_path, CPU, ImagerySettings())
    assert again.about == encoder.about and again.about["pooling"] == "mean"


@torch.no_grad()
def test_what_was_stored_keeps_its_size_statistics_and_pooling(tmp_path, capsys):
    model = transformers.IJepaModel(transformers.IJepaConfig(**VIT)).eval()
    folder = save_backbone(tmp_path / "weights", model)
    about = encoder_of(folder).about
    del about["pooling"]
    old, tokens = Encoder.from_about(about, tmp_path, CPU, ImagerySettings()), model(IMAGES).last_hidden_state
    np.testing.assert_allclose(old.encode(PIXELS), torch.cat([tokens[:, 0], tokens.mean(1)], 1), atol=1e-4)

    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    write_image_list(images := tmp_path / "images.csv", tmp_path, {"a.png": "a.png"})
    extract(old, images, tmp_path, tmp_path / "old.h5", tmp_path / "old")
    extract(
        encoder_of(folder), images, tmp_path, tmp_path / "new.h5", tmp_path / "new", [(tmp_path / "old.h5", images)]
    )
    assert "reusing" not in capsys.readouterr().err
    with pytest.raises(SdrsicError, match="its pooling is mean, not the usual one"):
        require_origin(Features(tmp_path / "new.h5", [], CPU), images, about)

    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": 0, "image_std": 1, "size": 48}))
    assert Encoder.from_about(about, tmp_path, CPU, ImagerySettings()).about == about
    stored, block = Features(tmp_path / "old.h5", [], CPU), {"architecture": "transformers", "weights": str(folder)}
    require_origin(stored, images, EncoderSettings(**block).expects())
    with pytest.raises(SdrsicError, match="its size is 32, not 48"):
        require_origin(stored, images, EncoderSettings(**block, image_size=48).expects())


def test_sharded_weights_give_the_same_features_and_a_hash_of_every_shard(hub):
    whole = encoder_of(save_backbone(hub.folder)).encode(PIXELS)
    shards, local = shard(hub.folder), encoder_of(hub.folder)
    hashes = "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in shards)
    for encoder in (local, encoder_of("some/model")):
        assert np.array_equal(encoder.encode(PIXELS), whole)
        assert len(shards) > 1 and encoder.about["weights_sha256"] == hashlib.sha256(hashes.encode()).hexdigest()
    hub.asked = 0
    assert encoder_of("some/model").width == local.width and not hub.asked

    shards[-1].unlink()
    with pytest.raises(SdrsicError, match=f"lacks .*{shards[-1].name}"):
        encoder_of(hub.folder)
    (hub.folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../a.safetensors"}}')
    with pytest.raises(SdrsicError, match="files in the same folder"):
        encoder_of(hub.folder)


def test_timm_weights_may_be_sharded_and_have_their_own_size(tmp_path):
    model = timm.create_model("test_resnet")
    model.pretrained_cfg |= {"input_size": (3, 32, 32)}
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    whole = encoder_of(tmp_path, "timm")
    shard(tmp_path)
    assert whole.size == 32 and np.array_equal(encoder_of(tmp_path, "timm").encode(PIXELS), whole.encode(PIXELS))


def test_a_gated_repository_asks_for_its_terms_and_opens_with_the_token(hub, monkeypatch):
    save_backbone(hub.folder)
    hub.token = "secret"
    with pytest.raises(SdrsicError, match=r"Accept its terms at https://huggingface\.co/some/model, and set HF_TOKEN"):
        encoder_of("some/model")
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert np.array_equal(encoder_of("some/model").encode(PIXELS), encoder_of(hub.folder).encode(PIXELS))


def test_a_large_files_hash_is_remembered_until_it_is_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGE", 0)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    path, read, plain = tmp_path / "weights", [], files.sha256
    monkeypatch.setattr(files, "sha256", lambda path: read.append(path) or plain(path))
    path.write_bytes(b"one")
    assert files.remembered_sha256(path) == files.remembered_sha256(path) == plain(path) and len(read) == 1
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the same size and date, and yet another file
        path.write_bytes(b"two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files.remembered_sha256(path) == plain(path)
