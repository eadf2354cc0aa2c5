"""Finds each row's best logits, in order.

A logit and its id make one int64, which orders by logit and then by lower id, so no two are equal. The vocabulary is
dealt to GROUPS groups. The TOP-th best of their maxima is a bound that few more than TOP entries reach.
"""

import triton
import triton.language as tl

from cascade.backends.gpu.fields import OUTPUTS
from cascade.backends.gpu.overlap import follow

TOP = tl.constexpr(257)  # one more than callers ask for, which shows whether their last has a tie
GROUPS, ROOM = tl.constexpr(1024), tl.constexpr(512)  # ROOM holds the entries that reach the bound: about 300
LAST_ID, LEAST = tl.constexpr(2**31 - 1), tl.constexpr(-(2**63))


@triton.jit
def _ordered(bits: tl.tensor) -> tl.tensor:
    """Turns a float's bits into an integer of the same order, and back."""
    return bits ^ ((bits >> 31) & LAST_ID)


@triton.jit
def logit_of(entries: tl.tensor) -> tl.tensor:
    return _ordered((entries >> 32).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def id_of(entries: tl.tensor) -> tl.tensor:
    return (entries & LAST_ID) ^ LAST_ID


@triton.jit
def _entries(logits: tl.tensor, VOCABULARY: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """[DEPTH, WIDTH]: this program's groups. NaN counts as infinite, so that the host sees it."""
    ids = tl.arange(0, DEPTH)[:, None] * GROUPS + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]
    values = tl.load(logits + tl.program_id(1) * VOCABULARY + ids, ids < VOCABULARY, float("-inf"))
    values = tl.where(values != values, float("inf"), tl.where(values == 0, 0.0, values))
    return (_ordered(values.to(tl.int32, bitcast=True)).to(tl.int64) << 32) + (ids ^ LAST_ID)


@triton.jit
def group_maxima(
    table: tl.tensor,
    logits: tl.tensor,
    maxima: tl.tensor,
    counts: tl.tensor,
    VOCABULARY: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Also clears the counts for `collect`."""
    row, groups = tl.program_id(1), tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    if row < tl.load(table + OUTPUTS):
        follow(OVERLAP)
        tl.store(maxima + row * GROUPS + groups, tl.max(_entries(logits, VOCABULARY, DEPTH, WIDTH), 0))
        tl.store(counts + row, 0, tl.program_id(0) == 0)


@triton.jit
def collect(
    table: tl.tensor,
    logits: tl.tensor,
    bounds: tl.tensor,
    found: tl.tensor,
    counts: tl.tensor,
    VOCABULARY: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """List the entries that reach the bound, in any order. Those that find no room are still counted."""
    row = tl.program_id(1)
    if row < tl.load(table + OUTPUTS):
        follow(OVERLAP)
        entries = _entries(logits, VOCABULARY, DEPTH, WIDTH)
        reach = entries >= tl.load(bounds + row * TOP + TOP - 1)
        places = tl.atomic_add(counts + row + tl.zeros((DEPTH, WIDTH), tl.int32), 1, reach, sem="relaxed")
        tl.store(found + row * ROOM + places, entries, reach & (places < ROOM))


@triton.jit
def rank(
    table: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    best: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """best[row] = the TOP best of entries[row], in order. An entry's place is the number of those that beat it."""
    row, own, others = tl.program_id(1), tl.program_id(0) * WIDTH + tl.arange(0, WIDTH), tl.arange(0, SIZE)
    if row < tl.load(table + OUTPUTS):
        follow(OVERLAP)
        count = SIZE if counts is None else tl.load(counts + row)
        mine, rivals = tl.load(entries + row * SIZE + own), tl.load(entries + row * SIZE + others)
        rivals = tl.where(others < count, rivals, LEAST)
        places = tl.sum((rivals[None, :] > mine[:, None]).to(tl.int32), 1)
        tl.store(best + row * TOP + places, mine, (own < count) & (places < TOP))
