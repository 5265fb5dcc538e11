"""`make test-gpu`: a card's results against the CPU's. These tests download nothing, and need no DVC or GDAL."""

import os

import pytest
import torch

from sdrsic.runtime.devices import stage_device


@pytest.fixture
def card(monkeypatch):
    """Set up as a stage has it, in full float32. SDRSIC_TEST_DEVICE=cpu rehearses the tests without one."""
    name = os.environ.get("SDRSIC_TEST_DEVICE", "cuda")
    if name.startswith("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    monkeypatch.setenv("SDRSIC_DEVICE", name)
    monkeypatch.setenv("SDRSIC_FLOAT32", "1")
    yield stage_device()
    if name.startswith("cuda"):
        torch.use_deterministic_algorithms(False)
