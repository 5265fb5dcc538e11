"""Models that are tested on another dataset than their own, or that learn from two."""

import json

import pytest

import sdrsic as api
from sdrsic.data.demo import write_dataset
from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import CLOSING

TRANSFERRED = "tiny-resnet18-nic-from-other-0"


def read(workspace, path):
    return json.loads((workspace.root / path).read_text())


@pytest.fixture(scope="module")
def both(nic_alone, tmp_path_factory, dataset):
    """The dataset `other` begins with the same fifty images, but its captions and the order of its bands differ."""
    folder = tmp_path_factory.mktemp("both")
    workspace = nic_alone.copy(folder, dataset)
    write_dataset(folder / "other", images=70)
    captions = folder / "other/dataset.json"
    captions.write_text(captions.read_text().replace('"raw": "', '"raw": "Behold '))
    workspace.run("add", "other", folder / "other", "--bands", "3,2,1")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["grid"]["models"]["transfer"] = [{"model": "nic", "train": "other", "test": "tiny"}]
    assert {"check_transfer", "decode_transfer", "score_transfer", "by_topic_transfer", *CLOSING} < workspace.repro()
    return workspace


def test_one_line_of_the_grid_tests_a_model_on_another_dataset_and_trains_nothing_twice(both):
    assert [line for line in both.output.splitlines() if "Running stage 'train" in line] == [
        "Running stage 'train_plain@other-resnet18-nic-0':"
    ]
    rows = read(both, f"data/predictions/{TRANSFERRED}/test.json")
    model = api.load(both.root / "data/models/other-resnet18-nic-0", bands=[1, 2, 3])  # as `tiny` is read
    captions = model.caption_many(both.root / "data/raw/tiny/imgs" / row["file_name"] for row in rows)
    assert [row["caption"] for row in rows] == captions and all(text.startswith("behold") for text in captions)

    scores = read(both, "metrics/summary.json")["tiny"]["resnet18"]
    assert list(scores) == ["nic", "nic-from-other"] and scores["nic-from-other"]["copied"] > 0
    assert "nic-from-other" in (both.root / "report/tables.md").read_text()
    assert "nic-from-other" in both.run("compare", "nic", "nic-from-other").stdout
    checked = read(both, "metrics/transfers/tiny-nic-from-other.json")
    assert checked["seen_images"] == {"val": 0, "test": 0} and "read with the bands 3,2,1" in checked["notes"][0]


def test_a_pooled_model_learns_from_both_datasets_and_its_search_is_scored(both):
    with edit_yaml(both.root / "params.yaml") as params:
        params["models"]["both"] = dict(params["models"]["nic"], epochs=4, match=2)
        params["grid"]["models"].update(pooled=["both"])
        params["recall"] = ["both"]
    run = "tiny-resnet18-both-0"
    assert {"pool", "train_pooled", "score_pooled", "recall"} <= both.repro(f"score_pooled@{run}", f"recall@{run}")
    assert {"behold", "<from other>"} <= set(read(both, f"data/models/{run}/model.json")["vocabulary"])
    assert 0 < read(both, f"metrics/recall/{run}.json")["test"]["mean_recall"] <= 100

    (both.root / "data/features/unrelated.h5").write_text("another encoder's")
    assert both.repro(f"train_pooled@{run}") == {"pool"}
