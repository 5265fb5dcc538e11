import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import sdrsic
from sdrsic.imagery.rasters import Raster
from sdrsic.inference import journal
from sdrsic.results.writing import Output
from sdrsic.runtime.errors import SdrsicError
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
def test_a_resumed_folder_equals_an_unbroken_one_and_tries_failed_files_again(invoke, stub, folder, style):
    Path("in/1.png").rename("bad")
    Image.new("RGB", (4, 4), (1, 0, 0)).save("in/1.png")
    invoke("in", f"--format={style}", "--output=whole")
    mended, command = Path("in/1.png").read_bytes(), ("in", f"--format={style}", "--output=out/captions")
    Path("bad").replace("in/1.png")
    stub.batches, stub.stop_at = [], 2
    invoke(*command, status=130)
    done = invoke(*command, status=1)
    assert "resuming after 4 of 7" in done.stderr and "in/1.png is damaged" in done.stderr
    assert "already complete" not in invoke(*command, status=1).stderr
    Path("in/1.png").write_bytes(mended)
    invoke(*command)
    assert "already complete" in invoke(*command).stderr
    assert Path("out/captions").read_bytes() == Path("whole").read_bytes() and stub.batches == [2, 2, 2, 1, 1]


@pytest.mark.parametrize("stop_at", [0, 1, 3])
def test_resumed_scenes_equal_unbroken_ones_even_if_killed_while_writing(invoke, stub, stop_at, monkeypatch):
    monkeypatch.setattr(journal, "PATIENCE", 0)
    values = noise(32, 48, 3, high=3000, dtype="uint16")
    values[:16, 16:32] = 0
    scenes = [write_raster(name, values, **UTM) for name in ("a.tif", "b.tif")]
    expected, out = invoke(*scenes, "--format=geojson").stdout_bytes, Path("out.geojson")
    stub.batches, stub.stop_at = [], stop_at
    invoke(*scenes, f"--output={out}", status=130)
    if stop_at:
        assert len(json.loads(out.read_bytes())["features"]) == 2 * stop_at
    with Path(".out.geojson.journal").open("a") as file:
        file.write('["b.tif", "cut sho')
    invoke(*scenes, f"--output={out}")
    assert out.read_bytes() == expected and sum(stub.batches) == 10


def test_the_tiles_of_an_outage_are_done_by_the_next_run(invoke, stub, monkeypatch):
    write_raster("scene.tif", noise(16, 64, 3), **UTM)
    expected, read = invoke("scene.tif", "--format=geojson").stdout_bytes, Raster.read

    def failing(raster, imagery, tile):
        if tile.x == 16:
            raise SdrsicError("scene.tif cannot be read.")
        return read(raster, imagery, tile)

    with monkeypatch.context() as patch:
        patch.setattr(Raster, "read", failing)
        assert "3 captioned, 1 failed" in invoke("scene.tif", "--output=out.geojson", status=1).stderr
    assert "resuming after 3 of 4" in invoke("scene.tif", "--output=out.geojson").stderr
    assert Path("out.geojson").read_bytes() == expected


def test_a_full_disk_leaves_a_whole_document_and_loses_nothing(invoke, stub, folder):
    invoke("in", "--output=whole.json", status=1)
    with room_for(700), pytest.raises(SdrsicError, match=r"out\.json.*run this again"):
        invoke("in", "--output=out.json")
    assert json.loads(Path("out.json").read_text())[0]["caption"] == "0 0 0"
    stub.batches = []
    invoke("in", "--output=out.json", status=1)
    assert Path("out.json").read_bytes() == Path("whole.json").read_bytes() and sum(stub.batches) < 7


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda: Path("out.csv").write_bytes(Path("out.csv").read_bytes().upper()), [], "was changed"),
        (lambda: Path("model/model.json").write_text("{ }"), [], "another model"),
        (lambda: Path("in/0.png").unlink(), [], r"other images, which would go: in/0\.png"),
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


@pytest.mark.parametrize("file", ["out.json", "out.gpkg", "out.parquet"])
def test_new_files_follow_the_earlier_ones_and_changed_ones_are_done_again(invoke, stub, file):
    Path("in").mkdir()
    for name, red in (("b", 10), ("c", 20), ("a", 30), ("b", 40)):
        write_raster(f"in/{name}.tif", np.full((16, 16, 3), red, np.uint8), **UTM)
        invoke("in", f"--output={file}")
    assert [row["caption"] for row in sdrsic.read(file)] == ["40 40 40", "20 20 20", "30 30 30"]
    Path(file).unlink()
    invoke("in", f"--output={file}")
    assert len(sdrsic.read(file)) == 3 and stub.batches == [1] * 4


def test_a_table_carries_what_the_model_wrote_and_python_gets_the_same_rows(invoke, folder):
    errors = []
    rows = sdrsic.caption("in", "out.csv", tags=True, on_error=errors.append)
    assert list(rows[0]) == ["image", "caption", "tags", "model_caption", "content"]
    assert [{"tags": {}} | row for row in sdrsic.read("out.csv")] == rows and "in/1.png is damaged" in errors[0]
    assert all(row["model_caption"] == row["caption"] for row in rows)


def test_two_runs_cannot_share_a_file_and_leave_no_lock(invoke, folder):
    with journal.Journal(Output("out/a.csv"), [], "job", False), pytest.raises(SdrsicError, match="Another process"):
        invoke("in", "--output=out/a.csv", "--overwrite")
    assert not list(Path("out").iterdir())


def test_no_cell_is_a_formula(invoke, stub):
    names = ["\t=1.png", "+1.png", "=a,\nb.png", "@é.png"]
    for name in names:
        Image.new("RGB", (16, 16), "red").save(name)
    rows = list(csv.reader(io.StringIO(invoke(".", "--tile=16", "--format=csv").stdout)))
    assert [row[0] for row in rows[1:]] == [f"'{name}" for name in names]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output=x.kml"], r"\.kml files are not written.*ogr2ogr"),
        (["--format=gpkg"], "needs a file"),
        (["--output=x.SHP", "--format=geojson"], r"\.shp files are not written"),
        (["--output=x.xlsx"], r"Give a \.csv"),
        (["--output=x.json", "--format=csv"], "does not hold csv"),
        (["--output=x.csv", "--references=in"], "does not hold coco"),
        (["--format=json", "--references=in"], "with --format coco"),
    ],
)
def test_a_suffix_gets_its_format_or_a_refusal(invoke, folder, options, message):
    with pytest.raises(SdrsicError, match=message):
        invoke("in", *options)
    assert not list(Path().glob("x.*"))


def test_a_jsonl_file_has_a_record_on_each_line(invoke, folder):
    invoke("in/2.png", "in/3.png", "--output=x.jsonl")
    rows = [{"image": f"in/{number}.png", "caption": f"{number} 0 0"} for number in (2, 3)]
    found = map(json.loads, Path("x.jsonl").read_text().splitlines())
    assert [{name: row[name] for name in ("image", "caption")} for row in found] == rows


def test_with_references_pycocotools_loads_the_results(invoke, folder):
    images = [{"id": 70 - number, "file_name": f"{number}.png"} for number in (2, 3, 4)]
    captions = [{"id": image["id"], "image_id": image["id"], "caption": "A field."} for image in images]
    Path("truth.json").write_text(json.dumps({"info": {}, "images": images, "annotations": captions}))
    invoke("in/2.png", "in/4.png", "--references=truth.json", "--output=out.json")
    results = COCO("truth.json").loadRes("out.json").anns.values()
    assert {result["image_id"]: result["caption"] for result in results} == {68: "2 0 0", 66: "4 0 0"}
    assert json.loads(invoke("in/2.png", "--format=coco").stdout) == [{"image_id": "in/2.png", "caption": "2 0 0"}]
    with pytest.raises(SdrsicError, match=r"no captions for .*in/5\.png"):
        invoke("in/5.png", "--references=truth.json")
