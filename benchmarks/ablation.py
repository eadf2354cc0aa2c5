"""Trains one recipe with each loss added in turn, on the same answers and for the same steps."""

import argparse
from pathlib import Path

from drafters.training.recipe import read_recipe
from drafters.training.trainer import train

NONE = {"uniform": 0, "positional": 0, "first_error": 0, "chain": 0, "soft": 0}
ARMS = {
    "uniform": {"uniform": 1},
    "positional": {"positional": 1},
    "first-error": {"positional": 1, "first_error": 0.3},
    "chain-1": {"positional": 1, "first_error": 0.3, "chain": 1},
    "chain-10": {"positional": 1, "first_error": 0.3, "chain": 10},
    "soft": {"positional": 1, "first_error": 0.3, "chain": 1, "soft": 0.5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the answers and the runs")
    parser.add_argument("--recipe", default="block-diffusion-quick")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    args = parser.parse_args()
    recipe = read_recipe(args.recipe)[0].model_dump(exclude_unset=True) | {"steps": args.steps, "examinations": 1}
    recipe["answers"] |= {"held_out": 128, "count": 896, "folder": args.out / "answers"}
    for seed in args.seeds:
        for name, loss in ARMS.items():
            found = train(recipe | {"loss": NONE | loss, "seed": seed}, args.out / f"{name}-{seed}")
            print(f"seed {seed}  {name:12}{found[-1].tokens_per_pass:.3f} tokens a pass, held out", flush=True)


if __name__ == "__main__":
    main()
