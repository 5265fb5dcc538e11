"""docs/extending.md, followed as it is written."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from ruamel.yaml import YAML

import sdrsic as api
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.workspace.params import edit_yaml
from tests.helpers import CPU, VIT, tutorial
from tests.metrics.own_example import write_example
from tests.pipeline.workspace import CLOSING, recipe, stages_of


def test_an_own_decoder_and_metric_a_retrieval_model_and_outside_results_are_scored_and_nothing_else_trains(small):
    root, yaml = small.root, YAML(typ="safe")
    (root / "decoders/gru.py").write_text((Path(__file__).parents[1] / "models/gru.py").read_text())
    results = json.loads((root / "data/predictions/tiny-resnet18-nic-0/test.json").read_text())
    typed = [{"image_id": row["image_id"], "caption": f"{row['caption'].capitalize()}."} for row in results]
    (root / "other.json").write_text(json.dumps(typed))
    write_example(root)
    with edit_yaml(root / "params.yaml") as params:
        params["metrics"].append("unsupported")
        params["models"].update(yaml.load(tutorial("yaml").replace("soft", "gru")))
        params["models"]["gru"].update(width=32, epochs=3, batch_size=16, learning_rate=0.02)
        params["grid"]["models"].update(plain=["nic", "gru"], retrieval=["nearest"])
        params["grid"]["models"].update(yaml.load(tutorial("yaml", 1).replace("ucm", "tiny")))

    outside = {"outside", "score_outside", "by_topic_outside"}
    assert small.repro() - CLOSING == stages_of("plain") | stages_of("retrieval") | outside
    assert "Running stage 'train_plain@tiny-resnet18-nic-0'" not in small.output
    summary = json.loads((root / "metrics/summary.json").read_text())["tiny"]
    assert list(summary["resnet18"]) == ["nic", "gru", "nearest"]
    assert all(0 <= row["unsupported"] <= 100 for row in summary["resnet18"].values())
    assert summary["outside"] == {"other": summary["resnet18"]["nic"]}
    assert all(row in small.output for row in ("resnet18 gru", "resnet18 nearest", "outside other"))

    for model in ("data/models/tiny-resnet18-gru-0", "data/models/tiny-resnet18-nearest-0"):
        first = json.loads((root / model.replace("models", "predictions") / "test.json").read_text())[0]
        captioned = small.run("caption", f"data/raw/tiny/imgs/{first['file_name']}", "--model", model)
        assert captioned.stdout == f"{first['caption']}\n"


def test_the_cached_features_come_with_their_own_captions(finished, dataset, monkeypatch):
    monkeypatch.chdir(finished.root)
    snippet, names = recipe("The cached features in your own code", 0, "extending", ucm="tiny", resnet50="resnet18"), {}
    exec(snippet, names)
    train, annotations = names["train"], json.loads((dataset / "dataset.json").read_text())["images"]
    written = {image["filename"]: image["sentences"] for image in annotations if image["split"] == "train"}
    assert names["features"].shape == (len(names["captions"]), 512) and len(names["pairs"]) == 5 * len(written)
    assert sorted(train["images"]) == sorted(written)
    with h5py.File("data/features/tiny-resnet18.h5") as file:
        stored = dict(zip(file["ids"].asstr(), file["features"][:], strict=True))
    for image, row, captions in zip(train["images"], train["features"], train["captions"], strict=True):
        assert np.array_equal(row, stored[image])
        assert captions == [sentence["raw"].lower().strip(" .") for sentence in written[image]]

    for arguments, message in [
        (("ucm", "resnet18", "val"), "sdrsic repro extract tokenize"),
        (("tiny", "resnet18", "dev"), "train, val, test"),
    ]:
        with pytest.raises(api.SdrsicError, match=message):
            api.Workspace(".").features(*arguments)


def test_an_encoder_that_was_tuned_as_a_classifier_gives_what_its_classifier_saw(tmp_path, monkeypatch):
    import timm
    import transformers

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, intermediate_size=8, num_labels=21))
    small, resnet = timm.create_model("test_resnet", num_classes=21), torchvision.models.resnet18(num_classes=21)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    tuned = {"transformers_model": vit, "image_processor": processor, "timm_model": small, "torchvision_model": resnet}
    heading = "An encoder that you tuned elsewhere"
    exec(recipe(heading, 0, "extending"), tuned)

    blocks = YAML(typ="safe").load(recipe(heading, 1, "extending"))
    for name, model, classifier, (side, mean, deviation) in [
        ("my_vit", vit, vit.classifier, (32, [0.5] * 3, [0.5] * 3)),
        ("my_timm", small, small.fc, (160, small.pretrained_cfg["mean"], small.pretrained_cfg["std"])),
        ("my_resnet", resnet, resnet.fc, (224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])),
    ]:
        encoder = Encoder(EncoderSettings.parse(blocks[name], name), CPU)
        image, seen = Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)), []
        classifier.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.append(inputs[0]))
        pixels = torchvision.transforms.functional.to_tensor(image)
        with torch.no_grad():
            model.eval()(torchvision.transforms.functional.normalize(pixels, mean, deviation)[None])
        features = encoder.encode(encoder.pixels(image)[None])
        np.testing.assert_allclose(features[:, : seen[0].shape[1]], seen[0], rtol=1e-3, atol=1e-3)
