import json

from sdrsic.data.demo import write_dataset
from sdrsic.workspace.params import edit_yaml


def test_a_pooled_model_learns_from_both_datasets_and_its_search_is_scored(small, tmp_path):
    write_dataset(tmp_path / "other", images=70)  # its first fifty are the same images
    captions = tmp_path / "other/dataset.json"
    captions.write_text(captions.read_text().replace('"raw": "', '"raw": "Behold '))
    small.run("add", "other", tmp_path / "other")
    with edit_yaml(small.root / "params.yaml") as params:
        params["models"]["both"] = dict(params["models"]["nic"], epochs=4, match=2)
        params["grid"]["models"].update(plain=[], pooled=["both"])
        params["recall"] = ["both"]
    run = "tiny-resnet18-both-0"
    assert {"pool", "train_pooled", "score_pooled", "recall"} <= small.quick().repro(
        f"score_pooled@{run}", f"recall@{run}"
    )
    words = json.loads((small.root / f"data/models/{run}/model.json").read_text())["vocabulary"]
    assert {"behold", "<from other>"} <= set(words)
    assert 0 < json.loads((small.root / f"metrics/recall/{run}.json").read_text())["test"]["mean_recall"] <= 100

    (small.root / "data/features/unrelated.h5").write_text("another encoder's")
    assert small.repro(f"train_pooled@{run}") == {"pool"}
