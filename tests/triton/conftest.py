"""These tests run on a card if there is one, and otherwise in Triton's interpreter: see `make test-triton`."""

import os

import numpy as np
import pytest
import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.skipif(not INTERPRETED, reason="needs TRITON_INTERPRET=1")),
        pytest.param(
            "cuda", marks=pytest.mark.skipif(INTERPRETED or not torch.cuda.is_available(), reason="needs CUDA")
        ),
    ]
)
def device(request):
    triton = pytest.importorskip("triton")
    if (
        request.param == "cpu"
        and triton.__version__.startswith("3.6")
        and np.lib.NumpyVersion(np.__version__) >= "2.4.0"
    ):
        pytest.skip("Triton 3.6's interpreter cannot run a loop on NumPy 2.4")
    if request.param == "cpu" and request.node.callspec.params.get("dtype") == "bfloat16":
        pytest.skip("the interpreter cannot multiply bfloat16")
    return request.param


@pytest.fixture
def quick_check(monkeypatch, device):
    if device == "cpu":
        monkeypatch.setattr("cascade.backends.gpu.check.PROMPT_TOKENS", 2)
        monkeypatch.setattr("cascade.backends.gpu.model.TritonModel.prepare", lambda self: None)
