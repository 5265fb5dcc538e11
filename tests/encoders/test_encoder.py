import h5py
import huggingface_hub
import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file

from benchmarks.baselines import extract_singly
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.networks import plain_network
from sdrsic.encoders.speedups import speed_up
from sdrsic.encoders.weights import EncoderSettings, find_weights
from sdrsic.runtime.errors import SdrsicError
from sdrsic.workspace.params import edit_yaml
from tests.helpers import CPU


def encoder(weights, **settings):
    return Encoder(EncoderSettings(**{"architecture": "resnet18", "weights": str(weights)} | settings), CPU)


@pytest.mark.parametrize("architecture", ["resnet18", "resnet50"])
@torch.no_grad()
def test_prepared_network_equals_torchvisions(architecture):
    network = torchvision.models.get_model(architecture).eval()
    network.fc = torch.nn.Identity()
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values, low in ((norm.weight, 0.5), (norm.running_var, 0.5), (norm.bias, -0.5), (norm.running_mean, 0)):
                values.uniform_(low, low + 1)
    images = torch.randn(2, 3, 75, 130)
    expected = network(images)
    torch.testing.assert_close(speed_up(network, CPU)(images), expected, rtol=0, atol=1e-4 * expected.max().item())


def test_pretrained_features_equal_eager_torchvisions(dataset, tmp_path):
    name, paths = "timm/resnet18.a1_in1k", sorted((dataset / "imgs").iterdir())[:10]
    ours = np.concatenate(list(encode_images(encoder(name, image_size=160, resize="bilinear"), paths)))
    extract_singly(plain_network("resnet18", find_weights(name)), paths, 160, tmp_path / "plain.h5")
    with h5py.File(tmp_path / "plain.h5") as file:
        np.testing.assert_allclose(ours, file["features"][:], atol=1e-3)


def test_a_pytorch_state_dict_serves_like_safetensors(weights, tmp_path):
    torch.save(load_file(weights), tmp_path / "weights.pth")
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
    assert np.array_equal(encoder(tmp_path / "weights.pth").encode(pixels), encoder(weights).encode(pixels))


def test_wrong_weights_are_refused_and_never_replaced_by_random_ones(weights, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    (tmp_path / "page.pth").write_text("<html>Not found</html>")
    for source, settings, message in [
        ("nobody/nothing", {}, "Could not download nobody/nothing"),
        ("folder/absent.pth", {}, "does not exist"),
        ("IMAGENET1K_V2", {}, "no IMAGENET1K_V2 for resnet18. Set .* to IMAGENET1K_V1"),
        (tmp_path / "page.pth", {}, "is damaged"),
        (weights, {"architecture": "resnet50"}, "does not hold the weights of torchvision's resnet50"),
        (weights, {"sha256": "0" * 64}, "0{64} is expected"),
    ]:
        with pytest.raises(SdrsicError, match=message):
            encoder(source, **settings)


def test_weights_fetched_beforehand_serve_offline_at_their_pinned_revision(sdrsic, tmp_path):
    sdrsic("init", tmp_path / "work")
    with edit_yaml(tmp_path / "work/params.yaml") as params:
        params["grid"]["encoders"], pinned = ["resnet18"], params["encoders"]["resnet18"]["revision"]
    online = {"HF_HUB_CACHE": str(tmp_path / "hub")}
    offline, command = online | {"HF_HUB_OFFLINE": "1"}, ("download", "weights")
    assert "Could not download" in sdrsic(*command, cwd=tmp_path / "work", env=offline, status=1).stderr
    fetched = sdrsic(*command, cwd=tmp_path / "work", env=online).stdout
    assert f"/{pinned}/model.safetensors" in fetched
    assert sdrsic(*command, cwd=tmp_path / "work", env=offline).stdout == fetched


def test_varied_views_differ_from_turned_ones_and_follow_from_the_image_alone(weights):
    plain, varied = (
        Encoder(EncoderSettings(architecture="resnet18", weights=str(weights), image_size=32, views=2, vary=vary), CPU)
        for vary in (False, True)
    )
    pixels = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    turned, rows = plain.encode(pixels), varied.encode(pixels)
    assert np.array_equal(rows[:, :512], turned[:, :512]) and not np.allclose(rows[:, 512:], turned[:, 512:], atol=0.01)
    np.testing.assert_allclose(varied.encode(pixels[1:]), rows[1:], rtol=1e-3, atol=1e-3)
    assert varied.about["varied"] == 1 and "varied" not in plain.about
