"""From an OpenAI request body to prepared generations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.requests.generation import Generation

MAX_CHOICES = 16
DEFAULT_TOKENS = 1024  # unless the request or the config sets a limit
IGNORED = {"model", "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key"}
# Features that are not implemented, with the values that ask for none of them.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    "echo": (False,),
    "suffix": ("",),
    "best_of": (1,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "modalities": (["text"],),
}
OWN = {"prompt", "messages", "n", "stream", "stream_options"}


@dataclass(frozen=True)
class Order:
    chat: bool
    generations: list[Generation]  # one for each choice
    prompt_tokens: int
    stream: bool
    stream_usage: bool


def parse(llm: Cascade, body: Any, chat: bool) -> Order:
    if not isinstance(body, dict):
        raise CascadeError("the body must be a JSON object")
    body = {key: value for key, value in body.items() if value is not None}
    if stray := next((key for key in NEUTRAL if key in body and body[key] not in NEUTRAL[key]), None):
        raise CascadeError(f"{stray} is not supported")
    count, stream, extras = body.get("n", 1), body.get("stream", False), body.get("stream_options", {})
    if not (type(count) is int and count >= 1 and isinstance(stream, bool) and isinstance(extras, Mapping)):
        raise CascadeError("n must be a positive integer, stream a boolean, and stream_options an object")
    if (needed := "messages" if chat else "prompt") not in body:
        raise CascadeError(f"{needed} is required")
    given = body[needed]
    several = not chat and isinstance(given, list) and bool(given) and isinstance(given[0], str | list)
    if count * (len(given) if several else 1) > MAX_CHOICES:
        raise CascadeError(f"a request may ask for at most {MAX_CHOICES} choices")
    prompts = (
        [llm.prompter.encode_chat(given)] if chat else list(map(llm.prompter.encode, given if several else [given]))
    )

    options = {key: value for key, value in body.items() if key not in {*IGNORED, *NEUTRAL, *OWN}}
    resolved = llm.options(options)
    limit = {} if "max_new_tokens" in resolved.model_fields_set else {"max_new_tokens": DEFAULT_TOKENS}
    seeds = [{} if resolved.seed is None else {"seed": (resolved.seed + index) % 2**64} for index in range(count)]
    generations = [llm.prepare(prompt, options | limit | seed) for prompt in prompts for seed in seeds]
    return Order(chat, generations, sum(map(len, prompts)), stream, bool(extras.get("include_usage")))
