"""Turns what users give into token ids that the target can take."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from cascade.errors import CascadeError
from cascade.models.architectures import context_of
from cascade.models.sources import Source
from cascade.prompt_files import PromptRow
from cascade.requests.grammar import Grammars
from cascade.requests.options import text_of

Prompt = str | Sequence[int]
Messages = Sequence[Mapping[str, Any]]
CHARACTERS_A_TOKEN = 32  # a text with more than this for every position is refused without being tokenised


class Prompter:
    def __init__(self, source: Source) -> None:
        self.name, self.tokenizer = source.name, source.tokenizer
        if self.tokenizer is None:
            raise CascadeError(f"{self.name} has no tokenizer files")
        config = source.config.get_text_config()
        self.vocabulary, self.context = config.vocab_size, context_of(config)
        self.grammars = Grammars(self.tokenizer, self.vocabulary)
        ends = source.generation.eos_token_id
        ends = self.tokenizer.eos_token_id if ends is None else ends
        self.end_ids = frozenset(ends if isinstance(ends, list) else [ends]) - {None}

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            start = self.tokenizer.bos_token
            ids = self._tokenise(prompt, special=not (start and prompt.startswith(start)))
            return self._checked(ids or ([self.tokenizer.bos_token_id] if start else []))
        try:
            if isinstance(prompt, bytes | Mapping) or not isinstance(prompt, Iterable):
                raise TypeError
            if isinstance(prompt, torch.Tensor | np.ndarray):  # as a tokenizer returns them: one row
                prompt = (prompt[0] if prompt.ndim == 2 and len(prompt) == 1 else prompt).tolist()
            return self._checked([operator.index(token) for token in prompt])
        except TypeError:
            raise CascadeError(f"a prompt is a string or a list of token ids, not {prompt!r:.60}") from None

    def encode_chat(self, messages: Messages) -> list[int]:
        if not self.tokenizer.chat_template:
            raise CascadeError(f"{self.name} has no chat template; give it a plain prompt instead")
        if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
            raise CascadeError("messages must be a list of one or more {'role': ..., 'content': ...}")
        messages = [{**m, "content": text_of(m.get("content"))} if isinstance(m, Mapping) else m for m in messages]
        for index, message in enumerate(messages):
            valid = isinstance(message, Mapping) and isinstance(message.get("role"), str)
            if not (valid and (isinstance(message.get("content"), str) or message.get("tool_calls"))):
                raise CascadeError(f"messages[{index}] needs a 'role' and a 'content', both strings")
        try:
            text = self.tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False)
        except Exception as error:  # a template raises whatever it likes
            raise CascadeError(f"the chat template of {self.name} refused the messages: {error}") from error
        return self._checked(self._tokenise(text, special=False))

    def encode_turn(self, prompt: str | Messages, raw: bool = False) -> list[int]:
        """What the commands do with a prompt: text becomes a user's turn, if the model has a chat template."""
        if isinstance(prompt, str) and (raw or not self.tokenizer.chat_template):
            return self.encode(prompt)
        return self.encode_chat([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)

    def encode_rows(self, rows: Iterable[PromptRow], raw: bool) -> list[list[int]]:
        """A file's prompts, each with room for an answer."""
        encoded = []
        for row in rows:
            try:
                encoded.append(self.encode_turn(row.prompt, raw))
                if len(encoded[-1]) >= self.context:
                    raise CascadeError(f"the prompt fills the whole context of {self.context} tokens")
            except CascadeError as error:
                raise CascadeError(f"line {row.line}: {error}") from error
        return encoded

    def encode_prediction(self, text: str) -> list[int]:
        return [token for token in self._tokenise(text, special=False, what="prediction") if token < self.vocabulary]

    def _tokenise(self, text: str, special: bool, what: str = "prompt") -> list[int]:
        if len(text) > CHARACTERS_A_TOKEN * self.context:
            raise CascadeError(
                f"the {what} has {len(text)} characters, too many for a context of {self.context} tokens"
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise CascadeError(f"the {what} is not valid Unicode at character {error.start}") from None
        return list(self.tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def _checked(self, ids: list[int]) -> list[int]:
        if not ids:
            raise CascadeError("the prompt is empty")
        if len(ids) > self.context:
            raise CascadeError(f"the prompt has {len(ids)} tokens, but the context of {self.name} is {self.context}")
        if (stray := next((token for token in ids if not 0 <= token < self.vocabulary), None)) is not None:
            raise CascadeError(f"the prompt holds token {stray}, but ids run from 0 to {self.vocabulary - 1}")
        return ids
