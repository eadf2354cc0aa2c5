"""An app's settings for torch and NumPy neither change the text nor are changed."""

import numpy as np
import pytest
import torch

from cascade import Cascade, DropIn

IDS = torch.tensor([[5, 6, 7, 5, 6]])
OPTIONS = {"max_new_tokens": 8, "encoder_repetition_penalty": 1.1, "do_sample": True, "temperature": 0.01, "seed": 0}
SETTINGS = {
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
    "errors": lambda: np.errstate(all="raise"),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("backend", ["numba", "torch", "transformers"])
def test_the_callers_settings_do_not_reach_the_engine(tiny, backend, setting):
    def run():
        llm = Cascade.from_config({"target": {"model": tiny(), "backend": backend}})
        return llm.generate(IDS, logprobs=2, **OPTIONS).logprobs, DropIn(llm)(IDS, **OPTIONS).tolist()

    def settings():
        return torch.is_autocast_enabled("cpu"), torch.get_default_device(), np.geterr()

    expected = run()
    with SETTINGS[setting]():
        before = settings()
        assert (run(), settings()) == (expected, before)
