"""Each test talks to a server of its own making, on loopback."""

import gc
import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import openai
import pytest
import uvicorn

from cascade import Cascade, CascadeError
from cascade.requests.generation import Generation
from cascade.server.access import require_key_to_bind
from cascade.server.app import create_app

MESSAGES = [{"role": "user", "content": "Hi"}]
LONG = {"prompt": "Hi", "max_tokens": 500, "min_new_tokens": 500}


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def serving(llm, **options):
    server = uvicorn.Server(uvicorn.Config(create_app(llm, **options), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            wait_until(lambda: server.started)
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def llm(tiny):
    return Cascade.from_config(
        {"target": tiny(), "drafters": [{"type": "transformer", "model": tiny(error=0.05)}, "ngram"]}
    )


@pytest.fixture(scope="module")
def port(llm):
    with serving(llm) as port:
        yield port


def client(port, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0, http_client=direct)


def send(port, body, path="/v1/completions", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(
        "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
    )
    return connection


def ask(*arguments, **headers):
    with closing(send(*arguments, **headers)) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_official_client_end_to_end(llm, port):
    api, options = client(port), {"max_tokens": 20, "temperature": 1, "seed": 4}
    (model,), expected = api.models.list().data, llm.chat(MESSAGES, **options)
    options["model"] = api.models.retrieve(model.id).id

    reply = api.chat.completions.create(messages=MESSAGES, logprobs=True, top_logprobs=2, n=2, **options)
    assert reply.choices[0].message.content == expected.text != reply.choices[1].message.content
    assert [len(entry.top_logprobs) for entry in reply.choices[0].logprobs.content] == [2] * len(expected.token_ids)

    *events, last = api.chat.completions.create(
        messages=MESSAGES, stream=True, stream_options={"include_usage": True}, **options
    )
    assert "".join(event.choices[0].delta.content for event in events) == expected.text
    assert (events[0].choices[0].delta.role, events[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (expected.stats.prompt_tokens, 20)

    stop = next(character for character in expected.text[3:] if character.isascii())
    done = api.completions.create(prompt=["user: Hi\nassistant: ", "b"], stop=[stop], logprobs=1, **options).choices
    assert (done[0].text, done[0].finish_reason, done[1].index) == (expected.text.partition(stop)[0], "stop", 1)
    assert len(done[0].logprobs.tokens) == len(done[0].logprobs.token_logprobs) > 0

    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["a long enough answer"]}}}
    predicted = {"type": "content", "content": '"a long enough reply"'}
    reply = api.chat.completions.create(model="any", messages=MESSAGES, response_format=schema, prediction=predicted)
    assert json.loads(reply.choices[0].message.content) == "a long enough answer"
    assert reply.usage.completion_tokens_details.accepted_prediction_tokens > 0
    with pytest.raises(openai.BadRequestError, match="top_p"):
        api.completions.create(model="any", prompt="a", top_p=2)
    assert 'cascade_stage_passes_total{stage="ngram"}' in ask(port, None, "/metrics")[1]


MALFORMED = [
    b"",
    b"\xff",
    b"[" * 10**5,
    b"[]",
    b'{"prompt": "\\ud800"}',
    b'{"prompt": "a", "temperature": NaN}',
    b'{"prompt": "a", "\\ud800": 1}',
    {"prompt": []},
    {"prompt": [[1], {}]},
    {"prompt": "x" * 600},
    {"prompt": "a", "n": 10**9},
    {"prompt": "a", "stream": "yes"},
    {"prompt": "a", "logits_processor": "os.system"},
    {"prompt": "a", "tools": [{}]},
    {"prompt": "a", "response_format": 1},
    {"prompt": "a", "prediction": {}},
    {"prompt": "a", "logit_bias": {"x": 1}},
    {"messages": MESSAGES},
]


@pytest.mark.parametrize("body", MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_body_gets_openais_error(port, body):
    status, text = ask(port, body)
    assert (status, json.loads(text)["error"]["type"]) == (400, "invalid_request_error")


def test_limits_and_access(llm, port):
    assert ask(port, b" " * (5 << 20))[0] == 413
    assert ask(port, None, "/v1/nothing")[0] == 404
    assert ask(port, {"prompt": "a"}, Host="example.org")[0] == ask(port, {"prompt": "a"}, Origin="null")[0] == 403
    with serving(llm, api_key="secret") as guarded:
        assert [ask(guarded, None, path)[0] for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
        assert client(guarded, "secret").models.list().data
        with pytest.raises(openai.AuthenticationError):
            client(guarded, "wrong").models.list()
    with pytest.raises(CascadeError, match="needs an API key"):
        require_key_to_bind("0.0.0.0", None)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gives_429_and_a_disconnect_makes_room(tiny, stream):
    slowly = {"logits_processor": lambda ids, scores: time.sleep(0.1) or scores}
    llm = Cascade.from_config({"target": tiny(), "max_batch": 1, "sampling": slowly})
    with serving(llm, max_queue=1) as port:
        connections = [send(port, LONG | {"stream": stream}) for _ in range(2)]
        wait_until(lambda: llm.batcher.live and llm.batcher.waiting)
        assert ask(port, LONG)[0] == 429
        for connection in connections:
            connection.close()
        wait_until(lambda: not (llm.batcher.live or llm.batcher.waiting))
        assert ask(port, {"prompt": "a", "max_tokens": 1})[0] == 200


def test_a_mixed_load_gives_no_server_error_and_no_wrong_text(llm, port):
    options = {"max_tokens": 12, "temperature": 1, "seed": 1}
    expected = [llm.generate(str(number), **options).text for number in range(10)]

    def one(seed):
        rng = np.random.default_rng(seed)
        kind, number = rng.choice(["good", "good", "gone", "bad"]), rng.integers(10)
        if kind == "bad":
            return ask(port, MALFORMED[rng.integers(len(MALFORMED))])[0] == 400
        if kind == "gone":
            with closing(send(port, LONG | {"stream": bool(seed % 2)})):
                return time.sleep(0.02 * rng.random()) or True
        status, text = ask(port, {"prompt": str(number), **options})
        return status == 200 and json.loads(text)["choices"][0]["text"] == expected[number]

    gc.collect()
    before = sum(type(thing) is Generation for thing in gc.get_objects())
    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(one, range(500)))
    wait_until(lambda: not (llm.batcher.live or llm.batcher.waiting))
    gc.collect()
    assert sum(type(thing) is Generation for thing in gc.get_objects()) - before < 12, "requests outlived their answers"
