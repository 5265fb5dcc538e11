from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import sdrsic
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.features import write_features
from sdrsic.metrics.scorer import Scorer
from sdrsic.metrics.truth import against_references, against_tags, thing_names
from tests.encoders.test_text import TEXTS, save_towers, transformers_ids
from tests.helpers import CPU, save_backbone

BOTH = "hallucinated,missed"


@pytest.mark.parametrize(
    ("caption", "hallucinated", "missed"),
    [
        ("homes by a stream and a tree", "", ""),
        ("buildings by the water and many trees", "", "houses river"),
        ("houses and buildings by a lake with planes and no cars", "airplanes lake", "river trees"),
        ("", "", "houses river trees"),
    ],
)
def test_synonyms_general_words_amounts_and_denials(caption, hallucinated, missed):
    [verdict] = against_references([caption], [["houses near a river", "some buildings and trees"]])
    assert (sorted(verdict.hallucinated), sorted(verdict.missed)) == (hallucinated.split(), missed.split())


def test_a_datasets_own_tags_say_what_is_judged():
    tags = {"a": ["airplane", "court", "pond?"], "b": ["dog", "bare-soil", "buildings"]}
    captions = ["planes by a tennis court a pond and a road", "dogs by houses and a plane", "a dog"]
    a, b, untagged = against_tags(captions, "abc", tags)
    assert a == ({"airplanes", "court"}, set(), {"airplanes", "court"}, set())
    assert (b.named, b.hallucinated, b.missed) == ({"dog", "buildings", "airplanes"}, {"airplanes"}, {"bare ground"})
    assert not any(untagged)
    assert not against_tags(["a baseball diamond"], "a", {"a": ["field"]})[0].named
    assert thing_names(["bus", "truck", "car", "cars"]) == {
        "bus": "bus",
        "truck": "truck",
        "car": "cars",
        "cars": "cars",
    }


def test_shares_are_of_all_things_and_say_what_they_were_judged_by(tmp_path, capsys):
    predictions = {"a.png": "a river a road and cars", "b.png": "a beach"}
    references = {"a.png": ["a river"], "b.png": ["a beach by a forest"]}
    scores = sdrsic.score(predictions, references, metrics=BOTH)
    assert scores == pytest.approx({"hallucinated": 50, "missed": 100 / 3})
    assert "truth:references" in scores["missed"].signature

    (tmp_path / "tags.csv").write_text("image,caption,tags\na.png,a river,river; road\nb.png,a beach,\nc.png,x,cars\n")
    scores = sdrsic.score(predictions, tmp_path / "tags.csv", metrics=BOTH)
    assert scores == pytest.approx({"hallucinated": 100 / 3, "missed": 0})
    assert "truth:tags|tagged:1" in scores["missed"].signature
    assert "only the 1 of 2 images with tags" in capsys.readouterr().err


def test_photographs_from_the_ground_are_not_judged_by_the_aerial_list(capsys):
    photos = {"a": "a dog on the grass", "b": "a girl sings", "c": "two men"}
    assert list(sdrsic.score(photos, photos, metrics=["bleu1", "missed"])) == ["bleu1"]
    assert "only 33% of the references name a thing" in capsys.readouterr().err
    with pytest.raises(sdrsic.SdrsicError, match="None of the metrics"):
        sdrsic.score(photos, photos, metrics=BOTH)


@torch.no_grad()
def test_image_text_is_transformers_cosine_from_cached_features_and_from_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    _, model = save_towers(tmp_path / "siglip")
    for weights in model.text_model.head.parameters():
        weights.neg_()  # as they were drawn, every cosine is negative
    settings = EncoderSettings(architecture="transformers", weights=str(save_backbone(tmp_path / "siglip", model)))
    encoder, names = Encoder(settings, CPU), [f"{number}.png" for number in range(len(TEXTS))]
    pixels = np.random.default_rng(0).integers(256, size=(len(names), 32, 32, 3), dtype=np.uint8)
    for name, picture in zip(names, pixels, strict=True):
        Image.fromarray(picture).save(tmp_path / name)
    rows = encode_images(encoder, [tmp_path / name for name in names[::-1]])
    write_features(tmp_path / "features.h5", encoder.about, (len(names), encoder.width), names[::-1], rows)

    inputs = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    theirs = model(torch.tensor(transformers_ids(tmp_path / "siglip")), inputs)
    cosines = (theirs.text_embeds * theirs.image_embeds).sum(1).numpy()
    assert cosines.max() > 0.01
    scorer = Scorer.of_dataset(["image_text"], tmp_path, tmp_path, tmp_path / "features.h5")
    scores, statistics = scorer.measure(TEXTS, [["a"]] * len(names), names)
    assert statistics["image_text"][:, 0] == pytest.approx(100 * cosines.clip(0), abs=0.01)
    assert f"encoder:{settings.weights}|" in scores["image_text"].signature

    signs = SimpleNamespace(cosines=lambda *_: np.array([-0.5, 0.25]), parameters={})
    assert Scorer(["image_text"], image_text=signs).score("ab", ["a", "b"], "ab") == {"image_text": 12.5}

    monkeypatch.setattr("sdrsic.metrics.image_text.read_about", lambda _: {"encoder": encoder.about})
    captions = dict.fromkeys(names, "swimming pools")
    expected = scorer.score(list(captions.values()), [["a"]] * len(names), names)
    assert sdrsic.score(captions, captions, metrics="image_text", images=tmp_path) == pytest.approx(expected, abs=0.01)
    (tmp_path / names[0]).unlink()
    for images, message in {None: "images are needed", tmp_path: r"exactly one file for 0\.png"}.items():
        with pytest.raises(sdrsic.SdrsicError, match=message):
            sdrsic.score(captions, captions, metrics="image_text", images=images)
