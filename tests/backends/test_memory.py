"""Keys and values are paged in before a pass, and go back to the system whichever thread allocated them."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from cascade.backends.cpu import memory
from tests.support.scoring import load

THREADS, MEGABYTES = 8, 12


def test_storage_that_many_threads_have_dropped_is_not_resident(tiny):
    model, together = load(tiny("llama3"), backend="numba"), threading.Barrier(THREADS)
    (probe := model.allocate()).reserve(1000)
    slots = (MEGABYTES << 20) * probe.capacity // probe.nbytes
    np.ones(30 << 20, np.uint8)  # after freeing this, glibc serves smaller blocks from its heaps

    def use(_):
        (storage := model.allocate()).reserve(slots)
        storage.reserve(storage.capacity + 1)  # growing copies the slots, and so touches them
        together.wait()

    before = psutil.Process().memory_info().rss
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(use, range(THREADS)))
    assert psutil.Process().memory_info().rss - before < 2 * MEGABYTES << 20


def test_reserving_touches_each_huge_page_so_that_no_pass_waits_for_one():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    if not before:
        pytest.skip("this kernel does not count page faults")
    data = memory.pages(40 * memory.HUGE_PAGE)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before >= 40
    assert not data.any()
