"""Prefill and decoding at several lengths of context, plain and staged. The text is the Python library's source."""

import argparse
import inspect
import pydoc
import time

from cascade import Cascade
from cascade.config import read_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="chat")
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 2000, 8000])
    parser.add_argument("--tokens", type=int, default=64)
    args = parser.parse_args()

    config = read_config(args.config)[0]
    arms = {"plain": Cascade.from_config({"target": config.target}), "staged": Cascade.from_config(args.config)}
    text = arms["plain"].tokenizer.encode(inspect.getsource(pydoc), verbose=False)
    for llm in arms.values():
        llm.generate("Once upon a time", max_new_tokens=48)
    print("context  arm     prefill tok/s  decode tok/s  tokens a pass  same text")
    for context in args.contexts:
        first = None
        for name, llm in arms.items():
            llm.target.forget()  # or it would start from the shorter context's cache
            start = time.perf_counter()
            stream = llm.stream(text[:context], max_new_tokens=args.tokens, temperature=0)
            chunks = [next(stream)]
            prefill = context / (time.perf_counter() - start)
            chunks += stream
            tokens, stats = [token for chunk in chunks for token in chunk.token_ids], chunks[-1].stats
            first = first or tokens
            speed = f"{stats.tokens_per_second:13.1f} {stats.tokens_per_pass:14.2f}"
            print(f"{context:7}  {name:7} {prefill:13.1f} {speed}  {tokens == first}", flush=True)


if __name__ == "__main__":
    main()
