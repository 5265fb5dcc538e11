"""Writes the fixtures of a release. Run it once, with that release's code first on PYTHONPATH:

    python tests/released/make.py tests/released/COMMIT

All the data is generated, and the encoders' weights are random.
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from ruamel.yaml import YAML
from safetensors.torch import save_file

VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
ENCODERS = {
    "pooled": {"architecture": "resnet18", "weights": "resnet18.safetensors", "image_size": 32},
    "grid": {"architecture": "transformers", "weights": "vit_a", "image_size": 32, "grid": 2},
    "views": {"architecture": "transformers", "weights": "vit_b", "image_size": 32, "grid": 2, "views": 2},
    "joined": {
        **{"architecture": "transformers", "weights": "vit_a", "image_size": 32, "grid": 2},
        "join": [{"architecture": "transformers", "weights": "vit_b"}],
    },
}
BRIEF = {"epochs": 30, "batch_size": 16, "learning_rate": 0.02, "min_distinct_captions": 1}
SMALL = BRIEF | {"width": 16, "dropout": 0.1, "feature_dropout": 0.0}
MODELS = {
    "nic": {"architecture": "nic", "beam": 2, **SMALL},
    "every_step": {"architecture": "nic", "image_input": "every_step", **SMALL},
    "glstm": {"architecture": "glstm", "guide_width": 4, **SMALL},
    "attention": {"architecture": "attention", **SMALL},
    "transformer": {"architecture": "transformer", **SMALL, "learning_rate": 0.005, "heads": 2},
    "best": {"architecture": "attention", "members": 2, "consensus": 16, **SMALL},
    "gru": {"architecture": "gru", "width": 16, "dropout": 0.1, **BRIEF},
    "sdrsic": {"architecture": "nic", "guidance": {}, **SMALL},
    "topic": {"architecture": "topic", **SMALL},
    "bow": {"architecture": "bow", **BRIEF},
    "devise": {"architecture": "devise", "width": 8, **BRIEF},
    "csmlf": {"architecture": "csmlf", "width": 8, **BRIEF},
    "nearest": {"architecture": "nearest", "neighbours": [3]},
}
KEPT = {"plain": ["nic"], "guided": ["sdrsic"], "tuned": ["attention"], "topic": ["topic"], "retrieval": ["nearest"]}
OTHERS = {"plain": ["every_step", "glstm", "transformer", "best", "gru"], "retrieval": ["bow", "devise", "csmlf"]}


def write_resnet(path):
    """Too large to keep, so the tests write the same bytes again."""
    rng, state = np.random.RandomState(0), torchvision.models.resnet18().state_dict()
    for name, value in state.items():
        if value.ndim > 1:
            step = 2.0 ** -(4 + value[0].numel().bit_length() // 2)
            state[name] = torch.tensor(rng.randint(-32, 33, value.shape) * step, dtype=torch.float32)
    state["fc.bias"].zero_()
    save_file(state, path)


def interface():
    import typer
    from sdrsic.captioners.interface import BUILT_IN, model_class
    from sdrsic.datasets.settings import DatasetSettings
    from sdrsic.datasets.tokens import VocabularySettings
    from sdrsic.features.settings import EncoderSettings
    from sdrsic.guidance.loss import GuidanceSettings
    from sdrsic.summarizer.summarize import SummarizerSettings
    from sdrsic.training.critical import TuningSettings

    import sdrsic
    from sdrsic.cli import app
    from sdrsic.topics.lda import LdaSettings

    commands = typer.main.get_command(app).commands
    methods = [name for name, value in vars(sdrsic.Model).items() if name[0] != "_" and callable(value)]
    calls = {"load": sdrsic.load, "TopicCaption": sdrsic.TopicCaption}
    calls |= {f"Model.{name}": getattr(sdrsic.Model, name) for name in methods}
    return {
        "commands": {
            name: sorted(flag for one in command.params for flag in one.opts + one.secondary_opts if flag[0] == "-")
            for name, command in commands.items()
        },
        "names": sdrsic.__all__,
        "arguments": {name: list(inspect.signature(call).parameters) for name, call in calls.items()},
        "params": {
            "datasets": {"tiny": DatasetSettings().model_dump()},
            "vocabulary": VocabularySettings().model_dump(),
            "encoders": {"resnet50": EncoderSettings(architecture="resnet50", weights="IMAGENET1K_V1").model_dump()},
            "summarizer": SummarizerSettings().model_dump(),
            "topics": LdaSettings().model_dump(),
            "models": {name: model_class(name).Settings(architecture=name).model_dump() for name in BUILT_IN}
            | {"sdrsic": {"architecture": "nic", "guidance": GuidanceSettings().model_dump()}},
            "tuning": {"attention": TuningSettings().model_dump()},
        },
    }


def write_inputs(root):
    import transformers
    from sdrsic.datasets.demo.generate import write_corpus, write_dataset

    write_dataset(root / "dataset", images=40)
    for path in (root / "dataset/imgs").iterdir():
        Image.open(path).resize((24, 24)).save(path, optimize=True)
    write_corpus(root / "corpus", pairs=200)
    for seed, name in enumerate(("vit_a", "vit_b")):
        torch.manual_seed(seed)
        transformers.Dinov2Model(transformers.Dinov2Config(**VIT)).save_pretrained(root / name)
        normalisation = {"image_mean": [0.5] * 3, "image_std": [0.25 + seed / 4] * 3}
        (root / name / "preprocessor_config.json").write_text(json.dumps(normalisation))


def run(root, *arguments):
    command = [sys.executable, "-m", "sdrsic", *map(str, arguments)]
    return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout


def reproduce(root, encoders, families, *targets):
    yaml = YAML()
    params = yaml.load(root / "params.yaml")
    params["grid"].update(encoders=encoders, models={family: families.get(family, []) for family in KEPT})
    params["grid"]["models"]["outside"] = {}
    params["summarizer"].update(embedding=8, hidden=8, cutoffs=[20], batch_size=16)
    params["topics"].update(count=4)
    params.update(encoders=ENCODERS, models=MODELS, tuning={"attention": {"epochs": 1}})
    params["metrics"] = [name for name in params["metrics"] if name != "meteor"]
    yaml.dump(params, root / "params.yaml")
    run(root, "repro", *targets)


def answers(root, images):
    """What the Python API says of each model folder."""
    import sdrsic

    found = {}
    for folder in sorted((root / "data/models").iterdir()):
        model = sdrsic.load(folder)
        tiles = run(root, "caption", *images[:2], "--model", folder, "--tile=24", "--format=json")
        found[folder.name] = {
            "captions": model.caption_many(images),
            "confidences": [row["confidence"] for row in json.loads(tiles)],
        }
        if model.topics:
            found[folder.name]["topics"] = [[vars(one) for one in model.caption_topics(image)] for image in images]
    return found


def pack(path, root, names):
    def anonymous(member):
        return None if member.issym() else member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(path, "w:xz", preset=9) as archive:
        for name in names:
            archive.add(root / name, name, filter=anonymous)


def main(out):
    os.environ.update(SDRSIC_DEVICE="cpu", SDRSIC_FLOAT32="1", SDRSIC_TRUST_CODE="1")
    out.mkdir()
    (out / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n")
    scratch = Path(tempfile.mkdtemp())
    root = scratch / "workspace"
    write_inputs(scratch)
    pack(out / "inputs.tar.xz", scratch, ["dataset", "corpus", "vit_a", "vit_b"])
    run(scratch, "init", root)
    for name in ("vit_a", "vit_b"):
        shutil.copytree(scratch / name, root / name)
    run(root, "add", "tiny", scratch / "dataset")
    run(root, "add", "--corpus", "news", scratch / "corpus")
    manual = (root / "sdrsic").resolve().with_name("docs").joinpath("extending.md").read_text()
    (root / "decoders/gru.py").write_text(manual.partition("```python\n")[2].partition("```")[0])
    reproduce(root, ["joined"], KEPT)
    tracked = ".dvc/.gitignore .dvc/config .dvcignore .gitignore .sdrsic decoders dvc.lock dvc.yaml params.yaml metrics"
    pack(out / "workspace.tar.xz", root, [*tracked.split(), ".dvc/cache", "data", "report"])

    write_resnet(root / "resnet18.safetensors")
    reproduce(root, list(ENCODERS), {"plain": ["nic"]}, "train_plain")
    reproduce(root, ["joined"], OTHERS, "train_plain", "train_retrieval")
    pack(out / "stored.tar.xz", root, ["data/models", "data/features", "decoders/gru.py"])
    images = [scratch / f"dataset/imgs/demo_{number}.png" for number in range(14)]
    (out / "answers.json").write_text(json.dumps(answers(root, images), indent=1) + "\n")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
