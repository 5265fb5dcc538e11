import json
import shutil
from pathlib import Path

import pytest

from sdrsic.workspace.params import edit_yaml
from tests.pipeline.workspace import CLOSING, ran, recipe, stages_of

RESULTS = "metrics", "data/models", "report"
TRAINED = "data/trained", "metrics/curves"


def test_a_branch_diffs_briefly_even_in_a_bare_clone_and_going_back_trains_nothing(small, tmp_path):
    before = small.contents(*RESULTS)
    printed = small.shell(recipe("Comparing branches", edit="/^  nic:/,/beam/s/epochs: 12/epochs: 1/"))
    assert ran(printed) == stages_of("plain") | CLOSING

    small.shell(f"git clone -q . {tmp_path / 'clone'}")
    clone = small.at(tmp_path / "clone")
    params, metrics = (clone.shell(f"dvc {kind} diff main").strip().splitlines() for kind in ("params", "metrics"))
    assert [line.split() for line in params[1:]] == [["params.yaml", "models.nic.epochs", "12", "1"]]
    assert 2 <= len(metrics[1:]) <= 2 * 9  # two splits of six scores and three habits
    assert all("tiny.resnet18.nic." in line and line in printed for line in metrics[1:])
    assert "tiny.resnet18.nic.cider" in clone.shell("dvc metrics diff main --targets metrics/by_topic.json")
    plots = json.loads(clone.shell("dvc plots diff main --json"))
    assert "errors" not in plots
    assert sorted(plots["data"]["metrics/curves/tiny-resnet18-nic-0/plots/metrics/val_cider.tsv"][0]["revisions"]) == [
        "main",
        "workspace",
    ]

    small.shell("git checkout main -- params.yaml")
    assert small.repro() == {"export_plain", "score_plain", "by_topic_plain", "summary", "summary_by_topic"}
    assert small.contents(*RESULTS) == before
    assert small.shell("git diff main --stat") == ""


def test_experiments_run_in_place_and_from_the_queue(small):
    images = small.contents("data/raw/tiny")
    small.shell("git add -A && git commit -qm Baseline")
    small.shell(recipe("Experiments"))
    found = {}
    for experiment in json.loads(small.shell("dvc exp show --json"))[1]["experiments"]:
        data = experiment["revs"][0]["data"]
        nic = data["params"]["params.yaml"]["data"]["models"]["nic"]
        found[nic["beam"], nic["dropout"]] = data["metrics"]["metrics/validation.json"]["data"]["tiny"]["resnet18"]
    assert sorted(found) == [(1, 0.1), (1, 0.2), (1, 0.3)]
    assert len({json.dumps(scores) for scores in found.values()}) > 1
    assert small.contents("data/raw/tiny") == images


def with_seeds(workspace):
    with edit_yaml(workspace.root / "params.yaml") as params:
        params["grid"]["seeds"] = [0, 1]
    return workspace


@pytest.fixture(scope="module")
def serial(nic_alone, tmp_path_factory, dataset):
    workspace = with_seeds(nic_alone.copy(tmp_path_factory.mktemp("serial"), dataset))
    workspace.repro("train_plain")
    return workspace.contents(*TRAINED)


def test_cells_from_the_queue_give_the_serial_runs_models(small, serial):
    *cells, last = recipe("On one machine").splitlines()
    with_seeds(small).shell("\n".join(cells))
    assert ran(small.shell(f"{last} train_plain")) == set()
    assert small.contents(*TRAINED) == serial


def test_cells_in_clones_give_the_serial_runs_models(small, serial, tmp_path):
    slurm = shutil.copytree(Path(__file__).with_name("slurm"), tmp_path / "slurm")
    cluster = with_seeds(small).at(small.root, PATH=f"{slurm}:{small.env['PATH']}")
    (cluster.root / "cell.sh").write_text(recipe("On a cluster"))
    *cells, last = recipe("On a cluster", 1).splitlines()
    assert ran(cluster.shell("\n".join(cells))) == {"train_plain"}
    assert ran(cluster.shell(f"{last} train_plain")) == set()
    assert cluster.contents(*TRAINED) == serial
