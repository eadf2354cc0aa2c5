"""One request's state in one model: the committed text, and scratch nodes beyond it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

import numpy as np

from cascade.core.logits import Logits
from cascade.core.model import Model, Segment, Storage
from cascade.core.tree import Path

HEADROOM = 256


def with_headroom(storage: Storage, slots: int) -> int:
    """The slots to reserve: more if the storage must grow, so that a usual answer does not make it grow again."""
    return slots + HEADROOM if slots > storage.capacity else slots


class Cache:
    """Scoring only adds scratch nodes, and `commit` is the only rollback.

    The first `stored` tokens of the text lie in the slots of their positions, and scratch nodes follow them. There
    are scratch nodes only while the whole text is stored.
    """

    def __init__(self, model: Model, text: Sequence[int], expected: int = 0) -> None:
        """`expected` is the length of the answer, where that is known. Growing the storage means copying it."""
        self.model, self.storage = model, model.allocate()
        self._least = min(len(text) + expected, model.info.context) + HEADROOM if expected else 0
        self.text, self.stored = list(text), 0
        self.logits: dict[Path, Logits] = {}  # of each scratch node; the empty path is the text's last token
        self._slots: dict[Path, int] = {}

    def inherit(self, storage: Storage, text: Sequence[int]) -> None:
        """Take over the storage of a finished request's `text`, and what it holds of this one."""
        shared = zip(text, self.text[:-1], strict=False)
        self.storage, self.stored = storage, sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], shared))

    def release(self) -> Storage:
        """Let go of the storage now, without waiting for the garbage collector, and return it."""
        storage, self.storage, self.stored, self.logits, self._slots = self.storage, self.model.allocate(), 0, {}, {}
        return storage

    @property
    def nbytes(self) -> int:
        return self.storage.nbytes

    @property
    def unread(self) -> int:
        return len(self.text) - self.stored

    def plan(self, paths: Iterable[Path]) -> Iterator[tuple[Segment, list[Path]]]:
        """The segments that score the unread text, these paths and their ancestors, each with the paths of its outputs.

        The caller runs each segment, and puts its outputs in `logits`, before asking for the next.
        """
        fresh: dict[Path, None] = {}
        for path in paths:
            known = len(path)
            while known and path[:known] not in self._slots and path[:known] not in fresh:
                known -= 1
            fresh.update((path[:length], None) for length in range(known + 1, len(path) + 1))
        nodes, limit = list(fresh), self.model.info.max_rows
        needed = len(self.text) + len(self._slots) + len(nodes)
        self.storage.reserve(max(with_headroom(self.storage, needed), self._least))
        while self.unread or nodes:
            read = min(self.unread, limit)
            batch, nodes = nodes[: limit - read], nodes[limit - read :]
            outputs: list[Path] = [(), *batch] if 0 < read == self.unread else batch
            yield self._segment(read, batch, len(outputs)), outputs

    def score(self, paths: Sequence[Path]) -> list[Logits]:
        """Run the plan here and now, in passes of its own. Returns the logits of these paths."""
        for segment, outputs in self.plan(paths):
            self.logits.update(zip(outputs, self.model.score([segment]), strict=True))
        return [self.logits[path] for path in paths]

    def _segment(self, read: int, nodes: list[Path], outputs: int) -> Segment:
        shared, slots = self.stored, self._slots
        tokens = self.text[shared : shared + read] + [path[-1] for path in nodes]
        self.stored += read
        for path in nodes:
            slots[path] = self.stored + len(slots)
        positions = [*range(shared, self.stored), *(self.stored + len(path) - 1 for path in slots)]
        visible = np.zeros((len(tokens), len(positions)), np.bool_)
        if read:
            visible[:, :read] = np.tri(len(tokens), read, dtype=np.bool_)
        for row, path in enumerate(nodes, read):
            visible[row, [slots[path[: length + 1]] - shared for length in range(len(path))]] = True
        if max(tokens) >= (vocabulary := self.model.info.vocabulary):  # padding of a wider model, in a drafter's text
            tokens = [token if token < vocabulary else 0 for token in tokens]
        return Segment(self.storage, tokens, shared, np.array(positions, np.int64), visible, outputs)

    def commit(self, tokens: Path) -> None:
        """Append `tokens`. Nodes along them join the stored text, nodes beyond them stay, and the rest go."""
        count = len(tokens)
        kept = [path for path in self._slots if path[:count] == tokens[: len(path)]]
        sources = [self._slots[path] for path in kept]
        placed = sum(source == slot for slot, source in enumerate(sources, self.stored))
        if placed < len(sources):
            self.storage.move(sources[placed:], self.stored + placed)
        self._slots = {path[count:]: slot for slot, path in enumerate(kept, self.stored) if len(path) > count}
        self.logits = {path[count:]: row for path, row in self.logits.items() if path[:count] == tokens}
        self.stored += len(kept) - len(self._slots)
        self.text += tokens


class BorrowedCache(Cache):
    """For a copy of the target. It reads the target's keys and values, so it never has to read the text itself.

    It writes only past the lender's stored text, where the lender holds nothing between a commit and its next pass.
    """

    def __init__(self, model: Model, lender: Cache) -> None:
        super().__init__(model, lender.text)
        self.storage, self.stored = lender.storage, len(self.text) - 1

    @property
    def nbytes(self) -> int:
        return 0

    def commit(self, tokens: Path) -> None:
        """The lender has scored all but the last of `tokens`, and has written over the scratch nodes."""
        self.text += tokens
        self.stored, self.logits, self._slots = len(self.text) - 1, {}, {}
