"""Runs a recorded pass on several threads, with no return to Python between its steps."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cascade.backends.cpu.compiler import Kernel
from cascade.backends.cpu.intrinsics import call_kernel, give_way, increase, int64s, read_counter, step_at
from cascade.backends.cpu.memory import LINE, address, aligned
from cascade.backends.cpu.records import STEP

STEP_BYTES = STEP.itemsize
FROM_BACK = 1 << 32  # a share's counter holds the tasks taken from its front, and above that those from its back
SPINS = 20_000


def work(steps: int, count: int, sizes: int, counters: int, scratch: int, thread: int, threads: int) -> None:
    """Take tasks until none is left. A step waits for tasks, not threads, so a thread may come late or never.

    Each thread takes its own share in order, so that one task prefetches for the next. It then helps with the others'
    shares, from their far ends.
    """
    for index in range(count):
        step = step_at(steps + index * STEP_BYTES)
        varying = int64s(sizes)[step.count]
        tasks = step.tasks if step.tasks and varying else varying
        finished = counters + index * (threads + 1) * LINE
        for turn in range(threads):
            share, done = (thread + turn) % threads, 0
            first, end = -(-share * tasks // threads), -(-(share + 1) * tasks // threads)
            taken = finished + (share + 1) * LINE
            while first < end:
                back, front = divmod(increase(taken, FROM_BACK if turn else 1), FROM_BACK)
                if front + back >= end - first:
                    break
                task = end - 1 - back if turn else first + front
                call_kernel(step.kernel, (steps + index * STEP_BYTES, sizes, task, scratch))
                done += 1
            if (increase(finished, done) + done if done else read_counter(finished)) == tasks:
                break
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
        counters, memories = aligned(len(steps) * (self.threads + 1) * LINE), self._scratch

        def join(thread: int) -> None:
            # This closure keeps alive all that a helper reads if it arrives after the pass has ended.
            places = address(sizes), address(counters), address(memories[thread])
            self._work(address(steps), len(steps), *places, thread, self.threads)

        try:
            with suppress(RuntimeError):  # the pool refuses work once the interpreter is exiting
                for thread in range(1, self.threads):
                    self._helpers.submit(join, thread)
        finally:  # even on Ctrl-C, the pass must end before its memory is freed
            join(0)
