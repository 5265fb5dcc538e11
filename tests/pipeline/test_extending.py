"""docs/extending.md, followed as it is written."""

import json
from pathlib import Path

from ruamel.yaml import YAML

from sdrsic.workspace.params import edit_yaml
from tests.helpers import tutorial
from tests.pipeline.workspace import CLOSING, stages_of


def test_an_own_decoder_a_retrieval_model_and_outside_results_become_rows_and_nothing_else_trains(small):
    small = small.quick()
    root, yaml = small.root, YAML(typ="safe")
    (root / "decoders/gru.py").write_text((Path(__file__).parents[1] / "models/gru.py").read_text())
    results = json.loads((root / "data/predictions/tiny-resnet18-nic-0/test.json").read_text())
    typed = [{"image_id": row["image_id"], "caption": f"{row['caption'].capitalize()}."} for row in results]
    (root / "other.json").write_text(json.dumps(typed))
    with edit_yaml(root / "params.yaml") as params:
        params["models"].update(yaml.load(tutorial("yaml").replace("soft", "gru")))
        params["models"]["gru"].update(width=32, epochs=3, batch_size=16, learning_rate=0.02)
        params["grid"]["models"].update(plain=["nic", "gru"], retrieval=["nearest"])
        params["grid"]["models"].update(yaml.load(tutorial("yaml", 1).replace("ucm", "tiny")))

    outside = {"outside", "score_outside", "by_topic_outside"}
    assert small.repro() - CLOSING == stages_of("plain") | stages_of("retrieval") | outside
    assert "Running stage 'train_plain@tiny-resnet18-nic-0'" not in small.output
    summary = json.loads((root / "metrics/summary.json").read_text())["tiny"]
    assert list(summary["resnet18"]) == ["nic", "gru", "nearest"]
    assert summary["outside"] == {"other": summary["resnet18"]["nic"]}
    assert all(row in small.output for row in ("resnet18 gru", "resnet18 nearest", "outside other"))

    for model in ("data/models/tiny-resnet18-gru-0", "data/models/tiny-resnet18-nearest-0"):
        first = json.loads((root / model.replace("models", "predictions") / "test.json").read_text())[0]
        captioned = small.run("caption", f"data/raw/tiny/imgs/{first['file_name']}", "--model", model)
        assert captioned.stdout == f"{first['caption']}\n"
