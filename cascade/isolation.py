"""Keeps a caller's settings out of the engine's arithmetic. One caller's thread runs everybody's rounds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def usual_settings() -> Iterator[None]:
    """No autocast, the CPU as the default device, and no error when a probability underflows."""
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # this one slows every torch call
            stack.enter_context(torch.device("cpu"))
        yield
