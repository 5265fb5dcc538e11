"""Time the product beside plain baselines and other libraries, and write metrics/speed.json.

The inputs come from a workspace that the pipeline has run in, so the first use takes that run's time as well.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import contests, libraries
from benchmarks.contests import Figures
from benchmarks.machine import describe_machine, rounded
from sdrsic.data.captions.annotations import read_annotations
from sdrsic.data.demo import write_dataset
from sdrsic.data.tokenizer import VocabularySettings, tokenize_dataset
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.summarizer import SummarizerSettings
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.formats.dataset import read_captions, read_image_list, read_vocabulary, write_captions, write_splits
from sdrsic.formats.features import Features, write_features
from sdrsic.models import parse_model
from sdrsic.runtime.devices import keep_freed_memory, pick_device
from sdrsic.runtime.errors import SdrsicError, exit_on_error
from sdrsic.runtime.files import read_json, write_json
from sdrsic.runtime.params import param
from sdrsic.runtime.progress import say
from sdrsic.training.guidance import GuidanceSettings, guide
from sdrsic.training.likelihood import CaptionTask
from sdrsic.training.summaries import Summaries
from sdrsic.workspace import paths
from sdrsic.workspace.grid import Grid


def prepare(workspace: Path, ucm: Path | None, corpus: Path | None) -> None:
    def sdrsic(*arguments: object, folder: Path = workspace) -> None:
        if subprocess.run([sys.executable, "-m", "sdrsic", *map(str, arguments)], cwd=folder, check=False).returncode:
            raise SystemExit(1)

    if not workspace.exists():
        sdrsic("init", workspace, folder=Path())
    if ucm:
        sdrsic("add", "ucm", ucm.resolve())
    if corpus:
        sdrsic("add", "--corpus", "news", corpus.resolve())
    sdrsic("repro")


def nic_task(tokens: Path, features: Path) -> CaptionTask:
    settings = parse_model(param("models", "nic"), "models.nic")
    return CaptionTask.load(settings, read_vocabulary(tokens / "vocabulary.json"), tokens, features, 0, pick_device())


def with_random_features(annotations: Path, like: Features, scratch: Path) -> tuple[Path, Path]:
    """Give real captions random features, since a training step takes the same time whatever their values."""
    entries = read_annotations(annotations)
    splits = {split: {e.name: e.name for e in entries if e.split == split} for split in ("train", "val", "test")}
    write_splits(scratch / "splits.json", {split: dict(names) for split, names in splits.items()})
    write_captions(scratch / "captions.json", {entry.name: entry.captions for entry in entries})
    tokenize_dataset(scratch, scratch, VocabularySettings())
    features = np.random.default_rng(0).random((len(entries), like.width), np.float32)
    write_features(scratch / "random.h5", like.about, (len(entries), like.width), (e.name for e in entries), [features])
    return scratch, scratch / "random.h5"


def measure_pipeline(rsicd: Path | None, scratch: Path, rouge: bool) -> Iterator[Figures]:
    """Run the pipeline's races in the workspace, on the first dataset, corpus, encoder and seed of its grid."""
    grid, device = Grid.of(param("grid")), pick_device()
    if "nic" not in grid.models.plain or not grid.corpora:
        raise SdrsicError("The benchmark needs a workspace whose grid has the model nic and a corpus.")
    dataset, corpus, encoder = grid.datasets[0], grid.corpora[0], grid.encoders[0]
    tokens, feature_file = paths.TOKENS / dataset, paths.feature_file(dataset, encoder)
    yield {"pipeline_machine": describe_machine(), "data": {"dataset": dataset, "corpus": corpus, "encoder": encoder}}
    yield contests.start_up()

    plain, twin, guided = (nic_task(tokens, feature_file) for _ in range(3))
    yield contests.training("train_speedup", plain, twin)
    guide(guided, GuidanceSettings(), Summaries.load(paths.SUMMARIES / f"{dataset}-{corpus}"))
    yield contests.guidance(nic_task(tokens, feature_file), guided)
    if rsicd:
        inputs = with_random_features(rsicd, plain.features, scratch)
        yield contests.training("train_speedup_rsicd", nic_task(*inputs), nic_task(*inputs))
    else:
        say("train_speedup_rsicd is not measured: give RSICD=PATH/TO/dataset_rsicd.json.")

    captioner = Captioner.load(paths.MODELS / f"{dataset}-{encoder}-nic-{grid.seeds[0]}", device)
    yield contests.search(captioner, Features(feature_file, list(read_captions(tokens / "test.json")), device))
    val = read_captions(tokens / "val.json")
    yield contests.cider(list(captioner.caption_all(Features(feature_file, list(val), device))), list(val.values()))

    settings = EncoderSettings.parse(param("encoders", encoder), f"encoders.{encoder}")
    yield contests.extraction(settings, paths.DATASETS / dataset / "images.csv", paths.RAW / dataset, scratch)
    images = [paths.RAW / dataset / path for _, path in read_image_list(paths.DATASETS / dataset / "images.csv")]
    resnet50 = EncoderSettings.parse(param("encoders", "resnet50"), "encoders.resnet50")
    yield libraries.against_timm(resnet50, images[:: max(len(images) // 64, 1)][:64], scratch)

    summarizer = SummarizerSettings.parse(param("summarizer"), "summarizer")
    yield contests.summarizer(paths.RAW / corpus, summarizer)
    if rouge:
        ours = read_json(paths.METRICS / "summarizers" / f"{corpus}.json")["rouge1"]
        dense = contests.full_softmax_rouge(paths.RAW / corpus, summarizer)
        yield {"summarizer_rouge1": ours, "summarizer_rouge1_dense": dense}


def measure_ready(ucm: Path | None, naip: Path | None, scratch: Path) -> Iterator[Figures]:
    """Caption UCM's images and index the NAIP tiles. Generated images stand in for whichever is not given."""
    yield {"machine": describe_machine()}
    if not ucm:
        write_dataset(scratch / "demo", images=libraries.TILES)
    images = sorted(((ucm or scratch / "demo") / "imgs").iterdir())
    tiles = sorted(naip.glob("*.tif")) if naip else images
    captioned, indexed = (own[:: max(len(own) // libraries.TILES, 1)] for own in (images, tiles))
    yield from libraries.ready_model(captioned, indexed, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ucm", type=Path, help="UCM-Captions' folder; without it, the generated demo is timed")
    parser.add_argument("--corpus", type=Path, help="a headline corpus, which --ucm needs")
    parser.add_argument("--rsicd", type=Path, help="RSICD's annotations")
    parser.add_argument(
        "--naip", type=Path, help="a folder of GeoTIFF tiles to index, in place of the dataset's images"
    )
    parser.add_argument("--workspace", type=Path, help="where the pipeline runs; an up-to-date one saves that time")
    parser.add_argument("--no-rouge", action="store_true", help="do not pretrain the dense summarizer, the longest job")
    parser.add_argument("--only", choices=("pipeline", "ready"), help="measure this half, and keep the file's other")
    parser.add_argument("--out", type=Path, default=paths.METRICS / "speed.json")
    args = parser.parse_args()
    workspace = (args.workspace or Path(".work") / ("bench-ucm" if args.ucm else "bench-demo")).resolve()
    out, rsicd, naip = (path and path.resolve() for path in (args.out, args.rsicd, args.naip))

    results: Figures = read_json(out) if args.only and out.exists() else {"details": {}}

    def record(measured: Iterator[Figures]) -> None:
        for figures in measured:
            say(str(rounded({name: value for name, value in figures.items() if name != "details"})))
            results.update(figures | {"details": results["details"] | figures.get("details", {})})
            rates = [own["matrix_gflops"] for own in results["details"].values()]
            write_json(out, rounded(results | {"matrix_gflops": statistics.median(rates) if rates else None}))

    keep_freed_memory()  # for the baselines too, which it also speeds up
    with tempfile.TemporaryDirectory() as scratch:
        if args.only != "ready":
            prepare(workspace, args.ucm, args.corpus)
            with contextlib.chdir(workspace):
                record(measure_pipeline(rsicd, Path(scratch), not args.no_rouge))
        if args.only != "pipeline":
            record(measure_ready(args.ucm, naip, Path(scratch)))
    say(f"Wrote {out}")


if __name__ == "__main__":
    with exit_on_error():
        main()
