"""Tags, captions that keep to them, their confidence and their corrections, on generated features of four things."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import ingest
from sdrsic.data.tokenizer import VocabularySettings, tokenize_dataset
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.heads.confidence import TagConfidence, WordConfidence
from sdrsic.decoding.heads.tags import tags_to_learn
from sdrsic.decoding.topics import topic_captioner, topics_of
from sdrsic.formats.dataset import read_by_image, read_captions, write_captions
from sdrsic.formats.features import Features, write_features
from sdrsic.formats.things import named_in, with_implied
from sdrsic.formats.vocabulary import END, Vocabulary
from sdrsic.metrics.confidence import calibration_error
from sdrsic.models import parse_model
from sdrsic.models.tagged import WHOLE
from sdrsic.runtime.errors import SdrsicError
from sdrsic.training.fit import Turn, fit
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.run import fit_heads
from sdrsic.training.warm_start import Start
from tests.helpers import ABOUT, CPU

SAID = {"houses": "houses", "dirt road": "a dirt road", "road": "a road", "swimming pool": "a pool"}
COUNT, WIDTH = 900, 48
RECIPE = {"architecture": "tagged", "width": 32, "epochs": 8, "batch_size": 32, "learning_rate": 0.02, "anneal": True}
RECIPE |= {"dropout": 0.0, "feature_dropout": 0.1, "details": True, "tags": 8, "selection": {"beam": 1}}


def train(folder, features, captions, val, marks, weights=None, start=None, **settings):
    folder.mkdir()
    write_captions(folder / "train.json", captions, tags={n: marks[n] for n in captions if n in marks}, weights=weights)
    write_captions(folder / "val.json", val, tags={name: marks[name] for name in val if name in marks})
    words = Vocabulary(sorted({word for texts in captions.values() for text in texts for word in text.split()}))
    before, chosen = start and start.captioner, parse_model(RECIPE | settings, "model")
    tags = tags_to_learn(captions, marks, before.tag_names if start else ())
    task = CaptionTask.load(chosen, start.grown(words) if start else words, folder, features, 0, CPU, (), tags)
    if start:
        start.give(task.captioner, 0)
    fit(task, chosen, Turn(0, "test"))
    fit_heads(task.captioner, task.views, folder, Turn(0, "test"), before)
    task.captioner.save(folder / "model")
    return Captioner.load(folder / "model", CPU)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Three things show in the pooled features, with noise. A pool shows in one cell of the grid, and nowhere else."""
    folder, rng = tmp_path_factory.mktemp("tags"), np.random.default_rng(0)
    hidden, cells = rng.normal(size=(COUNT, 24)), rng.normal(size=(COUNT, 4, 8))
    there = np.column_stack([hidden[:, :3] + 0.3 * rng.normal(size=(COUNT, 3)) > 0, rng.random(COUNT) < 0.3])
    cells[np.arange(COUNT), rng.integers(4, size=COUNT), :4] += 3 * there[:, 3:]
    pooled = hidden @ np.linalg.qr(rng.normal(size=(WIDTH, 24)))[0].T + 0.02 * rng.normal(size=(COUNT, WIDTH))
    marks = {
        str(n): ["grass", *(tag for tag, own in zip(SAID, row, strict=True) if own)] for n, row in enumerate(there)
    }
    captions = {
        name: [" , ".join(["grass", *map(SAID.get, tags[1:])]), f"just {SAID.get(tags[-1], 'grass')}"]
        for name, tags in marks.items()
    }
    rows, file = np.hstack([pooled, cells.reshape(COUNT, -1)]), folder / "features.h5"
    write_features(file, ABOUT | {"grid": 2, "cell_width": 8}, pooled.shape, marks, [rows])
    own, val, test = (
        {name: captions[name] for name in list(marks)[a:b]} for a, b in ((0, 500), (500, 650), (650, 900))
    )
    captioner = train(folder / "first", file, own, val, marks)
    features = Features(file, list(test), CPU, grid=True)[np.arange(len(test))]
    return folder, captioner, features, {name: with_implied(marks[name]) for name in test}


def test_tags_are_calibrated_imply_others_and_are_found_in_one_cell(scenes):
    _, captioner, features, truth = scenes
    found, names = captioner.tagger.probabilities(features).numpy(), captioner.tag_names
    there = np.array([[tag in own for tag in names] for own in truth.values()])
    assert set(names) == {"grass", "buildings", *SAID} and calibration_error(found.ravel(), there.ravel()) < 0.05
    assert ((found > 0.5) == there)[:, names.index("swimming pool")].mean() > 0.9
    assert (found[:, names.index("buildings")] >= found[:, names.index("houses")]).all()
    listed = list(captioner.describe(features[:1])[0]["tags"].values())
    assert listed == [round(float(own), 3) for own in sorted(found[0], reverse=True) if own >= 0.05]


def test_a_caption_names_the_sure_tags_and_its_confidence_is_the_chance_that_all_are_there(scenes):
    _, captioner, features, truth = scenes
    rows = captioner.describe(features)
    named = [with_implied(named_in(row["caption"])) for row in rows]
    sure = list(map(with_implied, captioner.sure_tags(captioner.tagger.probabilities(features), together=True)))
    assert all(own <= allowed for own, allowed in zip(named, sure, strict=True))
    assert np.mean([own == allowed for own, allowed in zip(named, sure, strict=True)]) > 0.98
    assert "grass, houses, a dirt road, a pool" in {row["caption"] for row in rows}
    right = np.array([own <= there for own, there in zip(named, truth.values(), strict=True)])
    assert isinstance(captioner.calibration, TagConfidence) and 0.6 < right.mean() < 0.98
    assert calibration_error(np.array([row["confidence"] for row in rows]), right) < 0.08
    assert max(row["confidence"] for row in captioner.describe(features[:20] + 3 * torch.randn(20, 80))) < 0.3
    [maps] = captioner.look(features[:1], ["grass, houses"])
    assert maps.shape == (2, 2, 2)


def test_the_least_likely_tags_are_left_out_until_the_rest_are_likely_together(scenes):
    naming, chances = scenes[1].naming, {"buildings": 0.95, "houses": 0.9, "road": 0.7, "swimming pool": 0.6}
    row = [chances.get(name, 0) for name in naming.names]
    assert naming.sure(row, 0.6) == ["houses", "road", "swimming pool"]  # its captions never say "buildings"
    assert naming.likely_together(list(chances), row, 0.62) == ["buildings", "houses", "road"]


def test_the_search_holds_a_decoder_that_would_repeat_itself_or_name_an_unsure_thing(scenes):
    folder, _, features, _ = scenes
    captioner = Captioner.load(folder / "first/model", CPU)
    captioner.decoder.output.bias.data[[*captioner.vocabulary.encode(["pool", "houses"]), END]] += torch.tensor(
        [40, 40, 9]
    )
    for one in captioner.write_about(features[:5], [["houses"]] * 5, [["houses", "grass"]] * 5, WHOLE):
        assert one.caption.count("houses") == 1 and "pool" not in one.caption


def test_each_aspect_with_a_sure_tag_gets_a_sentence(scenes):
    folder, captioner, features, _ = scenes
    topical, captions = topic_captioner(captioner, folder), captioner.caption(features)
    image = features[[captions.index("grass, houses, a pool")]]
    [found] = topical.under(image, topical.found(image))
    assert {one.words: one.caption for one in found} == {
        ("vegetation",): "just grass",
        ("buildings",): "just houses",
        ("recreation",): "just a pool",
    }
    [[absent]] = topical.under(image, [[topical.resolve("Streets")]])
    assert (absent.caption, absent.words) == ("", ("transport",)) and absent.probability < 0.6
    with pytest.raises(SdrsicError, match="Give one of buildings, transport, recreation, vegetation"):
        topical.resolve("zebra")


def test_corrections_take_while_unlike_images_keep_their_tags_and_their_confidence(scenes):
    folder, old, features, truth = scenes
    names, before = list(truth), old.describe(features)
    captions = {name: [row["caption"].replace(",", " ,")] for name, row in zip(names, before, strict=True)}
    edited = [place for place, row in enumerate(before) if row["caption"] == "grass, houses"][:4]
    captions |= {names[place]: ["grass , a pool"] for place in edited}
    own = {name: captions[name] for name in [*(names[place] for place in edited), *names[:80]]}
    val, weights = {name: captions[name] for name in names[80:100] if name not in own}, {names[n]: 5 for n in edited}
    start, warm = Start(folder / "first/model", CPU), {"calibrate": False, "details": False, "learning_rate": 0.002}
    after = train(folder / "second", folder / "features.h5", own, val, {}, weights, start, **warm).describe(features)
    assert [after[place]["caption"] for place in edited] == ["grass, a pool"] * 4
    unseen = [(one, other) for one, other, name in zip(before, after, names, strict=True) if name not in own]
    assert np.mean([one["caption"] == other["caption"] for one, other in unseen]) > 0.95
    assert np.mean([one["tags"] == other["tags"] for one, other in unseen]) > 0.9
    assert abs(np.median([other["confidence"] - one["confidence"] for one, other in unseen])) < 0.02


def test_each_of_many_faintly_alike_corrections_reaches_its_target(scenes):
    folder, _, features, truth = scenes
    captioner, captions = Captioner.load(folder / "first/model", CPU), {name: ["a pool"] for name in truth}
    lesson = SimpleNamespace(captioner=captioner, train=captions, weighed=captions, features_of=lambda _: features)
    captioner.tagger._correct(lesson)
    assert captioner.tagger.probabilities(features)[:, captioner.tag_names.index("swimming pool")].min() > 0.92


def test_a_model_whose_captions_name_none_of_its_tags_has_no_topics(scenes):
    folder, old, _, _ = scenes
    captioner = Captioner(old.settings, Vocabulary(["nothing"]), old.encoder, old.width, CPU, tag_names=["houses"])
    assert topics_of(captioner) == []
    with pytest.raises(SdrsicError, match=r"name none of its tags \(houses\)"):
        topic_captioner(captioner, folder)


def test_a_users_own_captions_add_tags_and_words_and_erase_no_tag(scenes):
    folder, old, features, truth = scenes
    captions = {name: ["a pond" if "road" in there else "nothing much"] for name, there in truth.items()}
    own, val = (dict(list(captions.items())[part]) for part in (slice(200), slice(200, None)))
    start = Start(folder / "first/model", CPU)
    new = train(folder / "own", folder / "features.h5", own, val, {}, None, start, follow_tags=False, details=False)
    assert new.tag_names == [*old.tag_names, "pond", "water"] and isinstance(new.calibration, WordConfidence)
    assert (
        np.mean([[text] == texts for text, texts in zip(new.caption(features[200:]), val.values(), strict=True)]) > 0.7
    )
    drift = new.tagger.probabilities(features)[:, :-2] - old.tagger.probabilities(features)
    assert drift.abs().mean() < 0.05


def test_a_tags_column_and_commas_reach_the_tokens(dataset, tmp_path):
    images = sorted((dataset / "imgs").iterdir())[:6]
    for image in images:
        (tmp_path / image.name).write_bytes(image.read_bytes())
    splits = ["train", "train", "val", "val", "test", "train"]
    lines = [
        f'{image.name},"Houses, 1,000 trees.",Houses; wind turbine?; {own}'
        for image, own in zip(images, splits, strict=True)
    ]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption,Tags", *lines]))
    ingest(tmp_path, tmp_path / "in", DatasetSettings())
    tokenize_dataset(tmp_path / "in", tmp_path / "out", VocabularySettings(commas=True))
    assert read_captions(tmp_path / "out/train.json")[images[0].name] == ["houses , 1,000 trees"]
    assert read_captions(tmp_path / "out/val.json")[images[2].name] == ["houses 1,000 trees"]
    assert read_by_image(tmp_path / "out/val.json", "tags")[images[2].name] == ["houses", "wind turbine?"]
