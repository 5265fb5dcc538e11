"""One dataset as labelling and training tools export it."""

import io
import json
import tarfile
from urllib.parse import quote

import pytest

from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.ingest import unpack
from sdrsic.runtime.errors import SdrsicError
from tests.data.folders import delimited, lines, load, parquet, picture, pictures, write

DATA = {
    "train yard.png": ["Rails cross a yard.", "Many wagons wait here."],
    "b.png": ["A river bends twice.", "Water runs past trees."],
    "c.png": ["Two planes are parked.", "An apron with planes."],
}
SPLITS = dict(zip(DATA, ["train", "val", "test"], strict=True))
SPELT = dict(zip(DATA, ["Train", "eval", "test"], strict=True))
LONG = [(name, text) for name, texts in DATA.items() for text in texts]
IMAGES = pictures(f"imgs/{name}" for name in DATA)
UPLOADS = {name: f"/data/upload/7/0a1b2c3{number}-{quote(name)}" for number, name in enumerate(DATA)}


def each(form):
    return [form(name, texts) for name, texts in DATA.items()]


def as_json(content):
    return IMAGES | {"a.json": json.dumps(content)}


def chat(question, answer):
    return [
        {"role": "system", "content": "You describe aerial images."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": answer},
    ]


def task(name, texts, address=UPLOADS.get):
    def entered(**value):
        return {"from_name": "summary", "value": value}

    results = [entered(text=texts), entered(text=["a box's own"], x=1), entered(choices=[SPELT[name]])]
    annotations = [{"result": results}, {"result": [entered(text=["skipped"])], "was_cancelled": True}]
    return {"data": {"url": address(name)}, "annotations": annotations, "predictions": [{"result": results}]}


def cvat(name, texts):
    tags = "".join(f'<tag label="scene"><attribute name="description">{text}</attribute></tag>' for text in texts)
    box = '<box label="car"><attribute name="text">red</attribute></box>'
    return f'<image name="{name}" subset="{SPELT[name]}">{box}{tags}</image>'


def shard(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member, data = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def sample(name, texts):
    return {name: IMAGES[f"imgs/{name}"], name.replace("png", "txt"): "\n".join(texts)}


UNSPLIT = {
    "conversations": as_json(
        [
            {"image": n, "conversations": [{"from": "human", "value": "<image> Say."}, {"from": "gpt", "value": t}]}
            for n, t in LONG
        ]
    ),
    "one question twice": as_json(each(lambda n, t: {"images": [n], "messages": chat("?", t[0]) + chat("?", t[1])})),
    "image in a message": as_json(
        [
            {"messages": chat([{"type": "image_url", "image_url": {"url": n}}], [{"type": "text", "text": t}])}
            for n, t in LONG
        ]
    ),
    "image in a question": as_json([{"id": 1, "messages": chat(f"<img>{n}</img> Say.", t)} for n, t in LONG]),
    "label studio csv": IMAGES
    | {"a.csv": delimited([("id", "ocr", "caption"), *each(lambda n, t: (1, UPLOADS[n], json.dumps({"text": t})))])},
    "addresses": as_json(each(lambda n, t: {"url": f"https://host/{quote(n)}?signature=1", "response": t})),
    "under a key": as_json({"tags": [{"name": "x"}], "data": {"all": each(lambda n, t: {"image": n, "suffix": t})}}),
    "by id": as_json(dict(enumerate(each(lambda n, t: {"image": n, "ground_truth": t, "title": "x"})))),
    "by class": as_json({n[:-4]: [{"file": n, "text_output": t}] for n, t in DATA.items()}),
    "coco with text": as_json(
        {
            "images": [{"id": ord(n[0]), "file_name": n} for n in DATA],
            "annotations": [{"image_id": ord(n[0]), "text": t} for n, t in LONG],
        }
    ),
    "parallel json": as_json({"images": [n for n, _ in LONG], "captions": [t for _, t in LONG]}),
    "parallel text": IMAGES | {"images.txt": "\n".join(DATA), "captions.txt": "\n".join(t for _, t in LONG)},
    "json beside images": IMAGES
    | {f"imgs/{n[:-4]}.json": json.dumps({"caption": t, "size": 4}) for n, t in DATA.items()}
    | {"info.json": json.dumps({"description": "A set of images."})},
    "a list for each": IMAGES
    | {f"{n[:-4]}.json": json.dumps([{"image": n, "text": text} for text in t]) for n, t in DATA.items()},
    "tokens": as_json([{"image": n, "caption": t.split()} for n, t in LONG]),
    "lists of tokens": IMAGES
    | {"a.csv": delimited([("image", "captions"), *each(lambda n, t: ([n], [text.split() for text in t]))])},
    "titles beside captions": as_json(DATA) | {"about.csv": "image,title\nb.png,Survey"},
    "parquet lists": {
        "a.parquet": parquet(
            {"images": [{"bytes": IMAGES[f"imgs/{n}"], "path": n}], "texts": [{"user": "Say.", "assistant": t}]}
            for n, t in LONG
        )
    },
    "shards": {f"{number:05}.tar": shard(one) for number, one in enumerate(each(sample))}
    | {"00000.parquet": parquet([{"url": "https://host/x.jpg", "caption": "Rails"}])},
}
SPLIT = {
    "label studio": as_json(each(task)),
    "label studio on disk": as_json(each(lambda n, t: task(n, t, lambda n: f"/data/local-files/?d=x/{quote(n)}"))),
    "cvat": IMAGES | {"a.xml": f"<annotations>{''.join(each(cvat))}</annotations>"},
    "by split": as_json({SPELT[n]: [{"image": n, "caption": t}] for n, t in DATA.items()}),
    "tags": as_json({"samples": each(lambda n, t: {"filepath": n, "tags": ["rural", SPELT[n]], "caption": t})}),
    "coco with tags": as_json(
        {
            "images": [{"id": n, "file_name": n, "tags": [SPELT[n]]} for n in DATA],
            "annotations": [{"image_id": n, "caption": t.split()} for n, t in LONG],
        }
    ),
    "files": IMAGES | {f"{SPELT[n]}.jsonl": lines([{"image": n, "title": t}]) for n, t in DATA.items()},
    "json for each": IMAGES
    | {f"{SPELT[n]}/train_{n[0]}.json": json.dumps({"image": n, "caption": t}) for n, t in DATA.items()},
    "shards by split": {
        f"{SPELT[n]}-0.tar": shard({n: IMAGES[f"imgs/{n}"], f"{n[:-4]}.json": json.dumps({"captions": t})})
        for n, t in DATA.items()
    },
}


@pytest.mark.parametrize("export", [*UNSPLIT, *SPLIT])
def test_every_export_gives_the_same_dataset(tmp_path, export):
    dataset = load(write(tmp_path, (UNSPLIT | SPLIT)[export]))
    entries = {dataset.paths[entry.name].rpartition("/")[2]: entry for entry in dataset.entries}
    assert {name: entry.captions for name, entry in entries.items()} == DATA
    assert (dataset.seed is None) == (export in SPLIT)
    if export in SPLIT:
        assert {name: entry.split for name, entry in entries.items()} == SPLITS


@pytest.mark.parametrize(
    "captions", [["Forest.", "River.", "Road."], ["一条河流穿过森林", "两架飞机停在机场", "绿色的农田"]]
)
def test_short_and_unspaced_captions_are_not_tokens(tmp_path, captions):
    assert load(write(tmp_path, as_json({"b.png": captions}))).entries[0].captions == captions


def test_answers_to_other_questions_are_left_out_and_counted(tmp_path):
    dataset = load(
        write(tmp_path, as_json([{"image": "b.png", "messages": chat("Say.", "A bay") + chat("Cars?", "No")}]))
    )
    assert dataset.entries[0].captions == ["A bay"]
    assert str(dataset.problems[0]) == "1 answer to later questions is left out: No"


def test_uploads_of_one_name_stay_apart_and_are_found_with_their_prefix(tmp_path):
    names = ["0000000a-0.png", "0000000b-0.png", "0000000c-a_b.png"]
    rows = [(f"/data/upload/1/{name.replace('_', '%20')}", name) for name in names]
    dataset = load(write(tmp_path, pictures(names) | {"a.csv": delimited([("image", "caption"), *rows])}))
    assert [(dataset.paths[entry.name], *entry.captions) for entry in dataset.entries] == [(n, n) for n in names]


@pytest.mark.parametrize(
    "files",
    [
        as_json([{"images": ["b.png", "c.png"], "messages": chat("?", "A road was built.")}]),
        {"a.csv": "image,image2,caption\nb.png,c.png,A road was built."},
        {"a.parquet": parquet([{"imageA": picture(1), "imageB": picture(2), "caption": "A road was built."}])},
        {"a.parquet": parquet([{"images": [picture(1), picture(2)], "caption": "A road was built."}])},
        {"0.tar": shard({"0.pre.png": picture(1), "0.post.png": picture(2), "0.txt": "A road was built."})},
        pictures(["A/1.png", "B/1.png"]) | {"a.csv": "image,caption\n1.png,A road was built."},
    ],
)
def test_pairs_of_images_are_refused_as_such(tmp_path, files):
    with pytest.raises(SdrsicError, match="pairs of images"):
        load(write(tmp_path, files))


@pytest.mark.parametrize(
    "files",
    [
        as_json({"version": 1, "rows": [{"src": "b.png", "notes": {"en": "A river bends."}}]}),
        as_json({"src": "b.png", "notes": {"en": "A river bends."}}),
        IMAGES | {"b.json": json.dumps({"notes": {"en": "A river bends."}})},
    ],
)
def test_unknown_keys_are_shown_with_the_flags_that_name_them(tmp_path, files):
    with pytest.raises(SdrsicError, match=r"the keys .*'notes\.en'.*--image-column and --caption-column"):
        load(write(tmp_path, files))
    assert load(tmp_path, caption_columns=["notes.en"]).entries[0].captions == ["A river bends."]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>'}, "declares XML entities"),
        ({"a.xml": "<annotations><image>"}, "not valid XML"),
        ({"0.tar": "version https://git-lfs"}, "damaged or not a plain tar"),
        ({"0.tar": shard({"0.png": picture(0), "0.json": "{"})}, "'0.json' cannot be read"),
        ({"names.txt": "b.png\nc.png", "caps.txt": "one\ntwo\nthree"}, "has 3 lines and names.txt has 2"),
        (as_json({key: [{"image": "b.png", "text": key}] for key in ("old", "new")}), "keys 'old', 'new'"),
    ],
)
def test_a_bad_export_is_refused_by_its_cause(tmp_path, files, message):
    with pytest.raises(SdrsicError, match=message):
        load(write(tmp_path, files))


def test_shards_are_unpacked_inside_their_folder_and_the_mark_follows_them(tmp_path):
    def mark(caption):
        members = {"../../up.png": picture(1), "../../up.txt": caption, "/root.png": picture(2), "/root.txt": "Sea"}
        return unpack(write(tmp_path / "raw", {"0.tar": shard(members)}), tmp_path / "out" / "mine", DatasetSettings())

    assert mark("Land") == mark("Land") != mark("Sand")
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png"))
    assert written == ["out/mine/images/root.png", "out/mine/images/up.png"]
