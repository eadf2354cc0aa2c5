"""Runs a recorded pass on several threads, with no return to Python between its steps."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cascade.backends.cpu.compiler import Kernel
from cascade.backends.cpu.intrinsics import call_kernel, give_way, increment, int64s, read_counter, step_at
from cascade.backends.cpu.memory import address, aligned
from cascade.backends.cpu.records import STEP

STEP_BYTES = STEP.itemsize
COUNTER_BYTES = 64
SPINS = 20_000


def work(steps: int, count: int, sizes: int, counters: int, scratch: int) -> None:
    """Take tasks until none is left. A step waits for tasks, not threads, so a thread may come late or never."""
    for index in range(count):
        step = step_at(steps + index * STEP_BYTES)
        varying = int64s(sizes)[step.count]
        tasks = step.tasks if step.tasks and varying else varying
        taken = counters + index * COUNTER_BYTES
        finished = taken + 8
        while read_counter(taken) < tasks:
            task = increment(taken)
            if task < tasks:
                call_kernel(step.kernel, (steps + index * STEP_BYTES, sizes, task, scratch))
                increment(finished)
        spins = 0
        while read_counter(finished) < tasks:
            spins += 1
            if spins > SPINS:  # the thread that holds the task may be waiting for this core
                give_way(0)


class Team:
    """The calling thread and its helpers, each with scratch memory of its own. One pass at a time."""

    def __init__(self, threads: int, kernel: Kernel) -> None:
        self.threads = threads
        self._work = kernel.ctypes
        self._helpers = ThreadPoolExecutor(max(threads - 1, 1), "cascade")
        self._scratch = [aligned(0)] * threads

    def run(self, steps: NDArray[np.void], sizes: NDArray[np.void], scratch_bytes: int) -> None:
        if self._scratch[0].nbytes < scratch_bytes:
            self._scratch = [aligned(2 * scratch_bytes) for _ in range(self.threads)]
        counters = np.zeros(len(steps) * COUNTER_BYTES, np.uint8)

        def join(scratch: NDArray[np.uint8]) -> None:
            # This closure keeps alive all that a helper reads if it arrives after the pass has ended.
            self._work(address(steps), len(steps), address(sizes), address(counters), address(scratch))

        try:
            with suppress(RuntimeError):  # the pool refuses work once the interpreter is exiting
                for scratch in self._scratch[1:]:
                    self._helpers.submit(join, scratch)
        finally:  # even on Ctrl-C, the pass must end before its memory is freed
            join(self._scratch[0])
