"""Continuous batching, with no thread of its own: whoever is waiting for a chunk runs the next round for everyone."""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

from cascade.core.crowd import Crowd
from cascade.core.schedule import Work
from cascade.core.stage import Stage
from cascade.errors import CascadeError
from cascade.isolation import usual_settings
from cascade.requests.generation import Generation
from cascade.results import Chunk

BACKLOG = 4  # a request with this many unread chunks rests until its reader catches up

Event = tuple[int, Chunk | Exception]  # for one of a reader's requests, by index


@dataclass(eq=False)
class Reader:
    """One caller's requests, and what has come of them."""

    open: int
    events: deque[Event] = field(default_factory=deque)
    cancelled: bool = False


@dataclass(eq=False)
class Job:
    reader: Reader
    index: int
    generation: Generation
    error: Exception | None = None


class Batcher:
    """Requests join and leave between rounds. They wait, in order, while the batch or its caches are full."""

    def __init__(self, target: Stage, most_requests: int, most_slots: int) -> None:
        self.target: Stage | None = target
        self.most_requests, self.most_slots = most_requests, most_slots
        self.waiting: deque[Job] = deque()
        self.live: list[Job] = []
        self._crowd = Crowd()
        self._change = threading.Condition()
        self._runner: int | None = None  # the thread that is in a round

    def run(self, generations: Sequence[Generation]) -> Generator[Event, None, None]:
        """Every chunk of these requests, or for one that fails, its error. Closing cancels the rest."""
        reader = self.submit(generations)
        try:
            while event := self.take(reader):
                yield event
        finally:
            self.cancel(reader)

    def submit(self, generations: Sequence[Generation]) -> Reader:
        reader = Reader(len(generations))
        with self._change:
            self.waiting += [Job(reader, index, generation) for index, generation in enumerate(generations)]
        return reader

    def take(self, reader: Reader) -> Event | None:
        """The reader's next event, or None once there are no more."""
        if self._runner == threading.get_ident():
            raise CascadeError("a drafter or a logits processor may not call the engine that is running it")
        while True:
            with self._change:
                self._change.wait_for(lambda: reader.events or reader.cancelled or not self._runner)
                if reader.events or reader.cancelled or not reader.open:
                    return reader.events.popleft() if reader.events and not reader.cancelled else None
                if self.target is None:
                    raise CascadeError("this Cascade is closed")
                self._runner, target = threading.get_ident(), self.target
            try:
                self._round(target, reader)
            finally:
                with self._change:
                    self._runner = None
                    self._sweep()
                    self._change.notify_all()

    def cancel(self, reader: Reader) -> None:
        """Takes effect when the round in progress ends. It does not block, so any thread or event loop may call it."""
        with self._change:
            reader.cancelled = True
            if not self._runner:
                self._sweep()
            self._change.notify_all()

    def close(self) -> None:
        with self._change:
            self._change.wait_for(lambda: not self._runner)
            self.target = None
            for job in self.live:  # an unfinished stream must not keep the weights alive
                job.generation.close(reusable=False)
            self.live, self.waiting = [], deque()

    @usual_settings()
    def _round(self, target: Stage, caller: Reader) -> None:
        self._admit(target, caller)
        jobs = [job for job in self.live if len(job.reader.events) < BACKLOG]
        try:
            self._crowd.drive([_guarded(job) for job in jobs], lambda: [job.generation.count for job in jobs])
        except BaseException as error:  # a pass failed or was interrupted, so no cache in it can be trusted
            for job in jobs:
                self._end(job, error if isinstance(error, Exception) else CascadeError("interrupted"))
            if not isinstance(error, Exception):
                raise
        else:
            for job in jobs:
                if event := job.error or job.generation.chunk():
                    if job.error or job.generation.finished:
                        self._end(job, event)
                    else:
                        job.reader.events.append((job.index, event))

    def _admit(self, target: Stage, caller: Reader) -> None:
        while job := self._next_to_start(caller):
            try:
                job.generation.start(target, self._crowd)
                self.live.append(job)
            except Exception as error:
                self._end(job, error)

    def _next_to_start(self, caller: Reader) -> Job | None:
        with self._change:
            if not self.waiting:
                return None
            slots = sum(job.generation.slots for job in (*self.live, self.waiting[0]))
            if not self.live or (len(self.live) < self.most_requests and slots <= self.most_slots):
                return self.waiting.popleft()
            # Streams that nobody is reading hold all the room. Their reader may be this very thread, so do not wait.
            resting = all(len(job.reader.events) >= BACKLOG for job in self.live)
            job = next((job for job in self.waiting if job.reader is caller), None) if resting else None
            if job:
                self.waiting.remove(job)
            return job

    def _end(self, job: Job, event: Chunk | Exception) -> None:
        if job in self.live:
            self.live.remove(job)
            job.generation.close(reusable=isinstance(event, Chunk))
        job.reader.events.append((job.index, event))
        job.reader.open -= 1

    def _sweep(self) -> None:
        for job in [job for job in self.live if job.reader.cancelled]:
            self.live.remove(job)
            job.generation.close(reusable=True)
        if any(job.reader.cancelled for job in self.waiting):
            self.waiting = deque(job for job in self.waiting if not job.reader.cancelled)


def _guarded(job: Job) -> Work[None]:
    """One request's fault must not end the others."""
    try:
        yield from job.generation.round()
    except Exception as error:
        job.error = error
