import csv
import io
import json
from pathlib import Path

import pytest
from PIL import Image

from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import exclusive
from tests.helpers import room_for
from tests.imagery.rasters import UTM, noise, write_raster


@pytest.fixture
def folder(invoke, stub):
    """Seven images, and a bad file as the second."""
    Path("in").mkdir()
    for number in range(8):
        Image.new("RGB", (4, 4), (number, 0, 0)).save(f"in/{number}.png")
    Path("in/1.png").write_text("not an image")


def test_a_bad_file_is_reported_and_the_rest_are_done_in_batches(invoke, stub, folder):
    done = invoke("in", "--format=json", status=1)
    rows = [{"image": f"in/{number}.png", "caption": f"{number} 0 0"} for number in (0, 2, 3, 4, 5, 6, 7)]
    assert done.stdout == json.dumps(rows, indent=2) + "\n"
    assert "in/1.png is damaged" in done.stderr and stub.batches == [2, 2, 2, 1]


def test_printed_captions_come_before_the_run_ends(invoke, stub, folder):
    stub.stop_at = 1
    assert invoke("in", status=130).stdout == "in/0.png\t0 0 0\nin/2.png\t2 0 0\n"


@pytest.mark.parametrize("style", ["text", "csv", "json", "coco"])
def test_a_resumed_folder_equals_an_unbroken_one_and_remembers_its_errors(invoke, stub, folder, style):
    expected = invoke("in", f"--format={style}", status=1).stdout_bytes
    command = ("in", f"--format={style}", "--output=out/captions")
    stub.batches, stub.stop_at = [], 2
    invoke(*command, status=130)
    for notice in ("resuming after 5 of 8", "already complete"):
        done = invoke(*command, status=1)
        assert notice in done.stderr and "in/1.png is damaged" in done.stderr
        assert Path("out/captions").read_bytes() == expected and stub.batches == [2, 2, 2, 1]


@pytest.mark.parametrize("stop_at", [0, 1, 3])
def test_resumed_scenes_equal_unbroken_ones_even_if_killed_while_writing(invoke, stub, stop_at):
    values = noise(32, 48, 3, high=3000, dtype="uint16")
    values[:16, 16:32] = 0
    scenes = [write_raster(name, values, **UTM) for name in ("a.tif", "b.tif")]
    expected, out = invoke(*scenes, "--format=geojson").stdout_bytes, Path("out.geojson")
    stub.batches, stub.stop_at = [], stop_at
    invoke(*scenes, f"--output={out}", status=130)
    if stop_at:
        assert len(json.loads(out.read_bytes())["features"]) == 2 * stop_at
    out.write_bytes(out.read_bytes()[:-4] + b',\n{"type": "Feat' * 1000)
    invoke(*scenes, f"--output={out}")
    assert out.read_bytes() == expected and sum(stub.batches) == 10


def test_a_full_disk_loses_nothing(invoke, stub, folder):
    expected = invoke("in", "--format=json", status=1).stdout_bytes
    with room_for(len(expected) - 20), pytest.raises(SdrsicError, match=r"out\.json"):
        invoke("in", "--output=out.json")
    assert "resuming" in invoke("in", "--output=out.json", status=1).stderr
    assert Path("out.json").read_bytes() == expected


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda: Path(".out.csv.progress").unlink(), [], "already exists"),
        (lambda: Path(".out.csv.progress").write_text("{"), [], "is damaged"),
        (lambda: Path("out.csv").write_bytes(Path("out.csv").read_bytes().upper()), [], "was changed"),
        (lambda: Path("model/model.json").write_text("[]"), [], "another model"),
        (lambda: Image.new("RGB", (99, 99)).save("in/0.png"), [], "other images"),
        (lambda: None, ["--bands=3,2,1"], "other options"),
    ],
)
def test_a_file_that_is_not_this_runs_is_kept_until_overwrite(invoke, stub, folder, change, options, message):
    stub.stop_at = 1
    invoke("in", "--output=out.csv", status=130)
    change()
    before = Path("out.csv").read_bytes()
    with pytest.raises(SdrsicError, match=f"{message}.*--overwrite"):
        invoke("in", "--output=out.csv", *options)
    assert Path("out.csv").read_bytes() == before
    invoke("in", "--output=out.csv", "--overwrite", *options, status=1)
    assert Path("out.csv").read_bytes() == invoke("in", "--format=csv", *options, status=1).stdout_bytes


def test_two_runs_cannot_share_a_file(invoke, folder):
    with exclusive(Path("out.csv"), ""), pytest.raises(SdrsicError, match="Another process"):
        invoke("in", "--output=out.csv")


def test_no_cell_is_a_formula(invoke, stub):
    names = ["\t=1.png", "+1.png", "=a,\nb.png", "@é.png"]
    for name in names:
        Image.new("RGB", (16, 16), "red").save(name)
    rows = list(csv.reader(io.StringIO(invoke(".", "--tile=16", "--format=csv").stdout)))
    assert [row[0] for row in rows[1:]] == [f"'{name}" for name in names]
