"""`sdrsic train`, and the stages that its recipe adds."""

import json
import shutil

import pandas as pd
import pytest
from PIL import Image

import sdrsic as api
from sdrsic.workspace.edit import edit_yaml
from tests.helpers import save_backbone
from tests.pipeline.workspace import Workspace, ran

RUN = "my_scenes-siglip_dinov2-best-0"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, sdrsic, dataset, weights, no_java, warm):
    """The first try has no captions, and leaves the workspace whose recipe is then made tiny."""
    home = Workspace(tmp_path_factory.mktemp("home"), sdrsic, no_java | warm)
    (home.root / "My scenes").mkdir()
    assert "My scenes" in home.run("train", "My scenes", status=1).stderr
    shutil.copytree(dataset, home.root / "My scenes", dirs_exist_ok=True)
    workspace = home.at(home.root / "my_scenes-captioner")
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["encoders"]["siglip_dinov2"] = {
            **{"architecture": "transformers", "weights": str(save_backbone(home.root / "vit")), "image_size": 32},
            **{"grid": 2, "views": 2, "join": [{"architecture": "resnet18", "weights": str(weights)}]},
        }
        tiny = {"width": 16, "epochs": 4, "batch_size": 16, "learning_rate": 0.02, "members": 2, "consensus": 8}
        params["models"]["best"].update(architecture="attention", **tiny)
        params["grid"]["models"].update(plain=[], tuned=["best"])
        params["tuning"]["best"] = {"epochs": 2}
    workspace.output = home.run("train", "My scenes").stdout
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

    scores = json.loads((workspace.root / "metrics/summary.json").read_text())["my_scenes"]["siglip_dinov2"]["best"]
    assert scores["distinct"] == pytest.approx(100 * len({row["caption"] for row in scored}) / len(scored), abs=0.01)
    curves = pd.read_csv(workspace.root / f"metrics/tuning/{RUN}.csv")
    assert curves[["member", "epoch"]].values.tolist() == [[member, n] for member in (1, 2) for n in range(3)]
    assert '"attention":["' in (workspace.root / "report/index.html").read_text()
    with pytest.raises(api.SdrsicError, match="one copy of the weights for each"):
        api.load(home.root / model, weights=home.root / "vit")


def test_changing_the_tuning_does_not_train_again(trained):
    home, workspace = trained
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["tuning"]["best"]["epochs"] = 1
    done = home.run("train", "My scenes")
    stages = ran(done.stdout + done.stderr)
    assert "tune" in stages and not stages & {"extract", "train_tuned"}


def test_other_work_is_never_replaced(trained):
    home, _ = trained
    (home.root / "other" / "My scenes").mkdir(parents=True)
    assert "holds the model for" in home.run("train", "other/My scenes", status=1).stderr
    assert "did not make it" in home.run("train", "My scenes", "--workspace", "vit", status=1).stderr
    assert "would be inside" in home.run("train", ".", status=1).stderr
