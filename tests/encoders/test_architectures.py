import hashlib
import re
from typing import get_args

import numpy as np
import pytest
import torch
import torchvision
from torchvision import transforms

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.networks import plain_network
from sdrsic.encoders.weights import Architecture, EncoderSettings, find_weights
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.params import read_yaml
from sdrsic.workspace.links import PIPELINE
from tests.helpers import CPU

ARCHITECTURES = get_args(Architecture)


def published(architecture):
    """The network as torchvision builds it for its ImageNet weights, with random ones.

    The rows of each weight overlap in memory, so that VGG's file has 1 MB and not 500.
    """
    inception = architecture in ("googlenet", "inception_v3")
    options = {"transform_input": True, "aux_logits": True, "init_weights": False} if inception else {}
    with torch.device("meta"):
        network = torchvision.models.get_model(architecture, **options)
    state = {}
    for name, like in network.state_dict().items():
        if like.ndim > 1:
            row = like[0].numel()
            values = torch.randn(row + 7 * len(like)) * (1.5 / row) ** 0.5
            state[name] = (values - values.mean()).as_strided(like.shape, (7, *like.stride()[1:]))
        else:
            middle = 0.3 if ".bn3.weight" in name else 1 if name.endswith(("weight", "var")) else 0
            state[name] = (middle + 0.2 * (torch.rand(like.shape) - 0.5)).to(like.dtype)
    network.load_state_dict(state, assign=True)
    return network.eval(), state


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_features_are_what_torchvisions_classifier_sees(architecture, tmp_path, monkeypatch):
    if architecture in ("resnet34", "resnet101"):  # Winograd's weights are slow to make, and their siblings test them
        monkeypatch.setattr("sdrsic.encoders.speedups.TILES", {})
    network, state = published(architecture)
    old = {re.sub(r"(denselayer\d+\.[a-z]+)(\d)", r"\1.\2", name): value for name, value in state.items()}
    torch.save({name: value for name, value in old.items() if "num_batches" not in name}, tmp_path / "weights.pth")
    size = 75 if architecture == "inception_v3" else 40
    settings = EncoderSettings(architecture=architecture, weights=str(tmp_path / "weights.pth"), image_size=size)
    pixels = np.random.default_rng(0).integers(256, size=(2, size, size, 3), dtype=np.uint8) >> np.uint8(
        [[[[0]]], [[[3]]]]
    )
    encoder = Encoder(settings, CPU)

    seen, preset = [], torchvision.models.get_model_weights(architecture).IMAGENET1K_V1.transforms()
    classifier = next(layer for layer in reversed(list(network.modules())) if isinstance(layer, torch.nn.Linear))
    classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numpy()))
    network(transforms.Normalize(preset.mean, preset.std)(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255))
    signal = np.abs(seen[0][0] - seen[0][1]).max()  # what the images change, beside what the biases give
    np.testing.assert_allclose(encoder.encode(pixels), seen[0], rtol=0, atol=1e-3 * signal)
    assert encoder.width == seen[0].shape[1]


def test_params_list_every_architecture_at_its_own_size(monkeypatch, weights):
    monkeypatch.setattr("sdrsic.encoders.networks.find_weights", lambda *_: weights)
    monkeypatch.setattr("sdrsic.encoders.networks.NetworkSettings.require_hash", lambda *_: "")
    monkeypatch.setattr("sdrsic.encoders.networks._from_torchvision", lambda *_: lambda x: (x.mean((2, 3)), x))
    blocks = read_yaml(PIPELINE / "params.yaml")["encoders"]
    for name in ARCHITECTURES:
        settings = EncoderSettings.parse(blocks[name] | {"weights": "IMAGENET1K_V1"}, name)
        preset = torchvision.models.get_model_weights(name).IMAGENET1K_V1.transforms()
        assert (settings.architecture, [Encoder(settings, CPU).size]) == (name, preset.crop_size)
    with pytest.raises(SdrsicError, match="image_size is 64: inception_v3 needs at least 75"):
        EncoderSettings.parse(blocks["inception_v3"] | {"image_size": 64}, "encoder")


def test_timms_vgg_has_its_dense_layers_as_convolutions(tmp_path):
    _, state = published("vgg16")
    timm = {name: value for name, value in state.items() if name.startswith("features")}
    for theirs, ours, shape in [("pre_logits.fc1", 0, (512, 7, 7)), ("pre_logits.fc2", 3, (4096, 1, 1))]:
        timm[f"{theirs}.weight"] = state[f"classifier.{ours}.weight"].unflatten(1, shape)
        timm[f"{theirs}.bias"] = state[f"classifier.{ours}.bias"]
    torch.save(timm | {"head.fc.bias": state["classifier.6.bias"]}, tmp_path / "timm.pth")
    loaded = plain_network("vgg16", tmp_path / "timm.pth").state_dict()
    assert all(torch.equal(value[:9], state[name][:9]) for name, value in loaded.items())


def test_torchvisions_weights_are_checked_and_fetched_once(tmp_path, monkeypatch):
    """A local file stands in for torchvision's server."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    served = tmp_path / f"googlenet-{hashlib.sha256(b'weights').hexdigest()[:8]}.pth"
    monkeypatch.setattr(torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.value, "url", served.as_uri())
    cached = tmp_path / "home/hub/checkpoints" / served.name

    with pytest.raises(SdrsicError, match=f"Could not download.*sdrsic download weights.*copy it to {cached}"):
        find_weights("IMAGENET1K_V1", architecture="googlenet")
    served.write_bytes(b"weigh")
    with pytest.raises(SdrsicError, match="invalid hash"):
        find_weights("IMAGENET1K_V1", architecture="googlenet")
    assert not list(cached.parent.iterdir())
    served.write_bytes(b"weights")
    assert find_weights("IMAGENET1K_V1", architecture="googlenet") == cached
    served.unlink()
    assert find_weights("IMAGENET1K_V1", architecture="googlenet").read_bytes() == b"weights"
