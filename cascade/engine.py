"""The public interface."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cascade.config import Config, ConfigSource, SamplingConfig, read_config
from cascade.core.draft import Drafter
from cascade.core.schedule import drive
from cascade.core.stage import Stage
from cascade.errors import CascadeError
from cascade.generation import Generation
from cascade.loading import Role
from cascade.models.architectures import require_supported
from cascade.options import Options
from cascade.plugins import DrafterType, Workshop, drafter_type
from cascade.prompts import Messages, Prompt, Prompter
from cascade.results import Chunk, Output

BATCH = 16  # requests that `generate_batch` runs at once
FILTERS = ("top_k", "top_p", "min_p")


class Cascade:
    """A target and its drafters, loaded. The options of every method are the keys of a config's `sampling`."""

    def __init__(self, config: Config, workshop: Workshop, role: Role = "target") -> None:
        """Use `from_config`. `role` decides the top model's default precision."""
        self.config = config
        kinds = _drafter_types(config)
        checkpoint = workshop.checkpoint(config.target.model)
        require_supported(checkpoint.name, checkpoint.config)
        self.prompter = Prompter(checkpoint)
        self._model_defaults = _model_defaults(checkpoint.generation)
        below: Drafter | None = None
        for kind, options in reversed(kinds):
            below = kind.build(options, below, workshop)
        self.target = Stage(workshop.load(config.target, role), below)

    @classmethod
    def from_config(cls, config: ConfigSource | Config, *, progress: bool = False) -> "Cascade":
        """Load a preset by name, a YAML file, or a dict. With `progress`, show downloads and loading on stderr."""
        parsed, folder = read_config(config)
        _drafter_types(parsed)  # a misspelt key should not have to wait for a download
        return cls(parsed, Workshop(parsed.target.model, folder, parsed.threads, progress))

    @property
    def tokenizer(self) -> Any:
        return self.prompter.tokenizer

    def generate(self, prompt: Prompt, **options: Any) -> Output:
        """Continue a string, taken as it is, or a list of token ids."""
        return Output.join(list(self.stream(prompt, **options)))

    def stream(self, prompt: Prompt, **options: Any) -> Iterator[Chunk]:
        """Like `generate`, a round at a time. The last chunk has the finish reason and the statistics."""
        return (chunk for _, chunk in self._run([(self.prompter.encode(prompt), self._options(options))]))

    def chat(self, messages: Messages, **options: Any) -> Output:
        """Answer a conversation, through the target's chat template."""
        return Output.join(list(self.stream_chat(messages, **options)))

    def stream_chat(self, messages: Messages, **options: Any) -> Iterator[Chunk]:
        return self.stream(self.prompter.encode_chat(messages), **options)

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
        jobs = [(self.prompter.encode(prompt), self._options({**options, **own})) for prompt, own in pairs]
        chunks: list[list[Chunk]] = [[] for _ in jobs]
        for index, chunk in self._run(jobs):
            chunks[index].append(chunk)
        return [Output.join(answer) for answer in chunks]

    def _options(self, given: dict[str, Any]) -> SamplingConfig:
        """A call overrides the config, which overrides the model's own generation config."""
        chosen = self.config.sampling.given() | SamplingConfig.parse(given).given()
        implied = {"temperature": 1.0} if chosen.keys() & FILTERS else {}
        return SamplingConfig.parse(implied | self._model_defaults | chosen)

    def _run(self, jobs: list[tuple[list[int], SamplingConfig]]) -> Iterator[tuple[int, Chunk]]:
        waiting = deque(enumerate(jobs))
        live: dict[int, Generation] = {}
        while waiting or live:
            while waiting and len(live) < BATCH:
                index, (prompt, options) = waiting.popleft()
                live[index] = Generation(self.target, self.prompter, prompt, options)
            drive([generation.round() for generation in live.values()])
            for index, generation in list(live.items()):
                if generation.finished:
                    del live[index]
                yield index, generation.chunk()


def _drafter_types(config: Config) -> list[tuple[DrafterType, Options]]:
    kinds = []
    for index, drafter in enumerate(config.drafters):
        kind = drafter_type(drafter.type)
        if not kind.verifies and index + 1 < len(config.drafters):
            raise CascadeError(
                f"drafters[{index}]: type {drafter.type} cannot verify another drafter, so it must be last"
            )
        kinds.append((kind, kind.options.parse(drafter.model_extra, f"drafters[{index}]")))
    return kinds


def _model_defaults(generation: Any) -> dict[str, Any]:
    if not generation.do_sample:
        return {}
    settings = {key: getattr(generation, key) for key in ("temperature", *FILTERS)}
    return {"temperature": 1.0} | {key: value for key, value in settings.items() if value is not None}
