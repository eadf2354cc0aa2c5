"""Tree attention, bit for bit the same as attention over each node's own path.

Keys are cut into tiles by absolute position, and tile t belongs to split t % SPLITS. A block of rows takes a tile of
the shared prefix together. Where their paths differ, each row in turn gathers its ancestors into the tile, at their
positions. Both cases run the same instructions, and a row that sits a turn out has its sums multiplied by exactly 1.
"""

import triton
import triton.language as tl

from cascade.backends.gpu.fields import (
    ALIGNED,
    ANCESTORS,
    BLOCKS,
    COMMON,
    COUNT,
    DEEPEST,
    FIRST,
    POSITION,
    ROWS,
    SLOT,
    SLOTS,
    STORAGE,
    field,
    total,
)

TILE, SPLITS = tl.constexpr(64), tl.constexpr(16)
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
) -> None:
    """For one row and one head of q, k or v: norm and rotate it, and write it to the queries or the cache."""
    row, head, elements = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    if row < tl.load(table + ROWS):
        source, inside = parts + (row * (HEADS + 2 * KV_HEADS) + head) * SIZE, elements < SIZE
        x = total(source + elements, inside, part_stride, PARTS)
        if frequencies is not None:  # noqa: SIM102 - Triton settles this one at compile time
            if head < HEADS + KV_HEADS:
                partners = (elements + SIZE // 2) % SIZE
                partner = total(source + partners, inside, part_stride, PARTS)
                if query_norm is not None:
                    factor = tl.rsqrt(tl.sum(x * x) / SIZE + epsilon)
                    gains = query_norm if head < HEADS else key_norm
                    x = x * factor * tl.load(gains + elements, inside, 0.0)
                    partner = partner * factor * tl.load(gains + partners, inside, 0.0)
                angles = field(table, row, POSITION).to(tl.float32) * tl.load(frequencies + elements % (SIZE // 2))
                x = (
                    x * tl.cos(angles) + tl.where(elements < SIZE // 2, -partner, partner) * tl.sin(angles)
                ) * rotary_scale
        if head < HEADS:
            tl.store(queries + (row * HEADS + head) * SIZE + elements, x, inside)
        else:
            plane = locate(table, row, queries, 2 * layer * KV_HEADS + head - HEADS, SIZE)
            tl.store(plane + field(table, row, SLOT) * SIZE + elements, x, inside)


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
) -> None:
    """One block of rows, one KV head and one split: each query's best score, sum of weights and weighted values."""
    block, kv_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    if block >= tl.load(table + BLOCKS):
        return
    deepest = field(table, block, DEEPEST)
    length = field(table, deepest, POSITION) + 1
    if split * TILE >= length:
        return
    first, count, common = field(table, block, FIRST), field(table, block, COUNT), field(table, block, COMMON)
    group: tl.constexpr = HEADS // KV_HEADS
    members, elements = tl.arange(0, QUERIES), tl.arange(0, BLOCK)
    live, inside = members < count * group, elements[None, :] < SIZE
    rows = tl.where(live, first + members // group, first)
    heads, positions = rows * HEADS + kv_head * group + members % group, field(table, rows, POSITION)
    q = tl.load(queries + heads[:, None] * SIZE + elements[None, :], live[:, None] & inside, 0.0)
    keys = locate(table, first, queries, 2 * layer * KV_HEADS + kv_head, SIZE)
    values = locate(table, first, queries, (2 * layer + 1) * KV_HEADS + kv_head, SIZE)

    best, weight = tl.full((QUERIES,), NOTHING, tl.float32), tl.zeros((QUERIES,), tl.float32)
    mix = tl.zeros((QUERIES, BLOCK), tl.float32)
    skipped = tl.maximum(tl.min(positions) - window + 1, 0) // (TILE * SPLITS) * SPLITS
    for start in range((skipped + split) * TILE, length, TILE * SPLITS):
        places, together = start + tl.arange(0, TILE), common >= start + TILE
        for turn in range(tl.where(together, 1, count)):
            owner = tl.where(together, deepest, first + turn)
            aligned, held = field(table, owner, ALIGNED), places <= field(table, owner, POSITION)
            listed = tl.load(table + field(table, owner, ANCESTORS) + places - aligned, held & (places >= aligned), 0)
            offsets = tl.where(places < aligned, places, listed)[:, None] * SIZE + elements[None, :]
            k = tl.load(keys + offsets, held[:, None] & inside, 0.0)
            v = tl.load(values + offsets, held[:, None] & inside, 0.0)
            age = positions[:, None] - places[None, :]
            seen = ((rows == owner) | together)[:, None] & (age >= 0) & (age < window)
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
) -> None:
    """Merge the splits that one row and head reach."""
    row, splits, elements = tl.program_id(0), tl.arange(0, SPLITS), tl.arange(0, BLOCK)
    if row < tl.load(table + ROWS):
        head, reached = row * HEADS + tl.program_id(1), splits * TILE <= field(table, row, POSITION)
        cells, inside = head * SPLITS + splits, elements < SIZE
        best = tl.load(bests + cells, reached, NOTHING)
        shares = tl.exp(best - tl.max(best))
        mix = tl.load(mixes + cells[:, None] * SIZE + elements[None, :], reached[:, None] & inside[None, :], 0.0)
        weight = tl.sum(shares * tl.load(totals + cells, reached, 0.0))
        tl.store(y + head * SIZE + elements, tl.sum(shares[:, None] * mix, 0) / weight, inside)
