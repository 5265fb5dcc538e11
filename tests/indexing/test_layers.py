import csv
import json
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

import sdrsic
from sdrsic.decoding.matching import unit
from sdrsic.formats.features import Layout
from sdrsic.indexing.layers import Layer, fit_logistic
from sdrsic.indexing.manifest import Manifest
from sdrsic.indexing.parts import Part
from sdrsic.indexing.queries import terms_of
from sdrsic.indexing.trust import Audit, describe_trust
from tests.indexing.scenes import BLUE, GREEN, RED, write_scene

pytestmark = pytest.mark.usefixtures("stub")
PALE = (140, 120, 120)  # reddish, but without the tag `red`


@pytest.fixture
def index(stub):
    write_scene("in/a.tif", [[RED, BLUE, GREEN, BLUE], [BLUE, RED, PALE, GREEN], [PALE, PALE, BLUE, GREEN]])
    sdrsic.index("in", "index")


def colours(rows):
    return sorted(tuple(map(int, row["caption"].split()[-3:])) for row in rows)


def answered(rows, colour):
    return [row | {"label": colours([row]) == [colour]} for row in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Red roofs, near a road", "+Red roofs, near a road"),
        ("houses without pools or cars", "+houses -pools -cars"),
        ("areas with no trees and many cars", "-trees +many cars"),
        ("few trees", "+few trees"),
        ("a few boats", "+a few boats"),
        ("lots with very few cars", "+lots +cars -many cars"),
        ("few boats, but docks", "-boats +docks"),
        ("houses without pools, cars or trees", "+houses -pools -cars -trees"),
        ("no", "+no"),
    ],
)
def test_a_text_is_split_into_what_it_wants_and_what_it_does_not(text, expected):
    terms = terms_of(text, ["few trees", "cars", "many cars"])
    assert " ".join("-+"[term.wanted] + term.words for term in terms) == expected


def test_without_labels_a_tag_or_the_words_decide_and_an_absent_thing_gives_nothing(index):
    assert colours(sdrsic.find("index", "red")) == [RED] * 2
    assert colours(sdrsic.find("index", "green")) == [GREEN] * 3
    assert colours(sdrsic.find("index", "no red and no blue")) == [GREEN] * 3 + [PALE] * 3
    assert sdrsic.find("index", "yellow") == [] and not Path("index/layers").exists()
    assert colours(sdrsic.search("index", "without red or blue or green", top=3)) == [PALE] * 3


def test_a_choice_of_tags_needs_only_one_and_a_row_without_tags_is_judged_by_the_words(index):
    tags = [{"red": 0.9}, {"blue": 0.9}, {}, None]
    rows = [{"image": str(number), "content": "", "tags": own} for number, own in enumerate(tags)]
    Part.of(rows, unit(np.array([RED, BLUE, GREEN, BLUE], float)), [], "").write(Path("index"), "tagged")
    Manifest.read(Path("index")).model_copy(update={"parts": ["tagged"], "tags": ["red", "blue"]}).write(Path("index"))
    assert sorted(row["image"] for row in sdrsic.find("index", "red or blue")) == ["0", "1", "3"]


def test_labels_teach_a_layer_that_survives_updates_and_serves_another_index(index):
    for _ in range(3):
        asked = sdrsic.find("index", "yellow", ask=3)
        assert not any("label" in row for row in asked)
        sdrsic.find("index", "yellow", labels=sdrsic.to_geodataframe(answered(asked, PALE)))
    assert colours(sdrsic.find("index", "Yellow")) == [PALE] * 3
    Path("other").mkdir()
    write_scene("other/b.tif", [[PALE, BLUE, GREEN, RED]] * 2)
    sdrsic.index("other", "second")
    assert colours(sdrsic.find("second", "yellow", learn_from="index")) == [PALE] * 2
    sdrsic.find("index", "green", name="lawns")
    assert colours(sdrsic.find("second", "lawns", learn_from="index")) == [GREEN] * 2
    Path("in").rename("moved")
    sdrsic.index(["moved", "other"], "index", model="better")
    layer = Layer(sdrsic.Index("index"), "yellow")
    assert len(layer.labels) == 9 and colours(layer.rows(layer.found())) == [PALE] * 5
    assert colours(row for row in sdrsic.layers("index") if row["yellow"] >= 0.5) == [PALE] * 5
    assert "yellow" not in sdrsic.layers("index", forget="yellow")[0]


def test_a_spreadsheet_carries_labels_and_an_audit_to_the_command(invoke, index):
    for option in ("--ask=3", "--audit=20"):
        invoke("find", "index", "green", option, "--output=todo.csv", "--overwrite")
        rows = list(csv.DictReader(Path("todo.csv").read_text().splitlines()))
        with Path("todo.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(row | {"label": "Yes" if row["caption"] == "10 200 10" else "no"} for row in rows)
        done = invoke("find", "index", "green", "--labels=todo.csv")
        assert colours(json.loads(done.stdout)) == [GREEN] * 3
        assert ("100% of the layer is right" in done.stderr) == (option == "--audit=20")
    assert sdrsic.trust("index", "green")["missed"] == {"value": 0, "low": 0, "high": 0}


def test_an_audits_label_that_is_corrected_still_measures_the_layer_and_does_not_teach_it(index):
    layer = Layer(sdrsic.Index("index"), "green")
    first, *_ = drawn = layer.audit(6)
    layer.label(dict.fromkeys(drawn, True), audit=True)
    before = np.delete(layer.probabilities, first)
    layer.label({first: False})
    assert layer.trust()["audited"] == 6 and (np.delete(layer.probabilities, first) == before).all()


def test_two_processes_keep_each_others_labels_and_one_can_be_undone(index):
    first, second = (Layer(sdrsic.Index("index"), "../a layer", "red") for _ in range(2))
    first.label({0: True, 1: False})
    second.label({2: False, 1: None})
    assert Layer(first.index, "../a layer").labels == {0: True, 2: False}
    assert [path.parent.name for path in Path("index").rglob("*layer*.json")] == ["layers"]


def test_a_small_thing_is_found_by_its_cell_and_placed(index):
    features = np.tile(np.array(BLUE, np.float32), (2, 5))
    features[1, 9:12] = GREEN  # the third of four cells
    rows = [{"image": name, "content": name, "caption": ""} for name in "ab"]
    Part.of(rows, unit(features[:, :3]), [], "").with_features(features, Layout(3, 2, 3)).write(Path("index"), "cells")
    manifest = Manifest.read(Path("index"))
    changes = {"parts": ["cells"], "encoder": manifest.encoder | {"grid": 2, "cells": "head"}}
    manifest.model_copy(update=changes).write(Path("index"))
    best, _ = sdrsic.find("index", "green", min_probability=0)
    assert (best["image"], best["spot"]) == ("b", "0 0.5 0.5 1")


def test_the_regression_finds_the_likeliest_weights():
    rng = np.random.default_rng(0)
    inputs, offsets, labels = 5 * rng.normal(size=(30, 8)), 4 * rng.normal(size=30), rng.random(30) < 0.3
    weights = fit_logistic(inputs, offsets, labels)
    assert inputs.T @ (labels - 1 / (1 + np.exp(-offsets - inputs @ weights))) == pytest.approx(weights, abs=1e-3)


@pytest.mark.parametrize(("tiles", "share", "noise"), [(100, 0.3, 0.6), (1000, 0.05, 0.4), (1000, 0.2, 1.5)])
def test_an_audits_intervals_hold_the_truth(tiles, share, noise, monkeypatch):
    monkeypatch.setattr("sdrsic.indexing.trust.DRAWS", 500)
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        truth, ranks = rng.random(tiles) < share, rng.permutation(tiles)
        probabilities = truth + noise * rng.normal(size=tiles)
        drawn = Audit(probabilities, 0.8, ranks, {}, {}).next_rows(30)
        trust = Audit(probabilities, 0.8, ranks, {}, {row: truth[row] for row in drawn}).estimate()
        inside = probabilities >= 0.8
        inside[drawn] = truth[drawn]
        true = {"precision": round(truth[inside].mean(), 3), "missed": (truth & ~inside).sum()}
        covered.append([trust[name]["low"] <= value <= trust[name]["high"] for name, value in true.items()])
        assert trust["audited"] == 30 and trust["missed"]["high"] < 0.8 * tiles
    assert np.mean(covered, 0).min() >= 0.88


def test_an_audit_that_saw_no_miss_allows_for_none_however_large_the_index():
    probabilities, ranks = np.linspace(0.55, 0, 10_000), np.arange(10_000)
    drawn = Audit(probabilities, 0.5, ranks, {}, {}).next_rows(30)
    trust = Audit(probabilities, 0.5, ranks, {}, {row: probabilities[row] >= 0.5 for row in drawn}).estimate()
    assert trust["missed"]["low"] == 0 and trust["missed"]["value"] < 50 and trust["missed"]["high"] > 500
    trust["missed"] = {"value": 1, "low": 0, "high": 1200}
    assert "has missed about 1 tile (95% interval: 0 to 1,200)" in describe_trust(trust)


def test_an_overview_counts_tags_and_layers_in_the_whole_and_in_each_zone(invoke, index):
    sdrsic.find("index", "green", name="lawns")
    whole = sdrsic.overview("index")
    assert (whole["tiles"], whole["tags"], whole["layers"]) == (12, {"red": 0.1667}, {"lawns": 0.25})
    sentences = 'The area has 12 tiles. Some show red (17%). The layer "lawns" holds 25% of the tiles.'
    assert invoke("overview", "index").stdout == f"{sentences}\n"
    boxes = [shapely.box(500_000, -24, 500_008, 0), shapely.box(0, 0, 9, 9)]
    geopandas.GeoDataFrame({"name": ["west", "far"], "tiles": "x"}, geometry=boxes, crs=32633).to_file("zones.gpkg")
    invoke("overview", "index", "--by=zones.gpkg", "--output=out.gpkg")
    table = geopandas.read_file("out.gpkg")[["name", "zone tiles", "tiles", "tag red"]]
    assert table.to_numpy().tolist() == [["west", "x", 3, 0.3333], ["far", "x", 0, 0]]


def test_mistakes_are_named(index):
    (row, *_), stranger = sdrsic.find("index", "red", name="roofs"), {"image": "nowhere.tif", "label": True}
    for arguments, message in [
        ({"labels": [row]}, "None of the labels' rows has a `label`"),
        ({"labels": [stranger]}, r"index lacks 1 of the labelled rows, such as nowhere\.tif"),
        ({"labels": [{"label": True}]}, "such as a row without an image"),
        ({"labels": [row | {"label": True}, row | {"label": False}]}, "both yes and no"),
        ({"labels": [{"image": "in/a.tif", "label": True}]}, "lacks 1"),
        ({"labels": [row | {"width": 32, "label": True}]}, "lacks 1"),
        ({"name": "roofs"}, "is for 'red'"),
        ({"learn_from": "index"}, "has no layer 'blue'. It has: roofs"),
        ({"ask": 0}, "at least 1"),
    ]:
        with pytest.raises(sdrsic.SdrsicError, match=message):
            sdrsic.find("index", "blue", **arguments)
