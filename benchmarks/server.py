"""One stream through `cascade serve` and the openai client, against the library; the two take turns."""

import argparse
import subprocess
import sys
import time

import numpy as np
import openai

from cascade import Cascade
from cascade.prompt_files import read_prompts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="chat")
    config = parser.parse_args().config
    command = [sys.executable, "-m", "cascade", "serve", "-c", config, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving on"))
            client, llm, totals = openai.OpenAI(base_url=url, api_key="none"), Cascade.from_config(config), np.zeros(2)
            for index, row in enumerate(read_prompts(None, 1)[:1] + 2 * read_prompts(None)):  # the first warms up
                messages, start = [{"role": "user", "content": row.prompt}], time.perf_counter()
                direct = "".join(chunk.text for chunk in llm.stream_chat(messages, max_tokens=64))
                middle = time.perf_counter()
                events = client.chat.completions.create(model="any", messages=messages, max_tokens=64, stream=True)
                assert "".join(event.choices[0].delta.content for event in events) == direct
                totals += (middle - start, time.perf_counter() - middle) if index else 0
        finally:
            server.terminate()
    print(f"library {totals[0]:.1f} s, server {totals[1]:.1f} s: it keeps {totals[0] / totals[1]:.1%} of the speed")


if __name__ == "__main__":
    main()
