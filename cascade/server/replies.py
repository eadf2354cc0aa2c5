"""From chunks to OpenAI's response bodies."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from cascade.core.tree import descendants
from cascade.requests.prediction import Prediction
from cascade.results import Chunk, Logprob, Output
from cascade.server.parsing import Order

Json = dict[str, Any]


def error_body(status: int, message: str) -> Json:
    kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
    return {
        "error": {"message": message, "type": kinds.get(status, "invalid_request_error"), "param": None, "code": None}
    }


class Reply:
    """One request's."""

    def __init__(self, order: Order, model: str, tokenizer: Any) -> None:
        self._order, self._tokenizer = order, tokenizer
        self._head = {
            "id": f"{'chatcmpl' if order.chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._chunks: list[list[Chunk]] = [[] for _ in order.generations]
        self.choices = len(order.generations)
        self._offsets = [0] * self.choices

    def add(self, index: int, chunk: Chunk) -> None:
        self._chunks[index].append(chunk)

    def delta(self, index: int) -> Json:
        """The latest chunk of one choice, as a stream's event."""
        chunks = self._chunks[index]
        content = {**({"role": "assistant"} if len(chunks) == 1 else {}), "content": chunks[-1].text}
        return self._body([self._choice(index, chunks[-1], {"delta": content})])

    def whole(self) -> Json:
        outputs = enumerate(map(Output.join, self._chunks))
        choices = [self._choice(i, out, {"message": {"role": "assistant", "content": out.text}}) for i, out in outputs]
        return self._body(choices) | {"usage": self._usage()}

    def usage_event(self) -> Json:
        return self._body([]) | {"usage": self._usage()}

    def _body(self, choices: list[Json]) -> Json:
        kind = "chat.completion" + ".chunk" * self._order.stream if self._order.chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _choice(self, index: int, part: Chunk | Output, chat_fields: Json) -> Json:
        logprobs = None if part.logprobs is None else self._logprobs(index, part.logprobs)
        text = chat_fields if self._order.chat else {"text": part.text}
        return {"index": index, **text, "logprobs": logprobs, "finish_reason": part.finish_reason}

    def _logprobs(self, index: int, entries: Sequence[Logprob]) -> Json:
        def spell(token: int) -> str:
            return str(self._tokenizer.decode([token], clean_up_tokenization_spaces=False))

        def item(token: int, logprob: float) -> Json:
            text = spell(token)
            return {"token": text, "logprob": logprob, "bytes": None if "\ufffd" in text else list(text.encode())}

        if self._order.chat:
            tops = ([item(*pair) for pair in entry.top] for entry in entries)
            return {
                "content": [
                    item(e.token_id, e.logprob) | {"top_logprobs": top} for e, top in zip(entries, tops, strict=True)
                ]
            }
        tokens, offsets = [spell(entry.token_id) for entry in entries], []
        for token in tokens:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(token)
        best = [{spell(token): logprob for token, logprob in reversed(entry.top)} for entry in entries]
        return {
            "tokens": tokens,
            "token_logprobs": [e.logprob for e in entries],
            "top_logprobs": best,
            "text_offset": offsets,
        }

    def _usage(self) -> Json:
        outputs = list(map(Output.join, self._chunks))
        written, accepted, offered = sum(len(output.token_ids) for output in outputs), 0, 0
        for output, chunks in zip(outputs, self._chunks, strict=True):
            if any(stage.name == Prediction.name for stage in output.stats.stages[1:2]):
                accepted += output.origins.count(1)
                offered += sum(node.origin == 1 for chunk in chunks for node in descendants([chunk.tree]))
        details = {"accepted_prediction_tokens": accepted, "rejected_prediction_tokens": offered - accepted}
        counts = {"prompt_tokens": self._order.prompt_tokens, "completion_tokens": written}
        return {**counts, "total_tokens": sum(counts.values()), "completion_tokens_details": details}
