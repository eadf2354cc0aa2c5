"""`cascade serve` on loopback, through the openai client: `python -m benchmarks.server PART`."""

import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import openai
import psutil

from benchmarks.parts import parser_for
from cascade import Cascade
from cascade.prompt_files import read_prompts

MALFORMED = b"{", b"[]", b"\xff", b'{"prompt": {}}', b'{"prompt": "a", "max_tokens": -1}', b"[" * 10_000


def stream(llm: Cascade, client: openai.OpenAI, server: psutil.Process) -> None:
    """One stream through the server, against the library; the two take turns."""
    totals = np.zeros(2)
    for index, row in enumerate(read_prompts(None, 1)[:1] + 2 * read_prompts(None)):  # the first warms up
        messages, start = [{"role": "user", "content": row.prompt}], time.perf_counter()
        direct = "".join(chunk.text for chunk in llm.stream_chat(messages, max_tokens=64))
        middle = time.perf_counter()
        events = client.chat.completions.create(model="any", messages=messages, max_tokens=64, stream=True)
        assert "".join(event.choices[0].delta.content for event in events) == direct
        totals += (middle - start, time.perf_counter() - middle) if index else 0
    print(f"library {totals[0]:.1f} s, server {totals[1]:.1f} s: it keeps {totals[0] / totals[1]:.1%} of the speed")


def load(llm: Cascade, client: openai.OpenAI, server: psutil.Process) -> None:
    """2,000 requests from 12 clients, with disconnects and malformed bodies mixed in; and the server's memory."""
    chats = [[{"role": "user", "content": f"Name {number} animals."}] for number in range(10)]
    calls = [{"messages": chat, "max_tokens": 12, "temperature": n % 2, "seed": n} for n, chat in enumerate(chats)]
    expected, create = [llm.chat(**call).text for call in calls], partial(client.chat.completions.create, model="any")

    def one(seed: int) -> str:
        rng = np.random.default_rng(seed)
        kind, number = rng.integers(4), rng.integers(len(calls))
        try:
            if kind == 0:
                client.post("/completions", cast_to=object, content=MALFORMED[number % len(MALFORMED)])
                return "wrongly accepted"
            if kind == 1:
                with create(stream=True, **calls[number] | {"max_tokens": 500}) as gone:
                    next(gone)
                return "disconnected"
            text = create(**calls[number]).choices[0].message.content
            return "right text" if text == expected[number] else "wrong text"
        except openai.APIStatusError as error:
            return f"status {error.status_code}"

    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(12) as pool:
        for first in range(0, 2000, 100):
            outcomes.update(pool.map(one, range(first, first + 100)))
            print(f"{outcomes.total()} requests  {server.memory_info().rss / 1e6:.0f} MB", flush=True)
    print(dict(outcomes))


def main() -> None:
    args = parser_for(__doc__, stream, load).parse_args()
    command = [sys.executable, "-m", "cascade", "serve", "-c", args.config, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving on"))
            direct = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=direct)
            args.parts[args.part](Cascade.from_config(args.config), client, psutil.Process(server.pid))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
