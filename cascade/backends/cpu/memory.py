"""Memory that the kernels address directly."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

LINE = 64
HUGE_PAGE = 2 << 20
SLAB_BYTES = 256 << 20


def address(array: NDArray[Any] | None) -> int:
    return 0 if array is None else int(array.ctypes.data)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes that start on a cache line."""
    raw = np.zeros(size + LINE, np.uint8)
    return raw[-address(raw) % LINE :][:size]


def pages(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes that go back to the system when dropped. `malloc` would keep them, in a heap for each thread."""
    if not size:  # no mapping may be empty
        return aligned(0)
    mapping = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and not in every kernel
        mapping.madvise(mmap.MADV_HUGEPAGE)
    data = np.frombuffer(mapping, np.uint8)
    # A virtual machine may take 4 ms to supply each. Inside a pass, that would be learned as the cost of its rows.
    data[::HUGE_PAGE] = 0
    return data


class Arena:
    """Packs matrices into slabs. NumPy asks for huge pages only inside large arrays, and they spare TLB misses."""

    def __init__(self) -> None:
        self._free = aligned(0)
        self.used = 0

    def take(self, size: int) -> NDArray[np.uint8]:
        self.used += size
        if size >= SLAB_BYTES // 4:
            return aligned(size)
        if size > len(self._free):
            self._free = aligned(min(SLAB_BYTES, self.used))
        taken, self._free = self._free[:size], self._free[round_up(size, LINE) :]
        return taken
