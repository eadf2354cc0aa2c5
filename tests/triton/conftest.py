"""These tests run on a card if there is one, and otherwise in Triton's interpreter: see `make test-triton`."""

import os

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
    pytest.importorskip("triton")
    if request.param == "cpu" and request.node.callspec.params.get("dtype") == "bfloat16":
        pytest.skip("the interpreter cannot multiply bfloat16")
    return request.param
