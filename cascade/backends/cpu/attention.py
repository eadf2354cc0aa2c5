"""Tree attention, bit for bit the same as attention over each node's own path.

Keys and values are stored as weight panels, so both products run on the matrix kernel. A score is one chain over the
head's elements, wherever its key lies. An output is one chain over the slots in order, where ancestors come in order
of position, and every other slot has weight exactly 0. The weights are whole numbers, so their sum has no rounding.

One KV head of one layer is [capacity / panel, padded_head, panel] keys, then [padded_head / panel, capacity, panel]
values.
"""

from typing import Any

from numpy import float32, rint

from cascade.backends.cpu.compiler import helper
from cascade.backends.cpu.intrinsics import (
    block_at,
    call_product,
    floats,
    int8s,
    int16s,
    int64s,
    larger,
    nearest,
    pass_at,
    row_at,
    step_at,
)
from cascade.backends.cpu.records import BLOCK, BLOCK_QUERIES, PAD
from cascade.backends.cpu.rowwise import MOST_POWER, ROW_BYTES, copy, exp2, narrow, normalise

BLOCK_BYTES = BLOCK.itemsize
HIDDEN = -3e38
STRIDE = 32  # scores are padded to a multiple of this, so that no loop over them has a scalar tail
UNIT = 2**30  # the weight of the best score


@helper
def locate(step: Any, sizes: Any, row: Any, head: int) -> tuple[int, int]:
    """The addresses of a KV head's keys and values."""
    size = row.capacity * sizes.padded_head * sizes.element_bytes
    keys = row.storage + 2 * size * (step.layer * sizes.kv_heads + head)
    return keys, keys + size


@helper
def place(step: Any, sizes: Any, index: int, source: int, sink: int, weights: int, scale: float32) -> None:
    """Norm, rotate and scale one query or key."""
    size, half = sizes.head_size, sizes.head_size // 2
    if weights:
        normalise(source, source, size, weights, 0, step.epsilon)
    x, y = floats(source), floats(sink)
    if sizes.frequencies:
        turns = floats(sizes.turns + 4 * index * size)
        for i in range(half):
            y[i] = (x[i] * turns[i] - x[half + i] * turns[half + i]) * scale
        for i in range(half):
            y[half + i] = (x[half + i] * turns[i] + x[i] * turns[half + i]) * scale
    else:
        for i in range(size):
            y[i] = x[i] * scale


def store(step_address: int, pass_address: int, head: int, scratch: int) -> None:
    """For one KV head and every row: cache the key and value, and line up the queries that share them."""
    step, sizes = step_at(step_address), pass_at(pass_address)
    size, group, panel, item = sizes.head_size, sizes.heads // sizes.kv_heads, step.panel, sizes.element_bytes
    narrowed = scratch + 4 * size + PAD
    for index in range(sizes.rows):
        row, source = row_at(sizes.row_table + index * ROW_BYTES), step.source + index * step.source_pitch
        keys, values = locate(step, sizes, row, head)
        for member in range(group):
            sink = step.sink + ((head * sizes.rows + index) * group + member) * sizes.query_pitch
            place(step, sizes, index, source + 4 * size * (head * group + member), sink, step.weights, step.scale)
        place(step, sizes, index, source + 4 * size * (sizes.heads + head), scratch, step.key_weights, float32(1))
        narrow(scratch, narrowed, size, sizes.element)
        column = row.slot // panel * sizes.padded_head * panel + row.slot % panel
        for i in range(size):
            if item == 4:
                floats(keys)[column + i * panel] = floats(narrowed)[i]
            else:
                int16s(keys)[column + i * panel] = int16s(narrowed)[i]
        value = source + 4 * size * (sizes.heads + sizes.kv_heads + head)
        for first in range(0, size, panel):
            sink = values + (first * row.capacity + row.slot * panel) * item
            narrow(value + 4 * first, sink, min(panel, size - first), sizes.element)


@helper
def hide(scores: Any, block: Any, row: int, start: int, end: int, window: int) -> None:
    """Hide the slots from `start` to `end` that a row of the block's segment may not see."""
    visible, positions = int8s(block.visible + row * block.tail), int64s(block.positions)
    oldest = positions[block.first_slot + row - block.shared] - window + 1 if window else 0
    for slot in range(start, min(oldest, block.shared)):
        scores[slot - start] = HIDDEN
    for index in range(end - block.shared):
        if not visible[index] or positions[index] < oldest:
            scores[block.shared + index - start] = HIDDEN


@helper
def weigh(scores: Any, count: int) -> float32:
    """Turn scores, in powers of two, into softmax weights, and return one over their sum."""
    best, padded = float32(HIDDEN), (count + STRIDE - 1) // STRIDE * STRIDE
    for i in range(count, padded):
        scores[i] = HIDDEN
    for i in range(padded):
        best = larger(best, scores[i])
    for i in range(padded):
        scores[i] = rint(exp2(larger(scores[i] - best, -MOST_POWER)) * float32(UNIT))
    total = 0
    for i in range(padded):  # in the loop above, this 64-bit sum would halve the lanes
        total += nearest(scores[i])
    return float32(1 / total)


def attend(step_address: int, pass_address: int, task: int, scratch: int) -> None:
    """One block of queries against one KV head."""
    step, sizes = step_at(step_address), pass_at(pass_address)
    per_head = sizes.blocks // sizes.kv_heads
    head, block = task // per_head, block_at(sizes.block_table + task % per_head * BLOCK_BYTES)
    size, group, panel, item = sizes.head_size, sizes.heads // sizes.kv_heads, step.panel, sizes.element_bytes
    row = row_at(sizes.row_table + block.first_row * ROW_BYTES)
    keys, values = locate(step, sizes, row, head)

    start = max(block.shared - step.window, 0) // panel * panel if step.window else 0
    end = block.first_slot + (block.first + block.queries - 1) // group + 1
    end = block.shared + block.tail if block.mutual else end
    panels, head_bytes = (end - start + panel - 1) // panel, 4 * sizes.padded_head
    factors, mixed = floats(scratch), scratch + 8 * BLOCK_QUERIES
    scores, pitch = mixed + BLOCK_QUERIES * head_bytes, 4 * (panels * panel + STRIDE) | PAD

    queries = step.source + ((head * sizes.rows + block.first_row) * group + block.first) * sizes.query_pitch
    keys, key_pitch = keys + start * sizes.padded_head * item, sizes.padded_head * panel * item
    call_product(
        step.product, (keys, key_pitch, panels, size, size, queries, sizes.query_pitch, block.queries, scores, pitch)
    )
    for query in range(block.queries):
        hide(floats(scores + query * pitch), block, (block.first + query) // group, start, end, step.window)
        factors[query] = weigh(floats(scores + query * pitch), end - start)
    slots = end - start
    values, value_pitch, panels = values + start * panel * item, row.capacity * panel * item, sizes.padded_head // panel
    call_product(
        step.product, (values, value_pitch, panels, slots, slots, scores, pitch, block.queries, mixed, head_bytes)
    )

    for query in range(block.queries):
        x, factor = floats(mixed + query * head_bytes), factors[query]
        for i in range(size):
            x[i] *= factor
        index, member = divmod(block.first + query, group)
        sink = step.sink + (block.first_row + index) * step.sink_pitch + 4 * size * (head * group + member)
        copy(mixed + query * head_bytes, sink, size)
