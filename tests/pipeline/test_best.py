"""`sdrsic train`, and the stages that its recipe adds."""

import csv
import json
import shutil

import pandas as pd
import pytest
from PIL import Image

import sdrsic as api
from sdrsic.formats.curves import read_curves
from sdrsic.workspace.params import edit_yaml
from tests.helpers import save_backbone
from tests.pipeline.workspace import Workspace

RUN = "my_scenes-siglip2-best-0"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, sdrsic, dataset, weights, no_java, warm):
    """The first try has no captions, and leaves the workspace whose recipe is then made tiny."""
    home = Workspace(tmp_path_factory.mktemp("home"), sdrsic, no_java | warm)
    (home.root / "My scenes").mkdir()
    assert "My scenes" in home.run("train", "My scenes", status=1).stderr
    shutil.copytree(dataset, home.root / "My scenes", dirs_exist_ok=True)
    workspace = home.at(home.root / "my_scenes-captioner")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["encoders"]["siglip2"] = {
            **{"architecture": "transformers", "weights": str(save_backbone(home.root / "vit")), "image_size": 32},
            **{"grid": 2, "views": 2, "join": [{"architecture": "resnet18", "weights": str(weights)}]},
        }
        tiny = {"width": 128, "epochs": 4, "batch_size": 16, "learning_rate": 0.005, "members": 2, "consensus": 8}
        tiny |= {"min_steps": 0, "match": 2}
        params["models"]["best"].update(architecture="attention", tuning={"epochs": 1}, **tiny)
    done = home.run("train", "My scenes")
    workspace.output, workspace.errors = done.stdout, done.stderr
    return home, workspace


def test_one_command_ends_in_a_model_that_captions_as_it_was_scored(trained):
    home, workspace = trained
    model = f"my_scenes-captioner/data/models/{RUN}"
    image = workspace.output.rpartition(" caption ")[2].partition(f" --model {model}\n")[0]
    scored = json.loads((workspace.root / f"data/predictions/{RUN}/test.json").read_text())
    [row] = [row for row in scored if image.endswith(f"/{row['file_name']}")]
    done = home.run("caption", image, "--model", model, "--attention", "looks")
    assert done.stdout == row["caption"] + "\n"
    drawn = Image.open(home.root / "looks" / f"{row['file_name']}.attention.png")
    assert drawn.tobytes() == api.load(home.root / model).draw_attention(home.root / image).tobytes()

    scores = json.loads((workspace.root / "metrics/summary.json").read_text())["my_scenes"]["siglip2"]["best"]
    assert scores["distinct"] == pytest.approx(100 * len({row["caption"] for row in scored}) / len(scored), abs=0.01)
    members = read_curves(workspace.root / "metrics/curves" / RUN)
    assert [[row["epoch"] for row in rows] for rows in members] == [[1, 2, 3, 4, 5]] * 2  # the last one tunes
    assert '"attention":["' in (workspace.root / "report/index.html").read_text()
    with pytest.raises(api.SdrsicError, match="one copy of the weights for each"):
        api.load(home.root / model, weights=home.root / "vit")


def test_it_shows_a_few_lines_fits_no_topics_and_keeps_no_captions(trained):
    _, workspace = trained
    assert "left in all" in workspace.errors and "WARNING" not in workspace.errors
    assert len(workspace.errors.splitlines()) < 18 and "Running stage" not in workspace.output
    assert not (workspace.root / "data/models" / RUN / "neighbours.safetensors").exists()  # the user's captions
    assert not {"topics", "summarizers"} & {path.name for path in (workspace.root / "data").iterdir()}


def test_the_loop_of_captioning_correcting_and_training_again(trained):
    home, _ = trained
    first = f"my_scenes-captioner/data/models/{RUN}"
    home.run("caption", "My scenes/imgs", "--model", first, "--confidence", "--output", "captions.csv")
    with (home.root / "captions.csv").open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: float(row["confidence"]))
    for row in rows[:3]:
        row["caption"] = "A zebra."
    pd.DataFrame(rows).to_csv(home.root / "captions.csv", index=False)
    done = home.run("train", "captions.csv", "--from", first)
    assert "Found 3 corrected rows among 50" in done.stderr and "writes 3 of the 3 corrections" in done.stderr
    assert "Of 47 other rows" in done.stderr and "is better" not in done.stderr and "--from ready" not in done.stderr
    (folder,) = home.root.glob("captions-captioner/data/models/*")
    old, new = api.load(home.root / first), api.load(folder)
    captions = new.caption_many(home.root / row["image"] for row in rows)
    assert captions[:3] == ["a zebra"] * 3 and captions.count("a zebra") < 12
    before, after = (pd.DataFrame(one.describe(home.root / row["image"] for row in rows[3:])) for one in (old, new))
    assert abs((after.confidence - before.confidence).median()) < 0.1
    assert new.captioner.encoder["preprocessing"] == old.captioner.encoder["preprocessing"]


def test_a_model_outlasts_a_failed_training_and_the_one_before_can_be_recovered(trained, monkeypatch, capsys):
    home, workspace = trained
    monkeypatch.chdir(home.root)
    for name, value in home.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delattr("os.chdir")  # which training must do without
    model, before = workspace.root / "data/models" / RUN, workspace.contents("data/models")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["models"]["best"].update(epochs=1, members=1, tuning={"samples": 10**14})
    with pytest.raises(api.SdrsicError, match=r"^There is not enough memory[^\n]*$"):
        api.train("My scenes")
    assert workspace.contents("data/models") == before

    with edit_yaml(workspace.root / "params.yaml") as params:
        del params["models"]["best"]["tuning"]
    new = api.train("My scenes")
    said = capsys.readouterr().err
    assert "A: the model before\nB: the new model" in said and "add --from ready" in said
    assert new.folder == model and new.caption("My scenes/imgs/demo_0.png")
    assert sorted(workspace.contents("data/previous").values()) == sorted(before.values())
    assert workspace.contents("data/models") != before


def test_other_work_is_never_replaced(trained):
    home, _ = trained
    (home.root / "other" / "My scenes").mkdir(parents=True)
    assert "holds the model for" in home.run("train", "other/My scenes", status=1).stderr
    assert "did not make it" in home.run("train", "My scenes", "--workspace", "vit", status=1).stderr
    assert "would be inside" in home.run("train", ".", status=1).stderr
