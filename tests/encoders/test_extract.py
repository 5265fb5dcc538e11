import fcntl
import pickle
import threading

import h5py
import numpy as np
import pytest
import torch

from benchmarks.generated import TrivialEncoder
from sdrsic.data.ingest import ingest
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import encode_images, extract
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.dataset import write_image_list
from sdrsic.formats.features import Features, Layout, write_features
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.files import sha256
from tests.helpers import ABOUT, CPU, room_for


class Numbers(TrivialEncoder):
    """An "image" is a number and so is its feature. The device holds `room` of them."""

    def __init__(self, room=1000):
        super().__init__()
        self.room, self.sizes = room, []

    def pixels(self, source):
        return np.array([source])

    def encode(self, pixels):
        self.sizes.append(len(pixels))
        if len(pixels) > self.room:
            raise torch.OutOfMemoryError
        return pixels


def test_file_describes_itself_and_is_reproducible(dataset, weights, tmp_path, monkeypatch):
    ingest(dataset, tmp_path)
    encoder = Encoder(EncoderSettings(architecture="resnet18", weights=str(weights), image_size=32), CPU)
    for workers in ("1", "3"):
        monkeypatch.setenv("SDRSIC_WORKERS", workers)
        extract(encoder, tmp_path / "images.csv", dataset, tmp_path / f"{workers}.h5", tmp_path / workers)
    assert sha256(tmp_path / "1.h5") == sha256(tmp_path / "3.h5")
    with h5py.File(tmp_path / "1.h5") as file:
        assert (file.attrs["format_version"], file.attrs["encoder"]) == (3, "resnet18")
        assert (file.attrs["weights"], file.attrs["weights_sha256"]) == (str(weights), sha256(weights))
        assert '"size": 32' in file.attrs["preprocessing"]
        assert file["features"].shape == (50, 512)
        last = encoder.encode(encoder.pixels(dataset / "imgs" / file["ids"].asstr()[-1])[None].copy())
        np.testing.assert_allclose(file["features"][-1:], last, atol=1e-4)

    with pytest.raises(SdrsicError, match=r"demo_0\.png does not exist"):
        extract(encoder, tmp_path / "images.csv", tmp_path, tmp_path / "failed" / "features.h5", tmp_path / "work")
    assert not (tmp_path / "failed").exists()


def test_batch_is_halved_when_memory_runs_out(monkeypatch):
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "16")
    encoder = Numbers(room=5)
    assert np.concatenate(list(encode_images(encoder, range(22)))).ravel().tolist() == list(range(22))
    assert encoder.sizes == [16, 8, 4, 4, 4, 4, 4, 2]
    with pytest.raises(SdrsicError, match="One image does not fit"):
        list(encode_images(Numbers(room=0), range(22)))


def test_a_cards_batches_overlap_and_still_come_in_order(monkeypatch):
    monkeypatch.setenv("SDRSIC_BATCH_SIZE", "4")
    encoder, both = Numbers(room=2), threading.Barrier(2, timeout=60)
    encoder.device, encode = torch.device("cuda"), encoder.encode

    def waiting(pixels):
        if pixels[-1] in (1, 5):  # the first two batches, once halved, are in flight together
            both.wait()
        return encode(pixels)

    encoder.encode = waiting
    assert np.concatenate(list(encode_images(encoder, range(22)))).ravel().tolist() == list(range(22))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("precision", "remedy"), [("mixed float16", "SDRSIC_FLOAT32=1"), ("float32", "damaged")])
def test_features_that_are_not_finite_are_refused_by_their_image(tmp_path, value, precision, remedy):
    encoder = Numbers()
    encoder.about["precision"], encoder.pixels = precision, lambda name: np.array([1, value if name == "b.png" else 2])
    with pytest.raises(SdrsicError, match=rf"In {precision}, .* of b\.png are not all finite .*{remedy}"):
        list(encode_images(encoder, ["a.png", "b.png", "c.png"]))
    with pytest.raises(SdrsicError, match="features of c are not all finite"):  # as when an earlier file's are reused
        write_features(tmp_path / "f.h5", ABOUT, (3, 1), "abc", [np.ones((1, 1)), np.array([[1], [value]])])
    assert not list(tmp_path.iterdir())


def test_reading_stays_only_a_few_batches_ahead(monkeypatch):
    monkeypatch.setenv("SDRSIC_WORKERS", "2")
    sources = iter(range(10_000))
    next(encode_images(Numbers(), sources))
    assert next(sources) <= 64


def test_streamed_features_equal_held_ones(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((2500, 3), np.float32)
    write_features(tmp_path / "f.h5", ABOUT, values.shape, (f"é{n}" for n in range(2500)), np.split(values, 5))
    chosen, batch = np.random.default_rng(1).permutation(2500)[:2100], np.array([2099, 5, 1024, 5, 0])
    for budget, held in (("1", True), ("0", False)):
        monkeypatch.setenv("SDRSIC_MEMORY_MB", budget)
        features = Features(tmp_path / "f.h5", [f"é{n}" for n in chosen], CPU)
        assert (features._held is not None) == held
        assert np.array_equal(features[batch], values[chosen[batch]])


def test_unusable_feature_file_is_refused(tmp_path):
    path = tmp_path / "f.h5"
    write_features(path, ABOUT, (1, 2), ["a"], [np.zeros((1, 2))])
    with pytest.raises(SdrsicError, match="no features for b"):
        Features(path, ["a", "b"], CPU)
    write_features(path, ABOUT | {"format_version": 99}, (1, 2), ["a"], [np.zeros((1, 2))])
    with pytest.raises(SdrsicError, match="has format 99"):
        Features(path, ["a"], CPU)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(SdrsicError, match=r"f\.h5 is cut short"):
        Features(path, ["a"], CPU)


def test_a_pickled_copy_reads_a_file_that_is_read_only_and_cannot_be_locked(tmp_path, monkeypatch):
    monkeypatch.setenv("SDRSIC_MEMORY_MB", "0")
    path, values = tmp_path / "f.h5", np.arange(6, dtype=np.float32).reshape(3, 2)
    write_features(path, ABOUT, values.shape, "abc", [values])
    path.chmod(0o444)
    with path.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        features = Features(path, ["c", "a"], CPU)
        assert pickle.loads(pickle.dumps(features))[np.array([0, 1])].tolist() == [[4, 5], [0, 1]]


def test_a_full_disk_leaves_no_file_and_loses_no_extracted_image(tmp_path):
    names = {f"{number:03}": str(number) for number in range(300)}
    for name in names.values():
        (tmp_path / name).touch()
    write_image_list(tmp_path / "images.csv", tmp_path, names)
    encoder, out = Numbers(), tmp_path / "out" / "f.h5"
    encoder.about, encoder.width, encoder.layouts = ABOUT | {"precision": "float32"}, 1000, [Layout(1000)]
    encoder.pixels = lambda source: np.full(1000, int(source.rpartition("/")[2]))
    with room_for(800_000), pytest.raises(SdrsicError, match=r"no room to write .*f\.h5"):
        extract(encoder, tmp_path / "images.csv", tmp_path, out, tmp_path / "work")
    assert not list(out.parent.iterdir())
    extract(encoder, tmp_path / "images.csv", tmp_path, out, tmp_path / "work")
    assert sum(encoder.sizes) == 300
    assert Features(out, list(names), CPU)[np.arange(300)][:, -1].tolist() == list(range(300))
