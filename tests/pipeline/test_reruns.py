import json
import shutil

from PIL import Image

from sdrsic.runtime.dvc import run_dvc
from sdrsic.workspace.edit import edit_yaml
from tests.pipeline.workspace import STAGES, stages_of


def recaption(workspace, split):
    path = workspace.root / "data/raw/tiny/dataset.json"
    content = json.loads(path.read_text())
    for image in content["images"]:
        if image["split"] == split:
            image["sentences"][0]["raw"] = "A zebra by the river ."
    path.write_text(json.dumps(content))


def stale(workspace):
    """The stages whose own inputs have changed."""
    return {name.partition("@")[0] for name in json.loads(workspace.shell("dvc status --json"))}


def test_second_run_does_nothing_though_the_data_has_moved_and_the_code_links_are_gone(workspace):
    (workspace.root / "sdrsic").unlink()
    (workspace.root / "stages").unlink()
    assert workspace.repro() == set()
    assert "resnet18 sdrsic" in workspace.output


def test_caption_edit_reruns_no_extraction_pretraining_or_thumbnails(workspace):
    recaption(workspace, "train")
    assert workspace.repro("extract", "pretrain", "tokenize") == {"ingest", "tokenize"}
    assert stale(workspace) == {"stamp", "summarize", "topics"} | {
        f"{stage}_{family}" for stage in ("train", "score") for family in ("plain", "guided", "topic")
    }


def test_image_edit_reruns_extraction(workspace):
    Image.new("RGB", (64, 64), "red").save(workspace.root / "data/raw/tiny/imgs/demo_0.png")
    assert workspace.repro("extract", "summarize", "topics") == {"ingest", "extract"}
    assert {"train_plain", "train_guided", "train_topic", "thumbnails"} <= stale(workspace)


def test_change_to_one_model_reruns_only_its_stages_and_the_summary(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["sdrsic"].update(width=8, epochs=1)
        params["models"]["sdrsic"]["guidance"].update(mix="logits", common_vocabulary=500)
    assert workspace.repro() == stages_of("guided") | {"summary", "report"}
    assert "officials" in (workspace.root / "data/models/tiny-resnet18-sdrsic-news-0/model.json").read_text()


def test_number_of_topics_reruns_only_what_uses_topics(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["topics"]["count"] = 3
    others = {"topics", "decode_by_topic", "by_topic_plain", "by_topic_guided", "summary", "report"}
    assert workspace.repro() == stages_of("topic") | others
    assert len((workspace.root / "metrics/topics/tiny.csv").read_text().splitlines()) == 1 + 3


def test_decoder_edit_reruns_no_extraction(workspace):
    link = workspace.root / "sdrsic"
    code = link.resolve()
    link.unlink()
    shutil.copytree(code, link)
    with (link / "captioners/nic.py").open("a") as file:
        file.write("# edited\n")
    assert stale(workspace) == {"train_plain", "train_guided", "decode_plain", "decode_guided"}
    # The model comes out byte for byte the same, so nothing is scored again.
    assert workspace.repro("score_plain") == {"train_plain", "decode_plain"}


def test_changing_test_captions_changes_no_prediction_even_when_everything_is_rerun(workspace):
    folders = "data/features", "data/summarizers", "data/summaries", "data/topics", "data/models", "data/predictions"
    before, summary = workspace.contents(*folders), (workspace.root / "metrics/summary.json").read_text()
    recaption(workspace, "test")
    assert len(workspace.repro("--force")) == STAGES
    assert workspace.contents(*folders) == before
    assert (workspace.root / "metrics/summary.json").read_text() != summary


def test_plain_dvc_refuses_a_bad_parameter_before_any_work(workspace, capfd):
    recaption(workspace, "train")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["sdrsic"]["beam"] = 0
    assert run_dvc(["repro"], workspace.root) != 0
    printed = "".join(capfd.readouterr())
    assert "models.sdrsic.beam is 0" in printed
    assert printed.count("Running stage") == 1
