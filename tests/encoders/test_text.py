import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, processors, trainers

from sdrsic.decoding.matching import Matcher, measure_recall
from sdrsic.encoders import tokens
from sdrsic.encoders.text import TextTower
from sdrsic.formats.features import Features, write_features
from sdrsic.runtime.errors import SdrsicError
from tests.helpers import ABOUT, CPU, VIT

TEXTS = ["Swimming pools", "a road  by a\nriver", "", "café 屋根", "roofs <eos> roofs"]
LENGTH = 32


def save_tokenizer(folder):
    """Save a small tokenizer of SigLIP 2's kind, which spells unknown characters in bytes."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    trainer = trainers.BpeTrainer(special_tokens=["<pad>", "<eos>", "<unk>"], vocab_size=70, show_progress=False)
    tokenizer.train_from_iterator(["swimming pools", "a road by a river", "red roofs and a pool", "a cafe"], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="$A <eos>", special_tokens=[("<eos>", 1)])
    definition = json.loads(tokenizer.to_str())
    definition["model"]["vocab"] |= {f"<0x{byte:02X}>": tokenizer.get_vocab_size() + byte for byte in range(256)}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')


def save_towers(folder, dtype=torch.float32):
    text = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    text |= {"vocab_size": 400, "max_position_embeddings": LENGTH}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=VIT)).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)
    save_tokenizer(folder)
    return {"encoder": "transformers", "weights": str(folder)}, model.float()


def transformers_ids(folder):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>")
    return tokenizer([text.lower() for text in TEXTS], padding="max_length", max_length=LENGTH)["input_ids"]


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_numpy_and_torch_both_give_transformers_vectors(tmp_path, monkeypatch, dtype):
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    monkeypatch.setattr("sdrsic.encoders.text.BATCH", 3)
    about, model = save_towers(tmp_path, dtype)
    expected = torch.nn.functional.normalize(model.text_model(torch.tensor(transformers_ids(tmp_path))).pooler_output)
    tower = TextTower.of(about, CPU)
    assert tower.width == 16
    np.testing.assert_allclose(tower.vectors(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(tower(TEXTS), expected, atol=1e-5)


def test_recall_cuts_a_long_caption_of_a_small_split_though_such_a_query_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    tower, long = TextTower.of(save_towers(tmp_path)[0], CPU), "#" * 2 * LENGTH
    matcher, captions = Matcher(tower, None, tower.width), {"first": [long], "second": ["a pool"]}
    rows = tower.vectors([long[: LENGTH - 1], "a pool"])
    write_features(tmp_path / "features.h5", ABOUT, rows.shape, captions, [rows])
    assert (
        measure_recall(matcher, Features(tmp_path / "features.h5", list(captions), CPU), captions)["mean_recall"] == 100
    )
    with pytest.raises(SdrsicError, match="Shorten it"):
        matcher.texts([long] * 20)


def test_a_query_imports_neither_torch_nor_transformers(tmp_path):
    code = f"""import sys
from sdrsic.encoders.text import TextTower
rows = TextTower.of({save_towers(tmp_path)[0]}).vectors(["a pool"])
print(rows.shape, {{"torch", "transformers"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "(1, 16) set()"


def test_a_large_tokenizer_gives_the_same_ids_from_its_cached_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "LARGE", 0)
    monkeypatch.setattr(tokens, "user_cache_path", lambda name: tmp_path / name)
    save_tokenizer(tmp_path)
    expected = transformers_ids(tmp_path)
    assert tokens.TextTokenizer(tmp_path, LENGTH).ids(TEXTS).tolist() == expected
    [cached] = (tmp_path / "sdrsic" / "tokenizers").iterdir()
    cached.write_bytes(b"cut short")
    assert tokens.TextTokenizer(tmp_path, LENGTH).ids(TEXTS).tolist() == expected
    monkeypatch.setattr(tokens, "_tables", None)
    tokenizer = tokens.TextTokenizer(tmp_path, LENGTH)
    for text, ids in zip(TEXTS, expected, strict=True):
        assert tokenizer.ids([text]).tolist() == [ids]
        monkeypatch.setattr(tokens, "remembered_sha256", None)  # only the first text hashes the file


def test_long_texts_and_damaged_files_are_refused_by_name(tmp_path, capsys):
    about, _ = save_towers(tmp_path)
    assert TextTower.of(about).vectors(["#" * (LENGTH - 1)]).shape == (1, 16)
    with pytest.raises(SdrsicError, match=r"reads 31 words.* has more"):
        TextTower.of(about).vectors(["#" * LENGTH])
    longest, cut = TextTower.of(about)(["#" * (LENGTH - 1), "#" * 2 * LENGTH])
    assert torch.allclose(longest, cut, atol=1e-6) and "the end of 1 of these 2 texts" in capsys.readouterr().err
    for name in ("tokenizer.json", "model.safetensors"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
        with pytest.raises(SdrsicError, match="damaged"):
            TextTower.of(about).vectors(["a pool"])
    assert TextTower.of({"encoder": "resnet18"}) is None
