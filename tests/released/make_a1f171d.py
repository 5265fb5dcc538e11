"""Writes the fixtures of release a1f171d. Run it once, outside this checkout, with that release on PYTHONPATH:

    python tests/released/make_a1f171d.py tests/released/a1f171d

All the data is generated. The tiny encoder has random weights and no summary token, so its feature file is version 2.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from random import Random

import numpy as np
import rasterio
import torch
import transformers
from PIL import Image
from ruamel.yaml import YAML

import sdrsic
from sdrsic.data.demo import paint, write_dataset
from tests.released.make import SMALL, VIT, pack, run

SCRATCH = Path("/tmp/sdrsic-release")  # an index of this release stores absolute paths, which the tests must know
SIDE = 64  # of a tile, in pixels
SCENES = {"west.tif": (500_000, [[1, 4], [5, 6]]), "east.tif": (501_000, [[2, 3]])}  # easting, and each tile's kind
WEST = [14.999, -0.002, 15.002, 0.001]
SEARCHES = {
    "words": {"text": "storage tanks", "top": 7},
    "sentence": {"text": "many boats are docked in a harbor", "top": 7},
    "like": {"like": "imagery/photo.png", "top": 7},
    "bbox": {"bbox": WEST},
    "words in a box": {"text": "green trees", "bbox": WEST},
}


def write_inputs():
    write_dataset(SCRATCH / "dataset", images=40)
    for path in (SCRATCH / "dataset/imgs").iterdir():
        Image.open(path).resize((24, 24)).save(path, optimize=True)
    torch.manual_seed(0)
    transformers.IJepaModel(transformers.IJepaConfig(**VIT, intermediate_size=32)).save_pretrained(SCRATCH / "ijepa")
    normalisation = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (SCRATCH / "ijepa/preprocessor_config.json").write_text(json.dumps(normalisation))

    rng, imagery = Random(1), SCRATCH / "imagery"
    imagery.mkdir()
    for name, (easting, kinds) in SCENES.items():
        pixels = np.vstack([np.hstack([paint(rng, kind)[0].resize((SIDE, SIDE)) for kind in row]) for row in kinds])
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, easting, 0, -1, 0)}
        shape = dict(zip(("height", "width", "count"), pixels.shape, strict=True))
        with rasterio.open(imagery / name, "w", driver="GTiff", dtype="uint8", **shape, **place) as file:
            file.write(np.moveaxis(pixels, 2, 0))
    paint(rng, 4)[0].resize((SIDE, SIDE)).save(imagery / "photo.png")


def write_workspace(root):
    run(SCRATCH, "init", root)
    shutil.copytree(SCRATCH / "ijepa", root / "ijepa")
    run(root, "add", "tiny", SCRATCH / "dataset")
    yaml = YAML()
    params = yaml.load(root / "params.yaml")
    params["grid"].update(encoders=["ijepa"], corpora=[])
    params["grid"]["models"].update(plain=["nic"], tuned=["attention"], guided=[], topic=[])
    params["demo"] = []
    params["topics"].update(count=4)
    params["encoders"]["ijepa"] = {"architecture": "transformers", "weights": "ijepa", "image_size": 32, "grid": 2}
    params["models"]["nic"].update(SMALL, match=2)
    params["models"]["attention"].update(SMALL)
    params["tuning"]["attention"] = {"epochs": 1}
    params["metrics"] = [name for name in params["metrics"] if name != "meteor"]
    yaml.dump(params, root / "params.yaml")
    run(root, "repro")


def main(out):
    os.environ.update(SDRSIC_DEVICE="cpu", SDRSIC_FLOAT32="1")
    out.mkdir(exist_ok=True)
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    write_inputs()
    write_workspace(root := SCRATCH / "workspace")
    tracked = ".dvc/.gitignore .dvc/config .dvcignore .gitignore .sdrsic decoders dvc.lock dvc.yaml params.yaml metrics"
    pack(out / "workspace.tar.xz", root, [*tracked.split(), ".dvc/cache", "data", "report"])

    images = [f"dataset/imgs/demo_{number}.png" for number in range(14)]
    answers = {"models": {one.name: sdrsic.load(one).describe(images) for one in sorted(root.glob("data/models/*"))}}
    shutil.copytree(root / "data/models/tiny-ijepa-nic-0", "model")
    for name, model in (("tiny", "model"), ("ready", None)):
        sdrsic.index("imagery", f"{name}-index", model=model, tile=SIDE)
        answers[name] = {
            title: {"asked": asked, "rows": sdrsic.search(f"{name}-index", **asked)}
            for title, asked in SEARCHES.items()
        }
    pack(out / "inputs.tar.xz", SCRATCH, ["dataset", "ijepa", "imagery"])
    pack(out / "indexes.tar.xz", SCRATCH, ["tiny-index", "ready-index", "model"])
    (out / "answers.json").write_text(json.dumps(answers) + "\n")
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
