"""These tests need PyTorch and an installed Unbent in one Python; tests/python/test_install.py makes one and runs them."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench/zoo"))
pytest.register_assert_rewrite("comparing")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
