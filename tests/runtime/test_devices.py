"""What can be known of the CUDA path without a card. tests/gpu has the rest."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sdrsic.encoders.networks import choose_precision
from sdrsic.runtime.devices import pick_device, stage_device

# Compiled, and not on a bare GPU machine. Neither is DVC.
ABSENT = "dvc rasterio shapely pyogrio geopandas spacy gensim chardet pyarrow matplotlib pandas"


@pytest.mark.parametrize(
    ("device", "able", "network", "expected"),
    [
        ("cuda", (9, 0), "convnet", "mixed bfloat16"),
        ("cuda", (8, 0), "library", "mixed bfloat16"),
        ("cuda", (7, 5), "library", "mixed float16"),
        ("mps", "avx2 avx512_bf16", "library", "float32"),
        ("cpu", "neon", "library", "float32"),
        ("cpu", "avx2", "library", "float32"),
        ("cpu", "avx2 avx512_bf16", "library", "bfloat16"),
        ("cpu", "avx2 avx512_bf16", "convnet", "float32"),
        ("cpu", "avx2 avx512_bf16 amx_bf16", "library", "bfloat16"),
    ],
)
def test_the_precision_suits_the_device_unless_float32_is_asked_for(monkeypatch, device, able, network, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: able)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(able.split(), True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    given = torch.device(device), network != "convnet"
    assert choose_precision(*given) == expected
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    assert choose_precision(*given) == "float32"


def test_only_a_stage_asks_for_repeatable_kernels_and_only_float32_turns_off_tf32(monkeypatch):
    asked = []
    monkeypatch.setattr(os, "environ", {"SDRSIC_DEVICE": "cuda"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda wanted, **_: asked.append(wanted))
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    pick_device()
    assert not asked and torch.backends.cudnn.allow_tf32
    os.environ["SDRSIC_FLOAT32"] = "1"
    stage_device()
    assert asked == [True] and "CUBLAS_WORKSPACE_CONFIG" in os.environ and not torch.backends.cudnn.allow_tf32


def test_the_gpus_tests_run_offline_without_the_pipelines_libraries():
    script = f"""import sys, pytest
sys.modules.update(dict.fromkeys({ABSENT.split()}))
import benchmarks.gpu
sys.exit(pytest.main(["tests/gpu", "-q", "-p", "no:hypothesispytest"]))"""
    env = os.environ | {"SDRSIC_TEST_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"}
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"\d\d passed", done.stdout), done.stdout + done.stderr
    assert "skipped" not in done.stdout
