import asyncio
import gc
import weakref

import pytest

from cascade import Cascade, CascadeError

OPTIONS = {"max_new_tokens": 30, "min_new_tokens": 30, "temperature": 1, "seed": 2}


@pytest.fixture
def passes(monkeypatch, engines):
    """The rows of each sequence, for every pass from now on."""
    kind = type(engines[0].target.model)
    seen, score = [], kind.score

    def watched(self, segments):
        seen.append([len(segment.tokens) for segment in segments])
        return score(self, segments)

    monkeypatch.setattr(kind, "score", watched)
    return seen


def test_a_second_turn_reads_only_its_new_tokens(engines):
    llm, messages = engines[2], [{"role": "user", "content": "Tell me about a long and winding road. " * 4}]
    options = {"max_new_tokens": 10, "suppress_tokens": list(range(94, 257))}
    messages += [
        {"role": "assistant", "content": llm.chat(messages, **options).text},
        {"role": "user", "content": "Go"},
    ]
    second = llm.chat(messages, **options | {"max_new_tokens": 3})
    new = len("\nuser: Go\nassistant: ")
    assert all(stage.rows < new + 12 for stage in second.stats.stages)
    llm.forget()
    fresh = llm.chat(messages, **options | {"max_new_tokens": 3})
    assert fresh.token_ids == second.token_ids
    assert fresh.stats.stages[1].rows > 150


def test_a_repeated_prompt_is_read_again(engines):
    assert [engines[0].generate("x" * 50, max_new_tokens=1).stats.stages[0].rows for _ in range(2)] == [50, 50]


def test_tasks_share_passes_and_get_their_own_text(engines, passes):
    prompts = [f"prompt {index}" * (1 + 3 * index) for index in range(10)]

    async def together():
        return await asyncio.gather(*(engines[2].agenerate(prompt, **OPTIONS) for prompt in prompts))

    outputs = asyncio.run(together())
    assert max(map(len, passes)) > 4
    assert [o.token_ids for o in outputs] == [engines[0].generate(p, **OPTIONS).token_ids for p in prompts]


@pytest.mark.parametrize("options", [{}, {"temperature": 1, "coupling": "rejection", "prediction": "Hi there"}])
def test_a_request_leaves_nothing_for_the_garbage_collector(engines, options):
    """Full collections are hundreds of requests apart, in a process with as many objects as torch brings."""

    def ask():
        engines[2].generate("Hi", max_new_tokens=20, **options)
        next(stream := engines[2].stream("Hi", **options))
        stream.close()

    ask()
    gc.collect()
    gc.disable()
    try:
        ask()
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_cancelling_frees_the_request_and_its_cache(tiny, monkeypatch):
    llm, made = Cascade.from_config({"target": tiny()}), weakref.WeakSet()
    kind = type(llm.target.model.allocate())
    monkeypatch.setattr(kind, "reserve", lambda self, slots, real=kind.reserve: (made.add(self), real(self, slots)))

    async def cancelled():
        task = asyncio.create_task(llm.agenerate("Hi", max_new_tokens=500, min_new_tokens=500))
        while not llm.batcher.live:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    gc.disable()
    try:
        for index in range(10):
            asyncio.run(cancelled())
            next(stream := llm.stream(str(index), **OPTIONS))
            stream.close()
        assert not llm.batcher.live
        assert sum(storage.nbytes > 0 for storage in made) <= 2  # the conversations that may go on
    finally:
        gc.enable()


@pytest.mark.parametrize("limit", [{"max_batch": 2}, {"max_cached_tokens": 70}])
def test_requests_wait_for_room_but_never_for_each_other(tiny, engines, passes, limit):
    llm, prompts = Cascade.from_config({"target": tiny()} | limit), list("abcde")
    expected = [engines[0].generate(prompt, **OPTIONS).token_ids for prompt in prompts]
    assert [output.token_ids for output in llm.generate_batch(prompts, **OPTIONS)] == expected
    assert max(map(len, passes)) == 2
    streams = [llm.stream(prompt, **OPTIONS) for prompt in prompts]
    assert [next(stream).token_ids for stream in streams] == [tokens[:1] for tokens in expected]


def test_one_requests_fault_spares_the_others(engines):
    llm = engines[2]
    good = llm.stream("a", **OPTIONS)
    first = next(good)
    with pytest.raises(CascadeError, match="may not call the engine"):
        llm.generate("b", logits_processor=lambda ids, scores: llm.generate("c"))
    assert [t for chunk in (first, *good) for t in chunk.token_ids] == engines[0].generate("a", **OPTIONS).token_ids


def test_closing_frees_the_weights_and_leaves_other_engines_alone(tiny, engines):
    with Cascade.from_config({"target": tiny(), "drafters": ["ngram"]}) as llm:
        model, stream = weakref.ref(llm.target.model), llm.stream("Hi", **OPTIONS)
        next(stream)
    with pytest.raises(CascadeError, match="closed"):
        list(stream)
    with pytest.raises(CascadeError, match="closed"):
        llm.generate("Hi")
    assert model() is None
    assert engines[0].generate("Hi", max_new_tokens=2).token_ids
