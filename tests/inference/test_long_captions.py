from pathlib import Path

import pytest
from PIL import Image

import sdrsic as api
from sdrsic.decoding.captioner import Captioner
from sdrsic.decoding.export import export
from sdrsic.encoders.encoder import Encoder
from sdrsic.encoders.weights import EncoderSettings
from sdrsic.models import parse_model
from tests.helpers import CPU, TRAIN, VOCABULARY, caption_task


@pytest.mark.parametrize(
    ("limit", "selection", "said"),
    [
        (4, 40, ["run: 3 of 9 training captions have more than 4 words", "`max_length: 10`"]),
        (9, 5, ["chosen on captions cut at 5 words, and 1 of 9", "`selection: {max_length: 10}`"]),
        (9, 9, []),
    ],
)
def test_export_says_how_many_training_captions_pass_a_limit(tmp_path, capsys, limit, selection, said):
    caption_task(tmp_path, selection={"max_length": selection}).captioner.save(tmp_path / "trained")
    export(tmp_path / "trained", {"max_length": limit}, TRAIN, tmp_path / "run", tmp_path / "previous")
    message = capsys.readouterr().err
    assert message.count("run: ") == bool(said) and all(part in message for part in said)


def test_captions_that_stop_at_the_limit_are_counted_once(invoke, weights, capsys):
    encoder = Encoder(EncoderSettings(architecture="resnet18", weights=str(weights), image_size=32), CPU)
    settings = parse_model({"architecture": "nic", "width": 16, "max_length": 1}, "model")
    Captioner(settings, VOCABULARY, encoder.about, encoder.width, CPU).save(Path("model"))
    Image.new("RGB", (32, 32), "green").save("a.png")
    for name in ("b.png", "c.png"):
        Path(name).write_bytes(Path("a.png").read_bytes())
    assert invoke("a.png", "b.png", "c.png").stderr.count("model: 3 of 3 captions stop at the limit") == 1
    api.load("model").caption("a.png")
    assert "model: 1 of 1 captions stop at the limit" in capsys.readouterr().err
