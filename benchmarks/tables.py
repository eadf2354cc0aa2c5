"""Builds a Katz table through the command, from the source files of the installed packages; then times lookups."""

import argparse
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

from ngram import SuffixIndex, load_table

LOOKUPS = 5000


def write_corpus(path: Path, size: int) -> None:
    with path.open("w", encoding="utf-8") as corpus:
        for source in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
            if corpus.tell() < size:
                corpus.write(source.read_text("utf-8", "replace"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--megabytes", type=float, default=38, help="of text; 38 make about 10M tokens")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus.txt"), Path(folder, "table.ngram")
        write_corpus(corpus, args.megabytes * 1e6)
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "cascade", "ngram", "build", corpus, "-m", args.model, "-o", path], check=True
        )
        built, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        table = load_table(path)
        print(f"build {built - start:.1f} s, peak {peak * 1024 / 1e9:.2f} GB, load {time.perf_counter() - built:.2f} s")

    text, start = [0, 0], time.perf_counter()
    for choice in np.random.default_rng(0).integers(3, size=LOOKUPS).tolist():
        top = table.top(text[-2:], 3)
        text.append(top[choice % len(top)][0])
    print(f"table lookup {1e6 * (time.perf_counter() - start) / LOOKUPS:.1f} us")
    for length in 1_000, 10_000, 100_000:
        text = (np.random.default_rng(0).zipf(1.2, length + LOOKUPS) % 50_000).tolist()
        start = time.perf_counter()
        index = SuffixIndex(text[:length])
        cursor, built = index.end, time.perf_counter()
        for token in text[length:]:
            index.matches(cursor := index.advance(cursor, token), 3)
        append, lookup = 1e6 * (built - start) / length, 1e6 * (time.perf_counter() - built) / LOOKUPS
        print(f"suffix index of {length:7,} tokens: append {append:.1f} us, lookup {lookup:.1f} us")


if __name__ == "__main__":
    main()
