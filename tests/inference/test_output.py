import csv
import hashlib
import io
import json
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO

from sdrsic.inference.output import Tally, open_output, writer_for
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


def batches(style):
    """A writer, and the text of three batches of two rows, each longer than a progress record."""
    writer = writer_for(style, tiled=False, by_topic=False, alone=False)
    rows = [{"image": f"{number}.png", "caption": "é " * 80, "geometry": None} for number in range(6)]
    return writer, [writer.rows(rows[start : start + 2], start) for start in (0, 2, 4)]


def save(path, writer, texts, errors=()):
    with open_output(path, "job", writer.head, writer.tail, False) as out:
        for step in range(out.tally.steps, len(texts)):
            out.add(texts[step], Tally(steps=step + 1, errors=errors[: step + 1]))
        out.add("", out.tally, last=True)


def document(writer, texts):
    return (writer.head + "".join(texts) + writer.tail).encode()


@pytest.mark.parametrize("style", ["text", "csv", "json", "coco", "geojson"])
@pytest.mark.parametrize("whole", [0, 1, 2])
@pytest.mark.parametrize("failing", ["a row", "the last byte", "the record"])
def test_a_failed_write_leaves_a_document_of_whole_batches_that_resumes(tmp_path, style, whole, failing):
    (writer, texts), path = batches(style), tmp_path / "out"
    needed = len(document(writer, texts[: whole + 1]))
    room = {"a row": needed - 100, "the last byte": needed - 1, "the record": needed}[failing]
    errors = ("",) * whole + ("long" * needed,) if failing == "the record" else ()
    with room_for(room), pytest.raises(SdrsicError, match="progress" if errors else "out cannot be written"):
        save(path, writer, texts, errors)
    assert path.read_bytes() == document(writer, texts[:whole])
    save(path, writer, texts)
    assert path.read_bytes() == document(writer, texts)


@pytest.mark.parametrize("room", [0, 300])
def test_without_room_for_an_empty_document_there_is_no_file(tmp_path, room):
    (writer, texts), path = batches("json"), tmp_path / "out"
    writer = writer._replace(head="[" + " " * 400)
    with room_for(room), pytest.raises(SdrsicError, match="run this again"):
        save(path, writer, texts)
    assert not path.exists()
    save(path, writer, texts)
    assert path.read_bytes() == document(writer, texts)


@pytest.mark.parametrize("steps", [0, 1])
def test_a_record_of_format_1_resumes_a_file_that_is_cut_in_a_row(tmp_path, steps):
    (writer, texts), path = batches("json"), tmp_path / "out"
    vouched = (writer.head + texts[0]).encode() * steps
    path.write_bytes(document(writer, texts)[: len(vouched) + 30])
    record = {"format": 1, "job": "job", "size": len(vouched), "sha256": hashlib.sha256(vouched).hexdigest()}
    record |= {"finished": False, "steps": steps, "rows": 2 * steps, "empty": 0, "failed": 0, "errors": []}
    (tmp_path / ".out.progress").write_text(json.dumps(record))
    save(path, writer, ["not written again"] * steps + texts[steps:])
    assert path.read_bytes() == document(writer, texts)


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


@pytest.mark.parametrize("stop_at", [None, 1])
@pytest.mark.parametrize("options", [["--format=json"], ["--format=json", "--tile=16"]])
def test_a_folders_new_files_are_added_after_the_earlier_ones(invoke, stub, folder, stop_at, options):
    stub.stop_at, command = stop_at, ("in", "--output=out.json", *options)
    invoke(*command, status=130 if stop_at else 1)
    for red, name in ((20, "in/00.png"), (30, "in/-.png")):
        Image.new("RGB", (4, 4), (red, 0, 0)).save(name)
        assert "adding 1 new file" in invoke(*command, status=1).stderr
    assert "already complete" in invoke(*command, status=1).stderr
    reds = [int(row["caption"].split()[0]) for row in json.loads(Path("out.json").read_text())]
    assert reds[-7:] == [3, 4, 5, 6, 7, 20, 30] and len(set(reds)) == len(reds) == sum(stub.batches)
    Path("in/00.png").unlink()
    with pytest.raises(SdrsicError, match="other images"):
        invoke(*command)


def test_a_record_that_lists_no_images_resumes_and_then_takes_new_ones(invoke, stub, folder):
    stub.stop_at, record = 1, Path(".out.csv.progress")
    invoke("in", "--output=out.csv", status=130)
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path("in").iterdir())]
    options = "(<Format.CSV: 'csv'>, False, None, ImagerySettings(bands=None, scale=None, nodata=None), False, None)"
    job = f"([{hashlib.sha256(b'{}').hexdigest()!r}], {stamps}, {options})"
    released = {name: value for name, value in json.loads(record.read_text()).items() if name not in ("images", "made")}
    record.write_text(json.dumps(released | {"job": hashlib.sha256(job.encode()).hexdigest()}))
    Path(".out.csv.images").unlink()
    assert "resuming after 3 of 8" in invoke("in", "--output=out.csv", status=1).stderr
    Image.new("RGB", (4, 4), (9, 0, 0)).save("in/9.png")
    invoke("in", "--output=out.csv", status=1)
    assert Path("out.csv").read_bytes() == invoke("in", "--format=csv", status=1).stdout_bytes


def test_two_runs_cannot_share_a_file_and_leave_no_lock(invoke, folder):
    with open_output(Path("out/a.csv"), "job", "head", "", False):
        with pytest.raises(SdrsicError, match="Another process"):
            invoke("in", "--output=out/a.csv", "--overwrite")
        assert Path("out/a.csv").read_text() == "head" and Path("out/.a.csv.lock").exists()
    assert sorted(path.name for path in Path("out").iterdir()) == [".a.csv.progress", "a.csv"]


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
    assert list(map(json.loads, Path("x.jsonl").read_text().splitlines())) == rows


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
