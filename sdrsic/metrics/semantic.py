"""A caption's closeness in meaning to its references: the cosine between sentence vectors (Reimers and Gurevych 2019).

The references' vectors are averaged first, so a caption is set against what they say together. The model and its
libraries are loaded only when the metric is asked for.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from sdrsic.metrics.base import MeanMetric, References
from sdrsic.runtime.devices import pick_device
from sdrsic.runtime.errors import SdrsicError

MODEL, REVISION = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
BATCH, LONGEST = 128, 256


def find_encoder() -> Path:
    from sdrsic.encoders.weights import find_model

    try:
        return find_model(MODEL, REVISION, FILES)
    except SdrsicError:
        raise SdrsicError(
            f"The `semantic` metric needs {MODEL}, which could not be downloaded from the Hugging Face hub. List it "
            "under `metrics`, and run `sdrsic download weights` on a machine with a network and this HF_HOME."
        ) from None


class SemanticMetric(MeanMetric):
    name = "semantic"
    gives = ("semantic",)
    package = "transformers"
    parameters = {"model": MODEL, "revision": REVISION, "pooling": "mean"}

    def __init__(self) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        folder, self._device = find_encoder().parent, pick_device()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = transformers.AutoModel.from_pretrained(folder).to(self._device).eval().requires_grad_(False)
        self._vectors: dict[str, np.ndarray] = {}

    def per_image(self, captions: Sequence[str], references: References) -> np.ndarray:
        """Return each image's score, from -1 to 1."""
        self._embed({*captions, *chain(*references)})
        centres = np.stack([np.mean([self._vectors[text] for text in texts], 0) for texts in references])
        return (np.stack([self._vectors[text] for text in captions]) * _unit(centres)).sum(1)

    def _embed(self, texts: set[str]) -> None:
        """Keep each new text's vector. It is the mean of its tokens' last states, as in the model's training."""
        new = sorted(texts - self._vectors.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            tokens = self._tokenizer(batch, padding=True, truncation=True, max_length=LONGEST, return_tensors="pt")
            states = self._model(**tokens.to(self._device)).last_hidden_state
            sums = (states * tokens["attention_mask"][:, :, None]).sum(1).cpu().double().numpy()
            self._vectors.update(zip(batch, _unit(sums), strict=True))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
