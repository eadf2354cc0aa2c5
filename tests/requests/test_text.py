import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from cascade.requests.text import TextStream
from tests.support.tiny import byte_tokenizer


def pieces(tokenizer, prompt, tokens, stops=()):
    stream, texts = TextStream(tokenizer, prompt, stops), []
    for token in tokens:
        stream.push(token)
        texts.append(stream.take(final=False))
        if stream.stopped:
            break
    return [*texts, stream.take(final=True)]


@pytest.mark.parametrize("seed", range(30))
def test_chunks_join_to_the_decoded_text(seed):
    rng, tokenizer = np.random.default_rng(seed), byte_tokenizer()
    tokens = tokenizer.encode("".join(rng.choice(["a", " ", "é", "語", "🙂", "\ufffd", "<|endoftext|>"], 60)))
    tokens = [token for token in tokens if rng.random() > 0.1 * (seed % 2)][: rng.integers(1, 200)]
    assert "".join(pieces(tokenizer, [65], tokens)) == tokenizer.decode(tokens, skip_special_tokens=True)


def test_a_character_is_sent_only_when_whole():
    tokenizer = byte_tokenizer()
    assert pieces(tokenizer, [65], tokenizer.encode("🙂a")) == ["", "", "", "🙂", "a", ""]


def test_text_that_may_begin_a_stop_string_is_held_back():
    tokenizer = byte_tokenizer()
    assert pieces(tokenizer, [65], tokenizer.encode("xabxabcx"), ["abc"]) == ["x", "", "", "abx", "", "", "", ""]
    assert pieces(tokenizer, [65], tokenizer.encode("ab"), ["abc"]) == ["", "", "ab"]


def test_sentencepiece_keeps_its_leading_spaces():
    inner = Tokenizer(models.WordLevel({"▁one": 0, "▁two": 1, "s": 2}))
    inner.decoder = decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner)
    assert "".join(pieces(tokenizer, [0], [1, 2, 0] * 20)) == " twos one" * 20


def test_a_stop_string_may_lie_inside_one_token():
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"a": 0, "stopping": 1})))
    assert pieces(tokenizer, [0], [0, 1, 0], ["ing", "top"]) == [" a", " s", ""]
