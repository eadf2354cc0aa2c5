"""The options of a request. They are also the keys of a config's `sampling`."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from cascade.core.distribution import Coupling, Sampling
from cascade.errors import CascadeError
from cascade.options import Options

MAX_SCHEMA_NESTING, MAX_SCHEMA_SIZE = 64, 200_000
LARGEST_SCORE = 1e30
FILTERS = ("top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
CALLBACKS = ("logits_processor", "stopping_criteria")  # code, which no file can hold
OTHER_NAMES = {
    "max_tokens": "max_new_tokens",
    "max_completion_tokens": "max_new_tokens",
    "stop_strings": "stop",
}
# What a model's generation config may set, besides how to sample.
MODEL_KEYS = (
    *("max_new_tokens", "min_new_tokens", "min_length", "repetition_penalty", "no_repeat_ngram_size"),
    *("suppress_tokens", "bad_words_ids", "sequence_bias", "stop_strings", "begin_suppress_tokens"),
    *("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"),
    *("encoder_repetition_penalty", "encoder_no_repeat_ngram_size", "max_time"),
)

Token = Annotated[int, Field(ge=0)]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
# transformers' lists of callables are callable themselves.
OneOrList = BeforeValidator(lambda value: [value] if callable(value) and not isinstance(value, list) else value)
Callbacks = Annotated[tuple[Callable[..., Any], ...], OneOrList]
Tokens = Annotated[tuple[Token, ...], OneOrMany]
Word = Annotated[tuple[Token, ...], Field(min_length=1)]
Bias = Annotated[float, Field(le=LARGEST_SCORE, allow_inf_nan=True)]
Pairs = BeforeValidator(lambda value: list(value.items()) if isinstance(value, Mapping) else value)


class SamplingConfig(Options):
    max_new_tokens: int = Field(256, ge=0)
    min_new_tokens: int = Field(0, ge=0)
    max_length: int | None = Field(None, ge=1)  # these two count the prompt
    min_length: int = 0
    do_sample: bool | None = None
    temperature: float = Field(0.0, ge=0, le=1e6)
    top_k: int = Field(0, ge=0)
    top_p: float = Field(1.0, ge=0, le=1)
    min_p: float = Field(0.0, ge=0, le=1)
    top_h: float = Field(0.0, ge=0, le=1)
    typical_p: float = Field(1.0, ge=0, le=1)
    epsilon_cutoff: float = Field(0.0, ge=0, le=1)
    eta_cutoff: float = Field(0.0, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    coupling: Coupling = "shared_noise"

    repetition_penalty: float = Field(1.0, ge=1e-3, le=1e6)
    presence_penalty: float = Field(0.0, ge=-1e6, le=1e6)
    frequency_penalty: float = Field(0.0, ge=-1e6, le=1e6)
    logit_bias: dict[Token, Bias] = Field({})
    no_repeat_ngram_size: int = Field(0, ge=0, le=256)
    suppress_tokens: Tokens = ()
    bad_words_ids: tuple[Word, ...] = ()
    sequence_bias: Annotated[tuple[tuple[Word, Bias], ...], Pairs] = ()
    logits_processor: Callbacks = ()
    json_schema: Any = None

    stop: Annotated[tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...], OneOrMany] = Field(
        (), max_length=64
    )
    stop_token_ids: Tokens = ()  # besides the model's own
    eos_token_id: Tokens | None = None  # instead of the model's own
    stopping_criteria: Callbacks = ()
    max_time: float | None = Field(None, ge=0)  # seconds
    logprobs: int | None = Field(None, ge=0, le=20)  # how many of the likeliest tokens to list beside each one
    top_logprobs: int | None = Field(None, ge=0, le=20)  # the same, as OpenAI's chat interface spells it
    prediction: str | None = None

    # For `cascade.requests.processors`:
    begin_suppress_tokens: Tokens = ()
    forced_bos_token_id: Token | None = None
    forced_eos_token_id: Tokens = ()
    exponential_decay_length_penalty: tuple[Annotated[int, Field(ge=0)], Annotated[float, Field(gt=0)]] | None = None
    encoder_repetition_penalty: float = Field(1.0, ge=1e-3, le=1e6)
    encoder_no_repeat_ngram_size: int = Field(0, ge=0, le=256)

    @classmethod
    def other_spelling(cls, key: str, value: Any) -> tuple[str, Any]:
        """OpenAI's and transformers' names and shapes."""
        if key == "response_format" and value is not None:
            return "json_schema", _schema_of(value)
        if key == "prediction" and isinstance(value, Mapping):
            return key, text_of(value.get("content", value))
        if key == "logprobs" and isinstance(value, bool):
            return key, 0 if value else None
        return OTHER_NAMES.get(key, "json_schema" if key == "response_format" else key), value

    @field_validator("json_schema", mode="before")
    @classmethod
    def _bounded(cls, schema: Any) -> Any:
        if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
            schema = schema.model_json_schema()
        if not isinstance(schema, Mapping | None):
            raise ValueError("should be a JSON schema as a dict, or a pydantic model")
        stack, size = [(schema, 0)], 0
        while stack:
            value, depth = stack.pop()
            size += 1 + (len(value) if isinstance(value, str | list | Mapping) else 0)
            if depth > MAX_SCHEMA_NESTING or size > MAX_SCHEMA_SIZE:
                raise ValueError(
                    f"may nest {MAX_SCHEMA_NESTING} deep, and have {MAX_SCHEMA_SIZE:,} items and characters"
                )
            inner = (
                [*value, *value.values()] if isinstance(value, Mapping) else value if isinstance(value, list) else ()
            )
            stack += [(item, depth + 1) for item in inner]
        return schema

    def given(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set}

    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_k, self.top_p, self.min_p, self.coupling)

    def after(self, prompt_tokens: int) -> "SamplingConfig":
        """With the limits on the whole length turned into limits on the answer."""
        if self.max_length is not None and self.max_length <= prompt_tokens:
            raise CascadeError(f"max_length is {self.max_length}, but the prompt already has {prompt_tokens} tokens")
        most = self.max_length - prompt_tokens if self.max_length else self.max_new_tokens
        least = self.min_new_tokens if "min_new_tokens" in self.model_fields_set else self.min_length - prompt_tokens
        return self.model_copy(update={"max_new_tokens": min(most, self.max_new_tokens), "min_new_tokens": least})

    def require_ids_below(self, vocabulary: int) -> None:
        lists = {
            "logit_bias": self.logit_bias,
            "suppress_tokens": self.suppress_tokens,
            "stop_token_ids": self.stop_token_ids,
            "eos_token_id": self.eos_token_id or (),
            "bad_words_ids": [token for word in self.bad_words_ids for token in word],
            "sequence_bias": [token for word, _ in self.sequence_bias for token in word],
            "begin_suppress_tokens": self.begin_suppress_tokens,
            "forced_bos_token_id": [self.forced_bos_token_id or 0],
            "forced_eos_token_id": self.forced_eos_token_id,
        }
        for key, tokens in lists.items():
            if max(tokens, default=0) >= vocabulary:
                raise CascadeError(f"{key} holds token {max(tokens)}, but ids run from 0 to {vocabulary - 1}")


def text_of(content: Any) -> Any:
    """OpenAI's list of text parts as one string. Anything else is left for the caller to refuse."""
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        return "".join(part["text"] for part in content)
    return content


def _schema_of(response_format: Any) -> Any:
    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return schema
    raise ValueError("response_format must have type text or json_object, or type json_schema with json_schema.schema")


def model_defaults(generation: Any) -> SamplingConfig:
    """A transformers generation config, as options."""
    keys = (*MODEL_KEYS, "do_sample", "temperature", *FILTERS)
    settings = {key: getattr(generation, key, None) for key in keys} | {"do_sample": bool(generation.do_sample)}
    return SamplingConfig.parse(settings, "generation_config")


def resolve(model: SamplingConfig, *layers: SamplingConfig) -> SamplingConfig:
    """Later layers override earlier ones. A user who sets a temperature or a filter means to sample."""
    settings, samples = model.given(), model.do_sample
    for given in (layer.given() for layer in layers):
        settings |= given
        samples = given.get("do_sample", samples or bool(given.keys() & {"temperature", *FILTERS}))
    settings["temperature"] = settings.get("temperature", 1.0) if samples else 0.0
    if "max_length" in settings:
        settings.setdefault("max_new_tokens", settings["max_length"])
    settings["logprobs"] = settings.get("top_logprobs", settings.get("logprobs"))
    return model.model_copy(update=settings)
