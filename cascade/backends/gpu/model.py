"""A pass is one upload, one CUDA graph and one read-back."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from cascade.backends.gpu.ops import TritonOps, block_queries
from cascade.backends.gpu.readback import DeviceLogits, summarise
from cascade.backends.gpu.table import BLOCKS, CAPACITY, FEWEST_ROWS, MAX_ROWS, OUTPUTS, ROWS, Bucket, bucket, describe
from cascade.backends.reference import TorchModel, TorchStorage, within_memory
from cascade.core.logits import Logits
from cascade.core.model import Segment

Launch = Callable[[], tuple[Tensor, Tensor]]


class TritonModel:
    """Runs the same tensors as the torch model that it is made from."""

    def __init__(self, reference: TorchModel) -> None:
        self.info = reference.info.on("triton", MAX_ROWS)
        self._reference, self._decoder = reference, reference.decoder
        shape, self._device = self._decoder.shape, self._decoder.token_table.device
        self._block_rows = block_queries(shape) // (shape.heads // shape.kv_heads)
        self._cuda = self._device.type == "cuda"  # otherwise this is Triton's interpreter
        self._staging = torch.zeros(CAPACITY, dtype=torch.int64, pin_memory=self._cuda)
        self._table = torch.zeros(CAPACITY, dtype=torch.int64, device=self._device)
        self._launches: dict[Bucket, Launch] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._cuda else None
        self._lock = threading.Lock()

    def allocate(self) -> TorchStorage:
        return self._reference.allocate()

    def prepare(self) -> None:
        """Compile and capture one sequence's buckets now, not during an answer. The largest sizes their pool."""
        with self._on_device():
            for rows in (MAX_ROWS >> shift for shift in range((MAX_ROWS // FEWEST_ROWS).bit_length())):
                for outputs in rows, 1:
                    self._launch(bucket(rows, outputs, 1, self._block_rows))

    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        table = describe(segments, self._block_rows)
        rows, outputs, blocks = table[[ROWS, OUTPUTS, BLOCKS]].tolist()
        with self._lock, self._on_device(), within_memory(self.info.name):
            launch = self._launch(bucket(rows, outputs, blocks, self._block_rows))
            self._staging.numpy()[: len(table)] = table
            self._table[: len(table)].copy_(self._staging[: len(table)], non_blocking=True)
            logits, summary = launch()
            kept = logits[:outputs].clone()  # the next replay overwrites them
            summaries = summary[: max(outputs, 1)].cpu().numpy()  # also waits until the staging buffer is free
        return [DeviceLogits(kept, index, summaries[index]) for index in range(outputs)]

    def _launch(self, size: Bucket) -> Launch:
        if size not in self._launches:
            self._launches[size] = self._capture(size) if self._cuda else lambda: self._forward(size)
        return self._launches[size]

    def _forward(self, size: Bucket) -> tuple[Tensor, Tensor]:
        ops = TritonOps(self._decoder.shape, self._table, size, self._decoder.token_table.dtype)
        return summarise(self._table, self._decoder.forward(ops).data)

    def _capture(self, size: Bucket) -> Launch:
        """Graphs share one pool of memory. That is safe because each one's results are copied before the next runs."""
        self._table.zero_()
        self._forward(size)  # compiles; with no live rows, it touches no cache
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, torch.cuda.Stream(), capture_error_mode="thread_local"):
            results = self._forward(size)

        def replay() -> tuple[Tensor, Tensor]:
            graph.replay()
            return results

        return replay

    def _on_device(self) -> "torch.cuda.device | nullcontext[None]":
        return torch.cuda.device(self._device) if self._cuda else nullcontext()
