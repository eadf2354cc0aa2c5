"""A pass is one CUDA graph, which reads its table from the host's memory and writes its summary there."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from cascade.backends.gpu.fields import upload
from cascade.backends.gpu.ops import TritonOps, block_queries
from cascade.backends.gpu.overlap import Card
from cascade.backends.gpu.readback import Summary
from cascade.backends.gpu.table import CAPACITY, FEWEST_ROWS, MAX_ROWS, Bucket, bucket, describe, describe_states
from cascade.backends.reference import TorchModel, TorchStorage, within_memory
from cascade.core.logits import Logits
from cascade.core.model import Segment

UPLOAD_PROGRAMS, UPLOAD_BLOCK = 16, 512


class TritonModel:
    """Runs the same tensors as the torch model that it is made from."""

    def __init__(self, reference: TorchModel) -> None:
        self.info = reference.info.on("triton", MAX_ROWS)
        self._reference, self._network = reference, reference.network
        shape, like = self._network.shape, reference.like
        self._device, self._dtype, self._card = like.device, like.dtype, Card.of(like.device)
        self._block_rows = block_queries(shape, like.dtype) // (shape.heads // shape.kv_heads)
        self._cuda = like.is_cuda  # otherwise this is Triton's interpreter
        self._staged = torch.zeros(CAPACITY + UPLOAD_BLOCK, dtype=torch.int64, pin_memory=self._cuda)
        self._table, self._description = self._staged.to(self._device, copy=True), self._staged.numpy()
        self._summary = Summary(self._cuda)
        self._launches: dict[Bucket, Callable[[], Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._cuda else None
        self._done = torch.cuda.Event() if self._cuda else None
        self._lock = threading.Lock()

    def allocate(self) -> TorchStorage:
        return self._reference.allocate()

    def tapped(self, taps: tuple[int, ...]) -> "TritonModel":
        twin = TritonModel(self._reference.tapped(taps))
        with within_memory(self.info.name):
            twin.prepare()
        return twin

    def prepare(self) -> None:
        """Compile and capture every bucket now, not during an answer. The largest sizes their pool."""
        with self._on_device():
            for rows in (MAX_ROWS >> shift for shift in range((MAX_ROWS // FEWEST_ROWS).bit_length())):
                for outputs in rows, 1:
                    self._launch(bucket(rows, outputs))

    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        with self._lock, self._on_device(), within_memory(self.info.name):
            rows, outputs = describe(segments, self._block_rows, self._description)
            if self._network.inputs or segments[0].states is not None:
                segments = [self._with_inputs_here(segment) for segment in segments]  # held until the pass has ended
                describe_states(segments, self._description)
            logits = self._launch(bucket(rows, outputs))()
            if self._done:
                self._done.record()
            try:  # the next replay overwrites the logits; the host does not wait for their copy
                return self._summary.read(logits[:outputs].clone(), self._finish)
            except BaseException:  # the next pass must not be described while this one may still read its table
                self._finish()
                raise

    def _with_inputs_here(self, segment: Segment) -> Segment:
        elsewhere = segment.inputs is not None and segment.inputs.device != self._device
        return replace(segment, inputs=segment.inputs.to(self._device)) if elsewhere else segment

    def _finish(self) -> None:
        if self._done:
            self._done.synchronize()

    def _launch(self, size: Bucket) -> Callable[[], Tensor]:
        if size not in self._launches:
            self._launches[size] = self._capture(size) if self._cuda else lambda: self._forward(size, self._staged)
        return self._launches[size]

    def _forward(self, size: Bucket, staged: Tensor) -> Tensor:
        upload[UPLOAD_PROGRAMS,](staged, self._table, UPLOAD_BLOCK)
        ops = TritonOps(self._network.shape, self._table, size, self._dtype, self._card)
        logits = ops.multiply(self._network.forward(ops), whole=True)[0]
        self._summary.write(self._table, logits, self._card)
        return logits

    def _capture(self, size: Bucket) -> Callable[[], Tensor]:
        """Graphs share one pool of memory. That is safe because each one's results are copied before the next runs."""
        self._forward(size, self._table.zero_())  # compiles; with no live rows, it touches no cache
        graph = torch.cuda.CUDAGraph()
        capturing = torch.cuda.graph(graph, self._pool, torch.cuda.Stream(), capture_error_mode="thread_local")
        with _without_collection(), capturing:
            logits = self._forward(size, self._staged)

        def replay() -> Tensor:
            graph.replay()
            return logits

        return replay

    def _on_device(self) -> "torch.cuda.device | nullcontext[None]":
        return torch.cuda.device(self._device) if self._cuda else nullcontext()


@contextmanager
def _without_collection() -> Iterator[None]:
    """Collecting an old model would destroy its graphs, which CUDA forbids during a capture (pytorch#161037)."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
