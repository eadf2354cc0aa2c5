"""The public interface."""

import asyncio
import gc
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any, Self

from cascade.assembly import assemble
from cascade.config import Config, ConfigSource
from cascade.core.stage import Stage
from cascade.errors import CascadeError
from cascade.loading import Role
from cascade.models.sources import LoadedModel, Source
from cascade.plugins import open_config
from cascade.requests.batcher import Batcher, Event, Reader
from cascade.requests.generation import Generation
from cascade.requests.options import SamplingConfig, model_defaults, resolve
from cascade.requests.prompts import Messages, Prompt, Prompter
from cascade.results import Chunk, Output
from cascade.workshop import Workshop

Chunks = Generator[Chunk, None, None]
MOST_ASYNC_STREAMS = 256  # each waits on a thread of its own; more wait their turn


class Cascade:
    """A target and its drafters, loaded. The options of every method are the keys of a config's `sampling`.

    Any number of threads and tasks may use one at once, and their requests share each pass.
    """

    def __init__(self, config: Config, workshop: Workshop, role: Role = "target") -> None:
        """Use `from_config` or `from_model`. `role` decides the top model's default precision."""
        source = workshop.source(config.target.model)
        self.prompter, self.generation_config = Prompter(source), source.generation
        self._model_defaults = model_defaults(self.generation_config)
        self.config, target = assemble(config, workshop, role)
        self.prompter.context = target.model.info.context
        self.batcher = Batcher(target, config.max_batch, config.max_cached_tokens)
        self._threads = ThreadPoolExecutor(MOST_ASYNC_STREAMS, "cascade-async")

    @classmethod
    def from_config(cls, config: ConfigSource | Config, *, progress: bool = False) -> Self:
        """Load a preset by name, a YAML file, or a dict. With `progress`, show downloads and loading on stderr."""
        return cls(*open_config(config, progress))

    @classmethod
    def from_model(
        cls, model: Any, tokenizer: Any, drafters: Sequence[Any] = ("ngram",), *, progress: bool = False, **config: Any
    ) -> Self:
        """Use a loaded transformers model. A drafter's `model` may be one too, or (model, tokenizer)."""
        sources: dict[str, Source] = {}

        def name(given: Any, its_tokenizer: Any = None) -> str:
            source = LoadedModel(given, its_tokenizer, taken=sources)
            sources[source.name] = source
            return source.name

        def entry(drafter: Any) -> Any:
            if not isinstance(drafter, str | Mapping):
                drafter = {"type": "transformer", "model": drafter}
            given = drafter.get("model", "") if isinstance(drafter, Mapping) else ""
            if isinstance(given, str | Path):
                return drafter
            return {**drafter, "model": name(*given) if isinstance(given, tuple) else name(given)}

        target = {**config.pop("target", {}), "model": name(model, tokenizer)}
        parsed = Config.parse({**config, "target": target, "drafters": [entry(drafter) for drafter in drafters]})
        return cls(parsed, Workshop(parsed.target.model, Path(), parsed.threads, progress, sources))

    @property
    def tokenizer(self) -> Any:
        return self.prompter.tokenizer

    @property
    def target(self) -> Stage:
        if self.batcher.target is None:
            raise CascadeError("this Cascade is closed")
        return self.batcher.target

    def generate(self, prompt: Prompt, **options: Any) -> Output:
        """Continue a string, taken as it is, or a list of token ids."""
        return Output.join(list(self.stream(prompt, **options)))

    def stream(self, prompt: Prompt, **options: Any) -> Chunks:
        """Like `generate`, a round at a time. The last chunk has the statistics. Closing the stream cancels it."""
        return self._chunks(self.prepare(prompt, options))

    def chat(self, messages: Messages, **options: Any) -> Output:
        """Answer a conversation, through the target's chat template."""
        return self.generate(self.prompter.encode_chat(messages), **options)

    def stream_chat(self, messages: Messages, **options: Any) -> Chunks:
        return self.stream(self.prompter.encode_chat(messages), **options)

    async def agenerate(self, prompt: Prompt, **options: Any) -> Output:
        return Output.join([chunk async for chunk in self.astream(prompt, **options)])

    def astream(self, prompt: Prompt, **options: Any) -> AsyncGenerator[Chunk, None]:
        """Like `stream`, without blocking the event loop. Cancelling the task cancels the request."""
        return self._async_chunks(self.prepare(prompt, options))

    async def achat(self, messages: Messages, **options: Any) -> Output:
        return await self.agenerate(self.prompter.encode_chat(messages), **options)

    def astream_chat(self, messages: Messages, **options: Any) -> AsyncGenerator[Chunk, None]:
        return self.astream(self.prompter.encode_chat(messages), **options)

    def generate_batch(
        self, prompts: Sequence[Prompt], each: Sequence[Mapping[str, Any]] | None = None, **options: Any
    ) -> list[Output]:
        """Continue several prompts, which share each pass. Results come in order. `each` has options by prompt."""
        if isinstance(prompts, str):
            raise CascadeError("generate_batch takes a list of prompts, not one string")
        prompts = list(prompts)
        if each is not None and len(each) != len(prompts):
            raise CascadeError(f"there are {len(prompts)} prompts, but {len(each)} sets of options")
        pairs = zip(prompts, each or [{}] * len(prompts), strict=True)
        chunks: list[list[Chunk]] = [[] for _ in prompts]
        with closing(self.run([self.prepare(prompt, {**options, **own}) for prompt, own in pairs])) as events:
            for index, chunk in events:
                chunks[index].append(chunk)
        return [Output.join(answer) for answer in chunks]

    def forget(self) -> None:
        """Drop the cached conversations, which are the only text that outlives a request."""
        self.target.forget()

    def close(self) -> None:
        """Free the weights and caches, once the round in progress ends. Unfinished streams raise."""
        self.batcher.close()
        self._threads.shutdown(wait=False)
        gc.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def options(self, given: Mapping[str, Any]) -> SamplingConfig:
        """A call overrides the config, which overrides the model's own generation config."""
        return resolve(self._model_defaults, self.config.sampling, SamplingConfig.parse(given))

    def prepare(self, prompt: Prompt, options: Mapping[str, Any]) -> Generation:
        """Check a request, without starting it."""
        _ = self.target
        return Generation(self.prompter, self.prompter.encode(prompt), self.options(options))

    def run(self, generations: Sequence[Generation]) -> Generator[tuple[int, Chunk], None, None]:
        """The chunks of prepared requests, each with its request's index. The first to fail ends them all."""
        with closing(self.batcher.run(generations)) as events:
            yield from ((event[0], _chunk_of(event)) for event in events)

    async def follow(self, reader: Reader) -> AsyncGenerator[tuple[int, Chunk], None]:
        """The chunks of requests that have been submitted to the batcher, each with its request's index."""
        loop = asyncio.get_running_loop()
        try:
            while self.target and (event := await loop.run_in_executor(self._threads, self.batcher.take, reader)):
                yield event[0], _chunk_of(event)
        finally:
            self.batcher.cancel(reader)

    async def _async_chunks(self, generation: Generation) -> AsyncGenerator[Chunk, None]:
        async with aclosing(self.follow(self.batcher.submit([generation]))) as events:
            async for _, chunk in events:
                yield chunk

    def _chunks(self, generation: Generation) -> Chunks:
        with closing(self.run([generation])) as events:
            yield from (chunk for _, chunk in events)


def _chunk_of(event: Event) -> Chunk:
    if isinstance(event[1], Exception):
        raise event[1]
    return event[1]
