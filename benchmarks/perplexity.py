"""What each precision costs a model, against float32. The text is Python's own documentation."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from torch.nn import functional

from cascade.config import ModelConfig
from cascade.core.cache import Cache
from cascade.core.model import Model
from cascade.workshop import Workshop

WINDOW = 240


def log_probabilities(model: Model, window: list[int]) -> torch.Tensor:
    """[WINDOW - 1, vocabulary], for each token but the first."""
    paths = [tuple(window[1:end]) for end in range(1, len(window))]
    rows = [row.all() for row in Cache(model, window[:1]).score(paths)]
    return torch.from_numpy(np.stack(rows)).double().log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--windows", type=int, default=12, help=f"of {WINDOW} tokens, each the start of one topic")
    args = parser.parse_args()

    workshop = Workshop(args.model, Path(), None, True)
    texts = (workshop.target.tokenizer.encode(text, verbose=False)[:WINDOW] for _, text in sorted(topics.items()))
    windows = [window for window in texts if len(window) == WINDOW][: args.windows]
    ways = {"float32": {"dtype": "float32"}, "ours": {}, "transformers": {"backend": "transformers"}}
    exact = None
    for name, way in (ways | {"ours, opt-in": {"dtype": "int8"}}).items():
        model = Workshop(args.model, Path(), None, True).load(ModelConfig(model=args.model, **way), "target")
        rows = torch.cat([log_probabilities(model, window) for window in windows])
        exact = rows if exact is None else exact
        perplexity = functional.nll_loss(rows, torch.tensor(windows)[:, 1:].flatten()).exp()
        divergence = functional.kl_div(rows, exact, reduction="batchmean", log_target=True)
        same = (rows.argmax(-1) == exact.argmax(-1)).float().mean()
        figures = f"perplexity {perplexity:.3f}, KL {divergence:.1e}, same top token {same:.1%} of {len(rows)}"
        print(f"{name:13}{model.info.dtype:9} {figures}", flush=True)


if __name__ == "__main__":
    main()
