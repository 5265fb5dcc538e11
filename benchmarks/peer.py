"""Caption a folder with the ready model and with SmolVLM, a small general model, and time both.

It writes the times to metrics/peer.json, and the captions to a sheet that hides which model wrote which.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

import sdrsic
from benchmarks.machine import describe_machine
from sdrsic.imagery.images import open_rgb, walk
from sdrsic.runtime.devices import has_bfloat16, keep_freed_memory
from sdrsic.runtime.files import write_csv, write_json
from sdrsic.workspace.paths import METRICS

PEER, REVISION = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "4cde9d208e19519c36917aa170fffc7e381aa0ad"
PROMPT = "Describe this aerial image in one short sentence."
BATCH, MOST_TOKENS = 8, 40

Captions = Callable[[list[Image.Image]], list[str]]


def smolvlm() -> Captions:
    """At its quickest: in batches, in bfloat16 where that is fast, and without cutting an image into 17 crops."""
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("sheet", type=Path, help="a CSV file: hide its last column while judging")
    args = parser.parse_args()
    keep_freed_memory()
    names, models = list(walk(args.images)), {"ready": sdrsic.load().caption_many, "smolvlm": smolvlm()}
    images = [open_rgb(args.images / name) for name in names]
    captions: dict[str, list[str]] = {name: [] for name in models}
    seconds = dict.fromkeys(models, 0.0)
    for start in range(0, len(images), BATCH):  # in turns, so that a busy moment falls on both
        for name, caption in models.items():
            began = time.perf_counter()
            captions[name] += caption(images[start : start + BATCH])
            seconds[name] += time.perf_counter() - began
    rng = np.random.default_rng()
    orders = (rng.permutation(list(models)) for _ in names)
    rows = [
        {"image": name, "a": captions[a][row], "b": captions[b][row], "a_is": a}
        for row, (name, (a, b)) in enumerate(zip(names, orders, strict=True))
    ]
    write_csv(args.sheet, rows)
    each = {name: round(total / len(images), 3) for name, total in seconds.items()}
    write_json(METRICS / "peer.json", {"machine": describe_machine(), "images": len(images), "seconds_per_image": each})


if __name__ == "__main__":
    main()
