"""Time extraction on a card against its bare networks, and write gpu.json.

It downloads nothing: the weights are random, which changes no speed, and the images are the demo's unless some are
given.
"""

import argparse
import tempfile
from itertools import cycle, islice
from pathlib import Path

import torch
import torchvision
import transformers
from safetensors.torch import save_file

from benchmarks.machine import describe_machine, rounded
from benchmarks.timing import once, race
from sdrsic.data.demo import write_dataset
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.extract import batch_size, extract
from sdrsic.encoders.weights import PREPROCESSOR, EncoderSettings
from sdrsic.formats.dataset import write_image_list
from sdrsic.imagery.images import SUFFIXES
from sdrsic.runtime.devices import stage_device, workers
from sdrsic.runtime.errors import exit_on_error
from sdrsic.runtime.files import write_json
from sdrsic.runtime.progress import say


def random_encoders(folder: Path) -> dict[str, EncoderSettings]:
    save_file(torchvision.models.resnet50().state_dict(), folder / "resnet50.safetensors")
    transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).save_pretrained(folder / "siglip")
    write_json(folder / "siglip" / PREPROCESSOR, {"image_mean": 0.5, "image_std": 0.5})
    return {
        "resnet50": EncoderSettings(architecture="resnet50", weights=str(folder / "resnet50.safetensors")),
        "siglip2": EncoderSettings(architecture="transformers", weights=str(folder / "siglip"), grid=4),
    }


def rates(encoder: Encoder, image_list: Path, images: Path, count: int) -> dict[str, object]:
    """Measure the images a second of a whole extraction, and of the network alone on a batch on the device."""
    (network,), size, scratch = encoder.networks, batch_size(encoder), image_list.parent
    pixels = torch.randint(256, (size, encoder.size, encoder.size, 3), dtype=torch.uint8, device=encoder.device)
    batches = -(-count // size)
    rivals = {
        "extraction": once(
            lambda: extract(encoder, image_list, images, scratch / "features.h5", Path(tempfile.mkdtemp(dir=scratch))),
            count,
        ),
        "network": once(lambda: [network(pixels) for _ in range(batches)][-1][0].cpu(), batches * size),
    }
    seconds = race(encoder.about["encoder"], 3, rivals)
    per_second = {f"{name}_per_second": 1 / each for name, each in seconds.items()}
    return {"precision": network.precision, **per_second, "share": seconds["network"] / seconds["extraction"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of images, which are repeated up to --count")
    parser.add_argument("--count", type=int, default=8192)
    parser.add_argument("--rehearse", action="store_true", help="run on a device that is no CUDA GPU")
    parser.add_argument("--out", type=Path, default=Path(".work/gpu.json"))
    args = parser.parse_args()
    if (device := stage_device()).type != "cuda" and not args.rehearse:
        return say("There is no CUDA GPU here, so nothing was tested or timed.")

    figures: dict[str, object] = {"machine": describe_machine() | {"workers": workers()}, "images": args.count}
    with tempfile.TemporaryDirectory() as name:
        scratch, images = Path(name), args.images or Path(name, "demo")
        if not args.images:
            write_dataset(images, images=min(args.count, 256))
        files = sorted(path.relative_to(images).as_posix() for path in images.rglob("*") if path.suffix in SUFFIXES)
        listed = {str(number): file for number, file in enumerate(islice(cycle(files), args.count))}
        write_image_list(scratch / "images.csv", images, listed)
        for encoder, settings in random_encoders(scratch).items():
            figures[encoder] = rates(Encoder(settings, device), scratch / "images.csv", images, args.count)
    write_json(args.out, rounded(figures))
    say(f"{rounded(figures)}\nWrote {args.out}")


if __name__ == "__main__":
    with exit_on_error():
        main()
