"""Caption held-out images with the ready model or with SmolVLM2, a small general model, for a judge to mark.

It replaces that model's rows of metrics/peer_labels.csv, and writes its processor time to metrics/peer.json. The rows
are shuffled within each image: hide the column `model`, and fill in the last three. `scene_right` is 1 if the caption
has the main scene right. `invented` counts the things that it names and are not there, and `details` those that are.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from PIL import Image

import sdrsic
from benchmarks.descriptions import Description, image_name, read_descriptions
from benchmarks.machine import describe_machine
from benchmarks.ready import DATASET
from sdrsic.imagery.images import open_rgb
from sdrsic.runtime.devices import has_bfloat16, keep_freed_memory
from sdrsic.runtime.files import read_json, write_json
from sdrsic.workspace.paths import METRICS

LABELS, TIMES = METRICS / "peer_labels.csv", METRICS / "peer.json"
PEER, REVISION = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "4cde9d208e19519c36917aa170fffc7e381aa0ad"
PROMPT = "Describe this aerial image in one sentence."
BATCH, MOST_TOKENS = 8, 50
KINDS = {  # the kinds of scene, which group RSICD's own classes
    "farms, grass and forest": ("farmland", "meadow", "forest", "park"),
    "water and coast": ("river", "pond", "beach", "bridge"),
    "desert and mountains": ("desert", "mountain", "bareland"),
    "transport and industry": ("airport", "port", "railwaystation", "viaduct", "parking", "industrial", "storagetanks"),
    "sports grounds": ("playground", "baseballfield", "stadium"),
}

Captions = Callable[[list[Image.Image]], list[str]]


def smolvlm() -> Captions:
    """Load the peer at its quickest: in batches, in bfloat16 where that is fast, and with no crops."""
    dtype = torch.bfloat16 if has_bfloat16() else torch.float32
    processor: Any = transformers.AutoProcessor.from_pretrained(PEER, revision=REVISION, do_image_splitting=False)
    model: Any = transformers.AutoModelForImageTextToText.from_pretrained(PEER, revision=REVISION, dtype=dtype)
    question = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}]
    prompt = processor.apply_chat_template(question, add_generation_prompt=True)

    def caption(images: list[Image.Image]) -> list[str]:
        inputs = processor(text=[prompt] * len(images), images=[[image] for image in images], return_tensors="pt")
        written = model.generate(**inputs.to(dtype), max_new_tokens=MOST_TOKENS, do_sample=False)
        texts = processor.batch_decode(written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]

    return caption


def kind_of(row: Description) -> str:
    if row["source"] != "rsicd":
        return {"naip": "NAIP towns", "fair": "drone tiles"}[row["source"]]
    scene = Path(row["file"]).stem.partition("_")[0]
    return next((kind for kind, scenes in KINDS.items() if scene in scenes), "other built-up scenes")


def judged_images(model: str) -> list[Description]:
    """Return a third of the held-out towns' tiles and the other test images. The slow peer gets a sixth of those."""
    test = [row for row in read_descriptions() if row["split"] == "test"]
    chosen = [row for row in test if row["source"] == "naip"][::3] + [row for row in test if row["source"] != "naip"]
    return chosen if model == "ready" else chosen[::6]


def shuffled(rows: pd.DataFrame) -> pd.DataFrame:
    """Put each image's rows together, in a random order that is the same whichever model ran last."""
    return rows.sort_values(["image", "model"]).sample(frac=1, random_state=0).sort_values("image", kind="stable")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=("ready", "smolvlm"))
    parser.add_argument(
        "--dataset", type=Path, default=DATASET, help="the folder that `make ready` cut the images into"
    )
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    described = judged_images(args.model)
    images = [open_rgb(args.dataset / image_name(row)) for row in described]
    caption = sdrsic.load().caption_many if args.model == "ready" else smolvlm()
    caption(images[:1])  # which loads whatever is loaded on first use
    began = time.process_time()
    captions = [text for start in range(0, len(images), BATCH) for text in caption(images[start : start + BATCH])]
    seconds = {args.model: round((time.process_time() - began) / len(images), 3)}

    rows = pd.DataFrame({"image": map(image_name, described), "kind": map(kind_of, described), "caption": captions})
    others = pd.read_csv(LABELS).query("model != @args.model")
    both = pd.concat([others, rows.assign(model=args.model)]).convert_dtypes()
    shuffled(both).to_csv(LABELS, index=False)
    seconds = read_json(TIMES)["seconds_per_image"] | seconds
    write_json(TIMES, {"machine": describe_machine(), "seconds_per_image": seconds})


if __name__ == "__main__":
    main()
