"""Each source, from the server to the grid."""

import re
from pathlib import Path

import pytest

from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.dataset import DatasetSettings
from sdrsic.data.downloads import CATALOGUE, DOWNLOADS
from sdrsic.data.ingest import read_dataset
from sdrsic.runtime.params import param
from tests.data.downloads.published import SPLIT, captions, picture

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("name", "pattern", "kind"),
    [
        ("ucm", "{}.tif", "TIFF"),
        ("rsicd", "airport_{}.jpg", "JPEG"),
        ("sydney", "{}.tif", "TIFF"),
        ("flickr8k", "{}_ab.jpg", "JPEG"),
    ],
)
def test_dataset_arrives_with_its_splits_captions_and_image_bytes(download, name, pattern, kind):
    said = download(name)
    assert said.startswith(f"Terms of use: {CATALOGUE[name].terms}")
    assert ("No checksum is known" in said) == (name == "sydney")
    assert f"Added {name}" in said
    assert name in param("grid", "datasets")

    folder = Path("data/raw", name)
    dataset = read_dataset(folder, DatasetSettings())
    entries, paths = dataset.entries, dataset.paths
    found = {e.name: (e.split, e.captions, (folder / paths[e.name]).read_bytes()) for e in entries if e.split}
    for number, split in SPLIT.items():
        assert found[pattern.format(number)] == (split, captions(number), picture(number, kind))
    assert not [*folder.rglob("__MACOSX"), *folder.rglob("run.sh")]


def test_ucm_has_the_order_and_ids_of_the_authors_file(download):
    download("ucm")
    entries = read_annotations(Path("data/raw/ucm"))
    assert [(entry.name, entry.number) for entry in entries] == [(f"{n + 1}.tif", n) for n in range(len(SPLIT))]


def test_headlines_become_the_tokenized_corpus_news(download):
    assert "Added news: 30 training and 1 validation pairs" in download("headlines")
    assert "news" in param("grid", "corpora")
    texts = {path.stem: path.read_text(encoding="utf-8").splitlines() for path in Path("data/raw/news").glob("*.txt")}
    assert texts["valid.article"] == ["the u.s. port 's café rebuilt is n't open dr. lee said ."]
    assert texts["valid.title"] == ["port 's café video not open"]
    assert (texts["train.article"][-1], texts["train.title"][-1]) == (
        "ship 10 left dock 2 today .",
        "ship 10 leaves dock 2",
    )


def test_catalogue_is_well_formed_and_documented():
    page = (ROOT / "docs/data.md").read_text()
    for source in DOWNLOADS:
        assert f"| `{source.name}` |" in page
        assert len({remote.name for remote in source.files}) == len(source.files)
        for remote in source.files:
            assert source.name == "sydney" or re.fullmatch(r"sha256:[0-9a-f]{64}|md5:[0-9a-f]{32}", remote.checksum)
