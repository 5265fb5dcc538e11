import itertools
import sys
from collections import Counter

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import extract
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.dataset import write_image_list
from sdrsic.formats.features import Layout
from sdrsic.imagery.pixels import PLAIN, Imagery
from sdrsic.runtime.files import sha256
from tests.helpers import CPU

TEN = {f"{number}.png": number for number in range(10)}


class Bench:
    """Extracts with networks that are named by a letter, have widths of their own, and count the images they see."""

    def __init__(self, folder):
        self.folder, self.runs, self.seen = folder, itertools.count(), Counter()
        self.precision, self.mean, self.stop_after = "float32", 0.5, None

    def network(self, settings, size, grid, device, stored):
        name, width = settings.weights, 2 + "abcd".index(settings.weights)
        weights = torch.randn(3 * size * size, width, generator=torch.Generator().manual_seed(width)) / 1e4

        def see(pixels):
            if self.seen.total() == self.stop_after:
                raise KeyboardInterrupt
            self.seen[name] += len(pixels)
            pooled = pixels.flatten(1).float() @ weights
            cells = pooled[:, None, 1:] + torch.arange(1, grid**2 + 1)[:, None]
            return pooled, cells if grid else torch.empty(len(pixels), 0, 0)

        see.about = settings.origin() | {"weights_sha256": name * 64}
        see.size, see.grid, see.layout = size, grid, Layout(width, grid, width - 1 if grid else 0)
        see.precision, see.normalisation = self.precision, {"mean": [self.mean] * 3, "std": [1.0] * 3}
        see.resize = "bicubic" if settings.architecture == "timm" else "bilinear"
        return see

    def extract(self, networks, images=TEN, earlier=(), imagery=PLAIN, work=None, **settings):
        """`images` maps names to the seeds of their pixels. Returns the feature file and its image list."""
        run = self.folder / str(next(self.runs))
        run.mkdir()
        for name, seed in images.items():
            Image.fromarray(np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)).save(run / name)
        write_image_list(run / "images.csv", run, {name: name for name in images})
        first, *joined = ({"architecture": "resnet18", "weights": name} for name in networks)
        encoder = Encoder(EncoderSettings(**{"image_size": 32} | first | settings, join=joined), CPU, imagery)
        self.seen.clear()
        extract(encoder, run / "images.csv", run, run / "f.h5", work or run / "work", earlier)
        return run / "f.h5", run / "images.csv"

    def reuse(self, networks, earlier, images=TEN, work=None, **settings):
        """How many images each network saw, in a run that must equal a fresh one."""
        reused, seen = self.extract(networks, images, earlier, work=work, **settings), dict(self.seen)
        assert_same(reused[0], self.extract(networks, images, **settings)[0])
        return seen


def assert_same(path, fresh):
    with h5py.File(path) as ours, h5py.File(fresh) as theirs:
        assert dict(ours.attrs) == dict(theirs.attrs) and list(ours["ids"]) == list(theirs["ids"])
        names = []
        theirs.visit(names.append)
        for name in names:
            if name.endswith(("features", "grid")):
                np.testing.assert_allclose(ours[name], theirs[name], atol=1e-2 if name.endswith("grid") else 1e-5)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    monkeypatch.setattr("sdrsic.encoders.encoder.FrozenNetwork", bench.network)
    monkeypatch.setattr("sdrsic.encoders.extract.PART", 4)
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "2")
    return bench


def test_only_images_whose_content_is_new_are_encoded(bench, capsys):
    earlier = bench.extract("a")
    assert not capsys.readouterr().err
    images = TEN | {"added.png": 20, "3.png": 21, "0 renamed.png": 9, "copy.png": 1}
    del images["5.png"], images["9.png"]
    assert bench.reuse("a", [earlier], images) == {"a": 2}
    assert capsys.readouterr().err == "f: reusing the features of 9 of 11 images\n"


@pytest.mark.parametrize("layout", [{}, {"grid": 2, "views": 2}])
@pytest.mark.parametrize(
    ("before", "after", "run"),
    [
        ("a", "ab", "b"),
        ("b", "abc", "ac"),
        ("ab", "ba", ""),
        ("abc", "a", ""),
        ("abc", "c", ""),
        ("abcd", "dc", ""),
        ("abcd", "ad", ""),
        ("abc", "b", "b"),  # the widths on both sides of it are unknown
        ("abcd", "ac", "c"),
    ],
)
def test_only_new_networks_run(bench, layout, before, after, run):
    seen = bench.reuse(after, [bench.extract(before, **layout)], **layout)
    assert seen == dict.fromkeys(run, 10 * layout.get("views", 1))


def test_each_image_gets_just_the_networks_that_no_file_has_for_it(bench, capsys):
    items = list(TEN.items())
    earlier = [bench.extract("a", dict(items[::2]), grid=2), bench.extract("cb", dict(items[:7]), grid=2)]
    assert bench.reuse("ab", earlier, grid=2) == {"a": 5, "b": 3}
    assert "features of 8 of 10 images, of which 4 still need a network" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("after", "reused"),
    [
        ({"views": 1}, True),
        ({"grid": 0}, True),
        ({"imagery": Imagery(tile=99, resolution=0.3, band_count=3)}, True),
        ({"views": 4}, False),
        ({"grid": 1}, False),
        ({"image_size": 33}, False),
        ({"architecture": "resnet34"}, False),
        ({"imagery": Imagery(bands=[3, 2, 1])}, False),
        ({"imagery": Imagery(scale=[0, 99])}, False),
        ({"imagery": Imagery(nodata=0)}, False),
        ({"imagery": Imagery(units=[1, -1000])}, False),
        ({"imagery": Imagery(dtype="uint16")}, False),
    ],
)
def test_rows_are_reused_only_if_they_would_be_the_same(bench, after, reused):
    before = {"grid": 2, "views": 2}
    assert (not bench.reuse("a", [bench.extract("a", **before)], **before | after)) == reused


def test_a_network_that_gets_other_pixels_runs_again(bench):
    earlier = bench.extract("b")
    assert bench.reuse("ab", [earlier], architecture="timm") == {"a": 10, "b": 10}  # the first one sets the resizing
    bench.mean = 0.4
    assert bench.reuse("b", [earlier]) == {"b": 10}


def test_a_file_that_cannot_be_trusted_is_named_and_skipped(bench, capsys):
    cut, no_view, bad_list, sound = (bench.extract("a", views=2) for _ in range(4))
    cut[0].write_bytes(cut[0].read_bytes()[:-4])
    with h5py.File(no_view[0], "r+") as file:
        del file["views"]
    bad_list[1].write_text("id,path,sha256\n0.png")
    mismatched = bench.extract("a", {name: seed + 1 for name, seed in TEN.items()}, views=2)[0], sound[1]
    untrusted = [cut, no_view, bad_list, mismatched]
    assert bench.reuse("a", untrusted, views=2) == {"a": 20}
    said = capsys.readouterr().err
    assert all(f"Not reusing {path}" in said for path, _ in untrusted)
    assert bench.reuse("a", [*untrusted, sound], views=2) == {}


def test_every_precision_is_recorded_and_a_rerun_writes_the_same_bytes(bench):
    bench.precision = "mixed float16"
    first = bench.extract("a")
    bench.precision, more = "float32", TEN | {"new.png": 10}
    copied, grown = bench.extract("a", earlier=[first]), bench.extract("a", more, [first])
    assert sha256(copied[0]) == sha256(first[0])
    with h5py.File(grown[0]) as file:
        assert file.attrs["precision"] == "float32 and mixed float16"
    for earlier in ([first], [bench.extract("ab", more), first, grown]):
        assert sha256(bench.extract("a", more, earlier)[0]) == sha256(grown[0])


@pytest.mark.parametrize(("still_there", "seen"), [(True, {"b": 6}), (False, {"a": 10, "b": 10})])
def test_an_interrupted_run_resumes_whether_or_not_the_earlier_file_is_still_there(bench, tmp_path, still_there, seen):
    earlier = [bench.extract("a")]
    bench.stop_after = 6
    with pytest.raises(KeyboardInterrupt):
        bench.extract("ab", earlier=earlier, work=tmp_path / "work")
    bench.stop_after = None
    assert bench.reuse("ab", earlier * still_there, work=tmp_path / "work") == seen


def test_ranks_share_what_is_missing(bench, tmp_path, monkeypatch):
    earlier, images = [bench.extract("a")], TEN | {"x.png": 10, "y.png": 11}
    fresh, _ = bench.extract("ab", images)
    monkeypatch.setattr("sdrsic.encoders.extract.world", lambda: 2)
    with monkeypatch.context() as second, pytest.raises(SystemExit):
        second.setattr("sdrsic.encoders.extract.rank", lambda: 1)
        second.setattr("sdrsic.encoders.extract.go_on_alone", sys.exit)
        bench.extract("ab", images, earlier, work=tmp_path / "work")
    assert bench.seen == {"a": 2, "b": 6}
    shared, _ = bench.extract("ab", images, earlier, work=tmp_path / "work")
    assert bench.seen == {"b": 6}
    assert_same(shared, fresh)
