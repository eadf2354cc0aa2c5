"""The records that Python writes and the kernels read. Addresses and pitches count bytes; address 0 means none."""

from enum import IntEnum

import numpy as np


class Count(IntEnum):
    """The sizes that vary from pass to pass."""

    ROWS = 0
    OUTPUTS = 1
    BLOCKS = 2


class Function(IntEnum):
    """What a row-wise step computes."""

    COPY = 0
    GATHER = 1
    MERGE = 2
    NORM = 3
    SILU = 4
    GELU_TANH = 5
    GELU = 6
    RELU = 7


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    fields = [(name, np.int64) for name in integers.split()] + [(name, np.float32) for name in floats.split()]
    return np.dtype(fields, align=True)


# One step of a recorded pass. It runs as `tasks` calls of `kernel`, or if that is 0, as one for each of `count`.
STEP = _record(
    "kernel tasks count source source_pitch sink sink_pitch width weights bias element"
    " function gated"  # row-wise steps
    " product panel panel_pitch steps piece units onto onto_pitch"  # products
    " starts"  # strays
    " layer window key_weights",  # attention
    "epsilon scale longest",
)

# One pass, with the sizes of the model that every layer shares.
PASS = _record(
    "rows outputs blocks"  # in the order of `Count`
    " row_table output_table block_table"
    " heads kv_heads head_size padded_head element element_bytes frequencies turns query_pitch",
    "rotary_scale",
)

ROW = _record("token position slot storage capacity context")

# Consecutive queries of one segment, counted as row * group + head within the group; each KV head attends them at once.
BLOCK = _record("first queries first_row shared tail first_slot visible positions mutual")

# A row's best logits: best first, and then by id. No logit that is left out is as good as any of the first `sure`.
RANKED = 65
RANKING = np.dtype([("sure", np.int64), ("ids", np.int64, RANKED), ("values", np.float32, RANKED)], align=True)

BLOCK_QUERIES = 24
PAD = 64  # ends every row of a buffer, to keep rows out of each other's cache sets
