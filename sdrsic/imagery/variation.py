"""An image as another sensor might have taken it: at another scale, less sharp, in other colours, and compressed."""

import hashlib
import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

# The ranges that are drawn from. A closer crop would cut off too much of what the captions describe.
CROP, COARSER, BLUR = (0.75, 1.0), (1.0, 2.2), (0.0, 0.8)  # a share of the side; a factor on a pixel's size; pixels
SATURATION, CONTRAST, GAMMA, TINT = (0.5, 1.4), (0.6, 1.25), (0.7, 1.4), (0.92, 1.08)
QUALITY = 30, 95  # of JPEG


def vary(pixels: np.ndarray) -> np.ndarray:
    """Return a varied copy of (S, S, 3) bytes. The pixels seed the draws, so an image is always varied alike."""
    rng = np.random.default_rng(list(hashlib.sha256(pixels.tobytes()).digest()))
    side = len(pixels)
    kept = side * rng.uniform(*CROP)
    left, top = rng.uniform(0, side - kept, 2)
    small = max(round(kept / rng.uniform(*COARSER)), 1) if rng.random() < 0.5 else side
    image = Image.fromarray(pixels).resize(
        (small, small), Image.Resampling.BICUBIC, (left, top, left + kept, top + kept)
    )

    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(*BLUR)))
    image = ImageEnhance.Color(image).enhance(rng.uniform(*SATURATION))
    image = ImageEnhance.Contrast(image).enhance(rng.uniform(*CONTRAST))
    curves = 255 * np.linspace(0, 1, 256) ** rng.uniform(*GAMMA) * rng.uniform(*TINT, (3, 1))
    image = image.point(curves.clip(0, 255).round().astype(int).ravel().tolist())

    compressed = io.BytesIO()
    image.save(compressed, "JPEG", quality=int(rng.integers(*QUALITY)))
    with Image.open(compressed) as decoded:
        return np.asarray(decoded.resize((side, side), Image.Resampling.BICUBIC))
