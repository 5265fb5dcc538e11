import json
import shutil
import subprocess
import sys

from PIL import Image

from sdrsic.workspace.dvc import run_dvc
from sdrsic.workspace.edit import edit_yaml
from tests.helpers import STAGES


def stages_of(family):
    return {f"{stage}_{family}" for stage in ("train", "decode", "score", "by_topic")}


def recaption(workspace, split):
    path = workspace.root / "data/raw/tiny/dataset.json"
    content = json.loads(path.read_text())
    for image in content["images"]:
        if image["split"] == split:
            image["sentences"][0]["raw"] = "A zebra by the river ."
    path.write_text(json.dumps(content))


def test_second_run_does_nothing_though_the_data_has_moved_and_the_code_links_are_gone(workspace):
    (workspace.root / "sdrsic").unlink()
    (workspace.root / "stages").unlink()
    assert workspace.repro() == set()
    assert "resnet18 sdrsic" in workspace.output


def test_caption_edit_reruns_neither_extraction_nor_pretraining(workspace):
    recaption(workspace, "train")
    ran = workspace.repro()
    assert len(ran) == STAGES - 2
    assert not ran & {"extract", "pretrain"}


def test_image_edit_reruns_extraction(workspace):
    Image.new("RGB", (64, 64), "red").save(workspace.root / "data/raw/tiny/imgs/demo_0.png")
    ran = workspace.repro()
    assert {"ingest", "extract", "train_plain", "train_guided"} <= ran
    assert not ran & {"tokenize", "pretrain", "summarize", "topics"}


def test_change_to_one_model_reruns_only_its_stages_and_the_summary(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["sdrsic"].update(width=8, epochs=1)
        params["models"]["sdrsic"]["guidance"].update(mix="logits", common_vocabulary=500)
    assert workspace.repro() == stages_of("guided") | {"summary"}
    assert "officials" in (workspace.root / "data/models/tiny-resnet18-sdrsic-news-0/model.json").read_text()


def test_number_of_topics_reruns_only_what_uses_topics(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["topics"]["count"] = 3
    others = {"topics", "decode_by_topic", "by_topic_plain", "by_topic_guided", "summary"}
    assert workspace.repro() == stages_of("topic") | others
    assert len((workspace.root / "metrics/topics/tiny.csv").read_text().splitlines()) == 1 + 3


def test_decoder_edit_reruns_no_extraction(workspace):
    link = workspace.root / "sdrsic"
    code = link.resolve()
    link.unlink()
    shutil.copytree(code, link)
    with (link / "captioners/nic.py").open("a") as file:
        file.write("# edited\n")
    # The models come out byte for byte the same, so nothing is scored again.
    assert workspace.repro() == {"train_plain", "train_guided", "decode_plain", "decode_guided"}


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


def test_a_clone_without_the_images_trains_from_the_remote(workspace, tmp_path):
    def call(*command):
        subprocess.run(command, cwd=workspace.root, check=True, capture_output=True)

    call(sys.executable, "-m", "dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    call(sys.executable, "-m", "dvc", "push")
    call("git", "add", "--all")
    call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--message", "Run")
    call("git", "clone", ".", tmp_path / "clone")
    workspace.root = tmp_path / "clone"
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["nic"].update(width=8, epochs=1)

    assert "--pull --allow-missing" in workspace.run("repro", status=1).stderr
    assert workspace.repro("--pull", "--allow-missing") == stages_of("plain") | {"summary"}
