import json
import os

import h5py
import numpy as np
import torchvision
from PIL import Image
from safetensors.torch import save_file

from sdrsic.workspace.params import edit_yaml
from tests.data.folders import parquet, picture, write
from tests.pipeline.workspace import CLOSING, ran, stages_of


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


def test_only_new_images_and_a_newly_joined_network_are_encoded(workspace):
    before, other = features_of(workspace), workspace.root / "data/other.safetensors"
    save_file(torchvision.models.resnet18(zero_init_residual=True).state_dict(), other)
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["encoders"]["resnet18"]["join"] = [{"architecture": "resnet18", "weights": "data/other.safetensors"}]
    folder = workspace.root / "data/raw/tiny"
    content = json.loads((folder / "dataset.json").read_text())
    content["images"][1]["filename"] = "added.png"
    (folder / "dataset.json").write_text(json.dumps(content))
    (folder / "imgs/demo_1.png").unlink()
    for name, colour in (("demo_0.png", "red"), ("added.png", "blue")):
        Image.new("RGB", (64, 64), colour).save(folder / "imgs" / name)
    assert workspace.repro("extract") == {"ingest", "extract"}
    assert "48 of 50 images, of which 48 still need a network" in workspace.errors
    assert {"train_plain", "train_guided", "train_topic", "thumbnails"} <= stale(workspace)
    reused = features_of(workspace)
    assert all(np.array_equal(reused[f"demo_{n}.png"][:512], before[f"demo_{n}.png"]) for n in range(2, 50))
    assert workspace.repro("--force", "--single-item", "extract") == {"extract"} and "reus" not in workspace.errors
    fresh = features_of(workspace)
    assert reused.keys() == fresh.keys()
    np.testing.assert_allclose(list(reused.values()), list(fresh.values()), rtol=1e-4, atol=1e-4)


def test_two_images_of_one_size_and_time_that_swap_contents_are_noticed(small):
    images = [small.root / f"data/raw/tiny/imgs/demo_{number}.png" for number in (0, 1)]

    def paint(*colours):
        for image, colour in zip(images, colours, strict=True):
            Image.new("RGB", (8, 8), colour).save(image, compress_level=0)
            os.utime(image, (1e9, 1e9))
        assert small.repro("ingest") == {"ingest"}
        return [(image.stat().st_size, image.stat().st_ino) for image in images], small.contents("data/datasets")

    (stamps, before), (same, after) = paint("red", "blue"), paint("blue", "red")
    assert stamps == same and before != after


def test_plain_dvc_notices_a_changed_parquet_dataset(small, tmp_path):
    def upload(count):
        rows = ({"image": {"bytes": picture(n), "path": f"{n}.png"}, "text": "land"} for n in range(count))
        return write(tmp_path / "packed", {"all.parquet": parquet(rows)})

    small.run("add", "tiny", upload(20))
    assert small.repro("ingest") == {"ingest"}
    upload(25)
    assert ran(small.shell("dvc repro ingest")) == {"ingest"}
    assert len((small.root / "data/datasets/tiny/images.csv").read_text().splitlines()) == 1 + 25
    upload(20)  # DVC has this in its run cache
    small.shell("dvc repro ingest")
    assert len(list(small.root.glob("data/unpacked/tiny/images/*"))) == 20


def test_a_new_search_decodes_and_never_trains(workspace):
    trained = workspace.contents("data/trained", "metrics/curves")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["nic"].update(beam=1, max_length=3, length_power=1)
        params["models"]["sdrsic"].update(consensus=4)
        params["models"]["topic"].update(repeat_penalty=0, stress=[1])
    exports = {"export_plain", "export_guided", "export_topic"}
    assert workspace.repro(*exports, "decode_plain") == exports | {"decode_plain"}
    assert workspace.contents("data/trained", "metrics/curves") == trained
    rows = json.loads((workspace.root / "data/predictions/tiny-resnet18-nic-0/test.json").read_text())
    assert max(len(row["caption"].split()) for row in rows) == 3
    assert not (workspace.root / "data/previous").exists()

    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["nic"]["selection"] = {"beam": 1}
    assert workspace.pending("train_plain", "train_topic") == ({"train_plain"}, set())


def test_change_to_one_model_reruns_only_its_stages_as_a_dry_run_foretells(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["sdrsic"].update(width=8, epochs=1, members=2, tuning={"epochs": 1})
        params["models"]["sdrsic"]["guidance"].update(mix="logits", common_vocabulary=500)
    committed = workspace.contents("metrics"), (workspace.root / "dvc.lock").read_bytes()
    assert workspace.pending() == ({"train_guided"}, stages_of("guided") - {"train_guided"} | CLOSING)
    assert (workspace.contents("metrics"), (workspace.root / "dvc.lock").read_bytes()) == committed
    assert workspace.repro("export_guided", "export_plain", "export_topic") == {"train_guided", "export_guided"}
    about = json.loads((workspace.root / "data/models/tiny-resnet18-sdrsic-news-0/model.json").read_text())
    assert "officials" in about["vocabulary"]
    assert len(about["training"]["epoch"]) == 2 and about["training"]["tuning"]["epochs"] == 1


def test_number_of_topics_reruns_only_what_uses_topics(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["topics"]["count"] = 3
    others = {"decode_by_topic", "by_topic_plain", "by_topic_guided", *CLOSING}
    assert workspace.pending() == ({"topics"}, stages_of("topic") | others)


def test_paths_and_messages_rerun_nothing_and_a_metric_only_the_scoring(small):
    small.edit_code("workspace/paths.py", '"data/previous"', '"data/earlier"')
    small.edit_code("training/fit.py", "at most {left} left", "done within {left}")
    for file in ("runtime/progress.py", "cli/pipeline.py", "indexing/__init__.py"):
        small.edit_code(file, "", "UNUSED = 1\n")
    assert small.repro() == set()
    small.edit_code("metrics/bleu.py", "", "UNUSED = 1\n")
    assert small.pending() == ({"score_plain", "by_topic_plain", "report"}, {"summary", "summary_by_topic"})


def test_a_models_code_reruns_no_extraction_and_what_comes_out_the_same_is_not_scored_again(small):
    small.edit_code("models/nic.py", "class NicSettings", "UNUSED = 1\n\n\nclass NicSettings")
    assert small.repro() == {"train_plain", "export_plain", "decode_plain"}


def test_changing_test_captions_changes_no_prediction_even_when_everything_is_rerun(workspace):
    folders = "data/features", "data/summarizers", "data/summaries", "data/topics", "data/models", "data/predictions"
    before, tokens = workspace.contents(*folders), workspace.contents("data/tokens")
    recaption(workspace, "test")
    stages = workspace.repro("--force", "decode_plain", "decode_guided", "decode_topic")
    assert {"extract", "pretrain", "topics", "train_plain", "train_guided", "train_topic"} <= stages
    assert workspace.contents(*folders) == before and workspace.contents("data/tokens") != tokens


def test_plain_dvc_refuses_a_bad_parameter_before_any_work(workspace):
    recaption(workspace, "train")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["sdrsic"]["beam"] = 0
    printed = workspace.shell("dvc repro", fails=True)
    assert "models.sdrsic.beam is 0" in printed
    assert printed.count("Running stage") == 1
