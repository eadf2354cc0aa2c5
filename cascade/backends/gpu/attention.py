"""Tree attention, bit for bit the same as attention over each node's own path.

Keys are cut into tiles by absolute position, and the tiles are dealt to splits. A block of rows takes a split of the
shared prefix together. Where their paths differ, each row takes the split alone, and gathers its ancestors into the
tiles at their positions. Both cases run the same instructions, and a tile that a row cannot see multiplies its sums by
exactly 1.
"""

import triton
import triton.language as tl

from cascade.backends.gpu.fields import (
    ALIGNED,
    ANCESTORS,
    COUNT,
    FIRST,
    HORIZON,
    LENGTH,
    POSITION,
    ROWS,
    SLOT,
    SLOTS,
    SPLITS,
    STORAGE,
    TASKS,
    TILE,
    field,
    total,
)
from cascade.backends.gpu.overlap import follow, prefetch

NOTHING = tl.constexpr(-1e30)  # the best score before any key; finite, so that a difference of two is not NaN


@triton.jit
def locate(table: tl.tensor, row: tl.tensor, like: tl.tensor, plane: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """One plane, [slots, SIZE], of a row's storage: [layer, keys or values, KV head] flattened."""
    storage = tl.multiple_of(field(table, row, STORAGE).to(tl.pointer_type(like.dtype.element_ty)), 16)
    return storage + plane * field(table, row, SLOTS) * SIZE


@triton.jit(do_not_specialize=["layer"])
def store(
    table: tl.tensor,
    parts: tl.tensor,
    part_stride: tl.tensor,
    queries: tl.tensor,
    query_norm: tl.tensor,
    key_norm: tl.tensor,
    frequencies: tl.tensor,
    layer: tl.tensor,
    epsilon: tl.tensor,
    rotary_scale: tl.tensor,
    PARTS: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Norm and rotate a GROUP of one row's heads of q, k or v, and write them to the queries or the cache."""
    row, first = tl.program_id(1), tl.program_id(0) * GROUP
    if row < tl.load(table + ROWS):
        heads, elements = tl.arange(0, GROUP)[:, None], tl.arange(0, BLOCK)[None, :]
        source, inside = parts + (row * (HEADS + 2 * KV_HEADS) + first + heads) * SIZE, elements < SIZE
        if first < HEADS:
            target = queries + (row * HEADS + first + heads) * SIZE
        else:
            target = locate(table, row, queries, 2 * layer * KV_HEADS + first + heads - HEADS, SIZE)
            target += field(table, row, SLOT) * SIZE
        if frequencies is not None:
            angles = field(table, row, POSITION).to(tl.float32) * tl.load(frequencies + elements % (SIZE // 2))
            cos, sin, partners = tl.cos(angles), tl.sin(angles), (elements + SIZE // 2) % SIZE
        follow(OVERLAP)
        x = total(source + elements, inside, part_stride, PARTS)
        if frequencies is not None:
            partner = total(source + partners, inside, part_stride, PARTS)
            if first < HEADS + KV_HEADS:
                if query_norm is not None:
                    factor = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / SIZE + epsilon)
                    gains = query_norm if first < HEADS else key_norm
                    x = x * factor * tl.load(gains + elements, inside, 0.0)
                    partner = partner * factor * tl.load(gains + partners, inside, 0.0)
                x = (x * cos + tl.where(elements < SIZE // 2, -partner, partner) * sin) * rotary_scale
        tl.store(target + elements, x, inside)


@triton.jit(do_not_specialize=["layer", "window"])
def attend(
    table: tl.tensor,
    queries: tl.tensor,
    mixes: tl.tensor,
    bests: tl.tensor,
    totals: tl.tensor,
    layer: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    QUERIES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """For each task and KV head: each query's best score, sum of weights and weighted values."""
    kv_head, members, elements = tl.program_id(0), tl.arange(0, QUERIES), tl.arange(0, BLOCK)
    group: tl.constexpr = HEADS // KV_HEADS
    tasks, end = tl.load(table + TASKS).to(tl.int32), tl.load(table + LENGTH).to(tl.int32)
    for index in range(tasks + tl.program_id(1), end, tl.num_programs(1)):
        task = tl.load(table + index).to(tl.int32)
        first, count, split = task // FIRST, task % FIRST // COUNT, task % COUNT
        live, inside = members < count * group, elements[None, :] < SIZE
        rows = tl.where(live, first + members // group, first)
        heads, positions = rows * HEADS + kv_head * group + members % group, field(table, rows, HORIZON).to(tl.int32)
        length = tl.max(positions) + 1
        aligned = tl.where(count > 1, length, field(table, first, ALIGNED).to(tl.int32))
        ancestors = table + field(table, first, ANCESTORS) - aligned
        keys = locate(table, first, queries, 2 * layer * KV_HEADS + kv_head, SIZE)
        values = locate(table, first, queries, (2 * layer + 1) * KV_HEADS + kv_head, SIZE)
        begin = (tl.maximum(tl.min(positions) - window + 1, 0) // (TILE * SPLITS) * SPLITS + split) * TILE
        if OVERLAP:  # only a hint, so it does no harm that the newest keys are still to be written
            lines = tl.minimum(begin * SIZE + tl.arange(0, BLOCK) * TILE, length * SIZE - 1)
            prefetch(keys + lines)
            prefetch(values + lines)
        follow(OVERLAP)

        q = tl.load(queries + heads[:, None] * SIZE + elements[None, :], live[:, None] & inside, 0.0)
        best, weight = tl.full((QUERIES,), NOTHING, tl.float32), tl.zeros((QUERIES,), tl.float32)
        mix = tl.zeros((QUERIES, BLOCK), tl.float32)
        for start in range(begin, length, TILE * SPLITS):
            places = start + tl.arange(0, TILE)
            held = places < length
            listed = tl.load(ancestors + places, held & (places >= aligned), 0).to(tl.int32)
            offsets = tl.where(places < aligned, places, listed)[:, None] * SIZE + elements[None, :]
            k = tl.load(keys + offsets, held[:, None] & inside, 0.0)
            v = tl.load(values + offsets, held[:, None] & inside, 0.0)
            age = positions[:, None] - places[None, :]
            seen = (age >= 0) & (age < window)
            scores = tl.where(seen, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, NOTHING)
            new_best = tl.maximum(best, tl.max(scores, 1))
            kept = tl.where(new_best == best, 1.0, tl.exp(best - new_best))
            p = tl.where(seen, tl.exp(scores - new_best[:, None]), 0.0)
            # The product starts from zero: a tensor core does not promise to hand back its addend unchanged.
            mix = tl.fma(mix, kept[:, None], tl.dot(p.to(v.dtype), v, input_precision="ieee"))
            best, weight = new_best, tl.fma(weight, kept, tl.sum(p, 1))
        cells = heads * SPLITS + split
        tl.store(bests + cells, best, live)
        tl.store(totals + cells, weight, live)
        tl.store(mixes + cells[:, None] * SIZE + elements[None, :], mix, live[:, None] & inside)


@triton.jit
def combine(
    table: tl.tensor,
    mixes: tl.tensor,
    bests: tl.tensor,
    totals: tl.tensor,
    y: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """For one row and a GROUP of heads, merge the splits that the row reaches."""
    row = tl.program_id(1)
    if row < tl.load(table + ROWS):
        heads = row * HEADS + tl.program_id(0) * GROUP + tl.arange(0, GROUP)[:, None, None]
        splits, elements = tl.arange(0, SPLITS)[None, :, None], tl.arange(0, BLOCK)[None, None, :]
        cells, reached, inside = heads * SPLITS + splits, splits * TILE <= field(table, row, HORIZON), elements < SIZE
        follow(OVERLAP)
        best, weights = tl.load(bests + cells, reached, NOTHING), tl.load(totals + cells, reached, 0.0)
        mix = tl.load(mixes + cells * SIZE + elements, reached & inside, 0.0)
        shares = tl.exp(best - tl.max(best, 1, keep_dims=True))
        mixed = tl.sum(shares * mix, 1, keep_dims=True) / tl.sum(shares * weights, 1, keep_dims=True)
        tl.store(y + heads * SIZE + elements, mixed, inside)
