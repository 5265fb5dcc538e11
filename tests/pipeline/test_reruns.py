import json
import os

import h5py
import numpy as np
import torchvision
from PIL import Image
from safetensors.torch import save_file

from sdrsic.runtime.dvc import run_dvc
from sdrsic.runtime.files import sha256
from sdrsic.workspace.params import edit_yaml
from tests.data.folders import parquet, picture, write
from tests.pipeline.workspace import CLOSING, STAGES, ran, stages_of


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
        f"{stage}_{family}" for stage in ("train", "export", "score") for family in ("plain", "guided", "topic")
    }


def features_of(workspace):
    with h5py.File(workspace.root / "data/features/tiny-resnet18.h5") as file:
        return dict(zip(file["ids"].asstr(), file["features"][:], strict=True))


def assert_fresh(workspace):
    """The features are those of an extraction that reuses nothing."""
    reused = features_of(workspace)
    assert workspace.repro("--force", "--single-item", "extract") == {"extract"} and "reus" not in workspace.errors
    fresh = features_of(workspace)
    assert reused.keys() == fresh.keys()
    np.testing.assert_allclose(list(reused.values()), list(fresh.values()), rtol=1e-4, atol=1e-4)


def test_the_encoder_sees_only_images_that_were_added_or_replaced(workspace):
    folder = workspace.root / "data/raw/tiny"
    content = json.loads((folder / "dataset.json").read_text())
    content["images"][1]["filename"] = "added.png"
    (folder / "dataset.json").write_text(json.dumps(content))
    (folder / "imgs/demo_1.png").unlink()
    for name, colour in (("demo_0.png", "red"), ("added.png", "blue")):
        Image.new("RGB", (64, 64), colour).save(folder / "imgs" / name)
    assert workspace.repro("extract") == {"ingest", "extract"}
    assert "48 of 50" in workspace.errors
    assert {"train_plain", "train_guided", "train_topic", "thumbnails"} <= stale(workspace)
    assert_fresh(workspace)


def test_only_the_new_network_runs_when_one_is_joined(workspace):
    before, other = features_of(workspace), workspace.root / "data/other.safetensors"
    save_file(torchvision.models.resnet18(zero_init_residual=True).state_dict(), other)
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["encoders"]["resnet18"]["join"] = [{"architecture": "resnet18", "weights": "data/other.safetensors"}]
    assert workspace.repro("extract") == {"extract"}
    assert "50 of 50" in workspace.errors
    assert all(np.array_equal(row[:512], before[name]) for name, row in features_of(workspace).items())
    assert_fresh(workspace)


def test_an_image_replaced_by_one_of_its_size_and_time_is_found_by_content(small):
    image = small.root / "data/raw/tiny/imgs/demo_0.png"

    def paint(colour):
        Image.new("RGB", (8, 8), colour).save(image, compress_level=0)
        os.utime(image, (1e9, 1e9))
        return image.stat().st_size

    size = paint("red")
    assert small.repro("ingest") == {"ingest"}
    assert paint("blue") == size
    assert small.repro("ingest") == set()
    assert small.repro("--check-content", "ingest") == {"ingest"}
    assert small.repro("ingest") == set()
    assert sha256(image) in (small.root / "data/datasets/tiny/images.csv").read_text()


def test_plain_dvc_notices_a_changed_parquet_dataset(small, tmp_path):
    def upload(count):
        rows = ({"image": {"bytes": picture(n), "path": f"{n}.png"}, "text": "land"} for n in range(count))
        return write(tmp_path / "packed", {"all.parquet": parquet(rows)})

    small.run("add", "tiny", upload(20))
    assert small.repro("ingest") == {"ingest"}
    upload(25)
    assert ran(small.shell("dvc repro extract")) == {"ingest", "extract"}
    assert len(features_of(small)) == 25
    upload(20)  # DVC has this in its run cache
    small.shell("dvc repro ingest")
    assert len(list(small.root.glob("data/unpacked/tiny/images/*"))) == 20


def test_a_new_search_decodes_and_scores_and_never_trains(workspace):
    trained = workspace.contents("data/trained", "metrics/curves")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["nic"].update(beam=1, max_length=3, length_power=1)
        params["models"]["sdrsic"].update(consensus=4)
        params["models"]["topic"].update(repeat_penalty=0, stress=[1])
    stages = workspace.repro()
    assert {"export_plain", "export_guided", "export_topic", "decode_plain", "score_plain", "report"} <= stages
    assert all(stage.startswith(("export", "decode", "score", "by_topic", *CLOSING)) for stage in stages)
    assert workspace.contents("data/trained", "metrics/curves") == trained
    rows = json.loads((workspace.root / "data/predictions/tiny-resnet18-nic-0/test.json").read_text())
    assert max(len(row["caption"].split()) for row in rows) == 3
    assert not (workspace.root / "data/previous").exists()

    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["nic"]["selection"] = {"beam": 1}
    assert workspace.repro("train_plain", "train_topic") == {"train_plain"}


def test_change_to_one_model_reruns_only_its_stages_and_the_summary(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["sdrsic"].update(width=8, epochs=1, members=2, tuning={"epochs": 1})
        params["models"]["sdrsic"]["guidance"].update(mix="logits", common_vocabulary=500)
    assert workspace.repro() == stages_of("guided") | CLOSING
    about = json.loads((workspace.root / "data/models/tiny-resnet18-sdrsic-news-0/model.json").read_text())
    assert "officials" in about["vocabulary"]
    assert len(about["training"]["epoch"]) == 2 and about["training"]["tuning"]["epochs"] == 1


def test_number_of_topics_reruns_only_what_uses_topics(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["topics"]["count"] = 3
    others = {"topics", "decode_by_topic", "by_topic_plain", "by_topic_guided", *CLOSING}
    assert workspace.repro() == stages_of("topic") | others
    assert len((workspace.root / "metrics/topics/tiny.csv").read_text().splitlines()) == 1 + 3


def test_messages_progress_and_the_command_rerun_nothing_and_the_reports_code_only_the_report(workspace):
    workspace.edit_code("encoders/weights.py", "Could not download", "Failed to fetch")
    workspace.edit_code("imagery/sources.py", "is damaged or not an image", "is no picture")
    workspace.edit_code("training/fit.py", "at most {left} left", "done within {left}")
    workspace.edit_code("runtime/progress.py", "LOG_INTERVAL = 20.0", "LOG_INTERVAL = 5.0")
    workspace.edit_code("cli/pipeline.py", "Made the workspace", "Created")
    assert workspace.repro() == set()
    workspace.edit_code("report/page.py", "scores are meaningless", "scores mean nothing")
    assert workspace.repro() == {"report"}


def test_a_models_code_reruns_no_extraction_and_what_comes_out_the_same_is_not_scored_again(small):
    small.edit_code("models/nic.py", "class NicSettings", "UNUSED = 1\n\n\nclass NicSettings")
    assert small.repro() == {"train_plain", "export_plain", "decode_plain"}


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
