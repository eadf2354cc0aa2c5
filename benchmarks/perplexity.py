"""What int8 costs a model: perplexity, and how often its top token changes. The text is Python's own documentation."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch

from cascade.config import ModelConfig
from cascade.core.cache import Cache
from cascade.core.model import Model
from cascade.workshop import Workshop

WINDOW = 240


def log_probabilities(model: Model, window: list[int]) -> torch.Tensor:
    """[WINDOW - 1, vocabulary], for each token but the first."""
    segments = Cache(model, window[:1]).plan([tuple(window[1:-1])])
    rows = [row.all() for segment, _ in segments for row in model.score([segment])]
    return torch.from_numpy(np.stack(rows)).log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--windows", type=int, default=12, help=f"of {WINDOW} tokens, each the start of one topic")
    args = parser.parse_args()

    workshop = Workshop(args.model, Path(), None, True)
    texts = (workshop.target.tokenizer.encode(text, verbose=False)[:WINDOW] for _, text in sorted(topics.items()))
    windows = [window for window in texts if len(window) == WINDOW][: args.windows]
    first = None
    for dtype in "auto", "int8":
        model = workshop.load(ModelConfig(model=args.model, dtype=dtype), "target")
        losses, tops = [], []
        for window in windows:
            rows = log_probabilities(model, window)
            losses.append(torch.nn.functional.nll_loss(rows, torch.tensor(window[1:])))
            tops.append(rows.argmax(-1))
        first = torch.cat(tops) if first is None else first
        same, perplexity = (torch.cat(tops) == first).float().mean(), torch.stack(losses).mean().exp()
        print(f"{model.info.dtype:9} perplexity {perplexity:.3f}, same top token {same:.1%} of {len(first)}")


if __name__ == "__main__":
    main()
