"""Races of sdrsic's encoders and commands against what a user of timm, transformers or a runtime would write.

Each race returns its part of speed.json.
"""

import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import h5py
import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import transforms

import sdrsic
from benchmarks.contests import Figures, compared, contest, least_cosine
from benchmarks.search import large_index
from benchmarks.timing import Work, gflop, matrix_products, once, race
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import batch_size, extract
from sdrsic.encoders.weights import EncoderSettings, find_weights
from sdrsic.formats.dataset import write_image_list
from sdrsic.formats.model_folder import READY
from sdrsic.runtime.devices import has_bfloat16, pick_device, workers

CPU = torch.device("cpu")
TILES = 500
FIRST_FEATURES = """import sys, torch, transformers
from PIL import Image
model = transformers.SiglipVisionModel.from_pretrained(sys.argv[1])
pixels = transformers.AutoImageProcessor.from_pretrained(sys.argv[1])(Image.open(sys.argv[2]), return_tensors="pt")
with torch.inference_mode():
    model(**pixels)"""
EMBED = """import sys, numpy, rasterio, torch, transformers
from pathlib import Path
folder, images, out, precision = sys.argv[1:]
model = transformers.SiglipVisionModel.from_pretrained(folder, dtype=getattr(torch, precision))
processor, paths, rows = transformers.AutoImageProcessor.from_pretrained(folder), sorted(Path(images).iterdir()), []
for start in range(0, len(paths), 16):
    batch = [rasterio.open(path).read([1, 2, 3]) for path in paths[start : start + 16]]
    with torch.inference_mode():
        rows.append(model(processor(batch, return_tensors="pt").pixel_values.to(model.dtype)).pooler_output.float())
numpy.save(out, torch.nn.functional.normalize(torch.cat(rows)).numpy())"""
FIRST_SEARCH = """import sys, numpy, pyarrow.parquet, torch, transformers
folder, index, text = sys.argv[1:]
ids = transformers.AutoTokenizer.from_pretrained(folder)(text, padding="max_length", max_length=64, return_tensors="pt")
with torch.inference_mode():
    vector = transformers.SiglipTextModel.from_pretrained(folder)(ids.input_ids).pooler_output[0].numpy()
table = pyarrow.parquet.read_table(f"{index}/parts", columns=["image", "embedding"])
scores = numpy.stack(table["embedding"].to_numpy())[:, : len(vector)] @ vector
print(table["image"].take(numpy.argsort(-scores)[:10]).to_pylist())"""
# A process starts with its parent's peak, so a small one stands between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))"""

Backbone = Callable[[Tensor], Any]  # from normalised images to their summaries


class Images(torch.utils.data.Dataset[Tensor]):
    def __init__(self, paths: Sequence[Path], encoder: Encoder) -> None:
        how = encoder.about["preprocessing"]
        resize = transforms.Resize([encoder.size] * 2, transforms.InterpolationMode(encoder.resize))
        self.paths = paths
        self.prepare = transforms.Compose(
            [resize, transforms.ToTensor(), transforms.Normalize(how["mean"], how["std"])]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        return self.prepare(Image.open(self.paths[index]).convert("RGB"))


def against_timm(settings: EncoderSettings, paths: Sequence[Path], scratch: Path) -> Figures:
    """Race extraction against timm, from image files to an HDF5 file."""
    encoder, ours, theirs = Encoder(settings, pick_device()), scratch / "ours.h5", scratch / "timm.h5"
    network = timm.create_model(settings.architecture)
    network.load_state_dict(load_file(find_weights(settings.weights, settings.revision)))
    network.reset_classifier(0)  # type: ignore[operator]
    network.eval().to(encoder.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    loader = torch.utils.data.DataLoader(
        Images(paths, encoder), batch_size(encoder), num_workers=workers(), persistent_workers=True
    )

    @torch.inference_mode()
    def plain() -> None:
        rows = [network(batch.to(encoder.device, memory_format=torch.channels_last)).cpu() for batch in loader]
        with h5py.File(theirs, "w") as file:
            file["features"] = torch.cat(rows).numpy()

    folder = Path(os.path.commonpath([path.parent for path in paths]))
    listed = {f"{number:06}": path.relative_to(folder).as_posix() for number, path in enumerate(paths)}
    write_image_list(scratch / "images.csv", folder, listed)
    product = once(
        lambda: extract(encoder, scratch / "images.csv", folder, ours, Path(mkdtemp(dir=scratch))), len(paths)
    )
    figures = contest("extract_vs_timm", "image", 5, product, once(plain, len(paths)))
    with h5py.File(ours) as first, h5py.File(theirs) as second:
        figures["details"]["extract_vs_timm"]["min_cosine"] = least_cosine(first["features"], second["features"])
    return figures


class Tower(nn.Module):
    """This is transformers' image tower for images of one size, with its positions interpolated once."""

    def __init__(self, folder: Path, dtype: torch.dtype, size: int) -> None:
        super().__init__()
        self.model = transformers.SiglipVisionModel.from_pretrained(folder, dtype=dtype).eval()
        first: Any = self.model.get_submodule("embeddings")
        patches = torch.zeros(1, (size // first.patch_size) ** 2, first.embed_dim)
        positions = first.interpolate_pos_encoding(patches, size, size)[0].detach()
        first.position_embedding = nn.Embedding.from_pretrained(positions)
        first.position_ids = torch.arange(len(positions))[None]

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images.to(self.model.dtype)).pooler_output.float()


def runtimes(tower: Tower, images: Tensor, scratch: Path) -> dict[str, Backbone]:
    """Export the tower to ONNX Runtime and OpenVINO, and let each choose its own precision."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")  # or each reports its use to its maker
    import onnxruntime
    import openvino

    path = str(scratch / "tower.onnx")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(tower, (images[:1],), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    session, compiled = onnxruntime.InferenceSession(path), openvino.compile_model(path, "CPU")
    return {
        "onnxruntime": lambda batch: session.run(None, {"x": batch.numpy()})[0],
        "openvino": lambda batch: compiled(batch.numpy())[0],
    }


def ready_model(paths: Sequence[Path], tiles: Sequence[Path], scratch: Path) -> Iterator[Figures]:
    """Race the ready model on the CPU, even if there is a GPU. ``paths`` are captioned, and ``tiles`` are indexed."""
    transformers.logging.set_verbosity_error()
    encoder = sdrsic.load(device="cpu").encoder
    folder = find_weights(encoder.about["weights"], encoder.about["revision"], "transformers").parent
    figures, work = _backbones(encoder, folder, paths[:: max(len(paths) // 16, 1)][:16], scratch)
    yield figures
    yield _first_caption(folder, paths[0], work)
    yield _captioning(encoder, paths[:TILES], scratch, work)
    yield _indexing(folder, tiles[:TILES], scratch, work)
    yield _first_search(folder, scratch / "index")
    yield large_index(scratch / "index", scratch)


def _backbones(encoder: Encoder, folder: Path, paths: Sequence[Path], scratch: Path) -> tuple[Figures, float]:
    """Race the encoder on one batch that is in memory. Also return the GFLOP that sdrsic spends on an image."""
    pixels, images = np.stack(list(map(encoder.pixels, paths))), torch.stack(list(Images(paths, encoder)))  # type: ignore[call-overload]
    tower = Tower(folder, torch.float32, encoder.size)
    libraries: dict[str, Backbone] = {"transformers": tower}
    if has_bfloat16():
        libraries["transformers_bfloat16"] = Tower(folder, torch.bfloat16, encoder.size)
    peers = libraries | runtimes(tower, images, scratch)
    rivals = {name: once(partial(peer, images), len(paths)) for name, peer in peers.items()}
    rivals |= {"product": once(lambda: encoder.encode(pixels), len(paths)), "matrix": matrix_products(CPU)}
    seconds, work = race("The ready model's encoder", 3, rivals), gflop(once(lambda: encoder.encode(pixels[:1])))

    exact, details = tower(images), dict[str, Figures]()
    for key, names in (("backbone_vs_transformers", libraries), ("backbone_vs_runtime", peers.keys() - libraries)):
        fastest = min(names, key=seconds.__getitem__)
        details[key] = compared("image", 3, seconds | {"baseline": seconds[fastest]}, work) | {"baseline": fastest}
    figures = {key: own["baseline_s"] / own["product_s"] for key, own in details.items()} | {
        "backbone_precision": encoder.about["precision"],
        "backbone_min_cosine": least_cosine(encoder.encode(pixels)[:, : exact.shape[1]], exact),
        "backbone_peers_s": {name: seconds[name] for name in peers},
    }
    return figures | {"details": details}, work


def _process(*arguments: object, peaks: list[int]) -> Work:
    command, env = [sys.executable, "-c", PEAK, sys.executable, *map(str, arguments)], {"SDRSIC_DEVICE": "cpu"}
    return once(lambda: peaks.append(int(subprocess.check_output(command, env=os.environ | env))))


def _first_caption(folder: Path, image: Path, work: float) -> Figures:
    ours, theirs = list[int](), list[int]()
    product = _process("-m", "sdrsic", "caption", image, peaks=ours)
    baseline = _process("-c", FIRST_FEATURES, folder, image, peaks=theirs)
    figures = contest("first_caption_vs_transformers", "process", 3, product, baseline, work)
    return figures | {"first_caption_peak_mb": max(ours), "first_features_peak_mb": max(theirs)}


def _captioning(encoder: Encoder, paths: Sequence[Path], scratch: Path, work: float) -> Figures:
    """Time a new process that writes captions, against the encoder alone, which is timed half before and half after."""
    pixels, peaks = np.stack(list(map(encoder.pixels, paths))), list[int]()
    batches = np.split(pixels, range(batch_size(encoder), len(paths), batch_size(encoder)))
    rivals = {
        "before": once(lambda: list(map(encoder.encode, batches[::2]))),
        "product": _process("-m", "sdrsic", "caption", *paths, "--output", scratch / "captions.csv", peaks=peaks),
        "after": once(lambda: list(map(encoder.encode, batches[1::2]))),
        "matrix": matrix_products(CPU),
    }
    seconds = race("Captioning", 1, rivals, warm_up=False)
    seconds["baseline"], key = seconds["before"] + seconds["after"], "caption_share_of_encoder"
    details = compared(f"{len(paths)} tiles", 1, seconds, work * len(paths))
    return {key: seconds["baseline"] / seconds["product"], "caption_peak_mb": peaks[0], "details": {key: details}}


def _indexing(folder: Path, tiles: Sequence[Path], scratch: Path, work: float) -> Figures:
    """Race two new processes once. Ours also captions and tags each tile, and stores its place and features."""
    (images := scratch / "tiles").mkdir()
    for number, tile in enumerate(tiles):
        shutil.copyfile(tile, images / f"{number}{tile.suffix}")
    ours, theirs, key = list[int](), list[int](), "index_vs_transformers"
    precision = "bfloat16" if has_bfloat16() else "float32"
    rivals = {
        "baseline": _process("-c", EMBED, folder, images, scratch / "embeddings.npy", precision, peaks=theirs),
        "product": _process("-m", "sdrsic", "index", images, "--output", scratch / "index", peaks=ours),
        "matrix": matrix_products(CPU),
    }
    seconds, rows = race("Indexing", 1, rivals, warm_up=False), len(sdrsic.Index(scratch / "index"))
    size = sum(file.stat().st_size for file in (scratch / "index").rglob("*") if file.is_file())
    details = compared(f"{len(tiles)} files", 1, seconds, work * rows) | {"rows": rows, "from": tiles[0].parent.name}
    figures = {
        key: seconds["baseline"] / seconds["product"],
        "index_peak_mb": ours[0],
        "index_kb_a_tile": size / rows / 1e3,
    }
    return figures | {"details": {key: details}} | _describing_again(scratch, seconds["product"])


def _describing_again(scratch: Path, indexing_s: float) -> Figures:
    """Time a new process that describes the index with another model, which is a marked copy of the ready one."""
    index, model = (shutil.copytree(one, scratch / f"other-{one.name}") for one in (scratch / "index", READY))
    with (model / "model.json").open("a") as file:
        file.write("\n")
    again = _process("-m", "sdrsic", "index", index, "--model", model, peaks=[])
    return {"describe_again_vs_index": indexing_s / race("Describing again", 1, {"again": again}, False)["again"]}


def _first_search(folder: Path, index: Path) -> Figures:
    ours, theirs = list[int](), list[int]()
    product = _process("-m", "sdrsic", "search", index, "swimming pools", peaks=ours)
    baseline = _process("-c", FIRST_SEARCH, folder, index, "swimming pools", peaks=theirs)
    figures = contest("first_search_vs_transformers", "process", 3, product, baseline, 0)
    return figures | {"first_search_peak_mb": max(ours), "first_search_peer_peak_mb": max(theirs)}
