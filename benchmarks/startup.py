"""From starting `cascade generate` to its first text, with the kernels compiled afresh and cached; and peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time


def run(config: str, kernel_cache: str, *options: str) -> tuple[float, float, bytes]:
    """Seconds to the first byte of output, peak resident bytes, and the output."""
    command = [sys.executable, "-m", "cascade", "generate", "-c", config, "Why is the sea salty?", "-n", "48", *options]
    environment, start = os.environ | {"NUMBA_CACHE_DIR": kernel_cache}, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        first, waited = process.stdout.read(1), time.perf_counter() - start
        output = first + process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return waited, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="chat")
    config = parser.parse_args().config
    with tempfile.TemporaryDirectory() as cache:
        for name in "compiling", "warm", "warm", "warm":
            waited, peak, _ = run(config, cache)
            print(f"{name:10} first token after {waited:5.1f} s, peak memory {peak / 1e9:.2f} GB", flush=True)
        stages = json.loads(run(config, cache, "--json")[2])["stats"]["stages"]
    print(f"weights: {sum(stage['weight_bytes'] / max(stage['passes'], 1) for stage in stages) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
