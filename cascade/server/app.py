"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.requests.batcher import Reader
from cascade.results import short_name
from cascade.server.access import authorise, read_json
from cascade.server.metrics import Metrics
from cascade.server.parsing import parse
from cascade.server.replies import Reply, error_body

GONE = 499  # nginx's status for a client that has left; nobody receives it


class Service:
    def __init__(self, llm: Cascade, max_queue: int) -> None:
        self.llm, self.max_queue, self.metrics = llm, max_queue, Metrics(llm.batcher)
        name = llm.config.target.model
        self.model = name if name.count("/") == 1 and name[0].isalnum() else short_name(name)  # not a folder's path
        self._watchers: set[asyncio.Task[None]] = set()

    async def complete(self, request: Request, chat: bool) -> Response:
        body, batcher = await read_json(request), self.llm.batcher
        self._require_room()
        order = await run_in_threadpool(parse, self.llm, body, chat)
        self._require_room()
        reader, reply = batcher.submit(order.generations), Reply(order, self.model, self.llm.tokenizer)
        watcher = asyncio.create_task(self._cancel_when_gone(request, reader))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)
        if order.stream:
            events = self._events(reader, reply, order.stream_usage)
            return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
        async for _ in self._progress(reader, reply):
            pass
        return _json(reply.whole())

    def _require_room(self) -> None:
        batcher = self.llm.batcher
        if len(batcher.live) + len(batcher.waiting) >= batcher.most_requests + self.max_queue:
            raise HTTPException(
                429, f"the batch is full, and {self.max_queue} requests are waiting", {"Retry-After": "1"}
            )

    async def _cancel_when_gone(self, request: Request, reader: Reader) -> None:
        """ASGI also reports a disconnect once the response is complete, so this always ends."""
        while (await request.receive())["type"] != "http.disconnect":
            pass
        self.llm.batcher.cancel(reader)

    async def _progress(self, reader: Reader, reply: Reply) -> AsyncIterator[int]:
        """Yields the index of each choice as it grows."""
        outcome, unfinished = "cancelled", reply.choices
        try:
            async for index, chunk in self.llm.follow(reader):
                reply.add(index, chunk)
                if chunk.stats:
                    self.metrics.record(chunk.stats)
                    unfinished -= 1
                yield index
            if unfinished:
                raise ClientDisconnect
            outcome = "finished"
        except CascadeError:
            outcome = "failed"
            raise
        finally:
            self.metrics.requests.labels(outcome).inc()

    async def _events(self, reader: Reader, reply: Reply, usage: bool) -> AsyncIterator[str]:
        try:
            async for index in self._progress(reader, reply):
                yield _event(reply.delta(index))
            if usage:
                yield _event(reply.usage_event())
        except CascadeError as error:
            yield _event(error_body(400, str(error)))
        except ClientDisconnect:
            return
        yield "data: [DONE]\n\n"


def create_app(llm: Cascade, api_key: str | None = None, max_queue: int = 64) -> FastAPI:
    """An ASGI app. Without `api_key`, it answers only requests that are addressed to loopback."""
    service, app = Service(llm, max_queue), FastAPI(openapi_url=None)
    card = {"id": service.model, "object": "model", "created": int(time.time()), "owned_by": "spec-cascade"}

    async def guard(request: Request) -> None:
        authorise(request, api_key)

    routes = APIRouter(dependencies=[Depends(guard)])

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    @routes.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @routes.get("/v1/models")
    async def models() -> Response:
        return _json({"object": "list", "data": [card]})

    @routes.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        return _json(card) if name == service.model else _json(error_body(404, "no such model"), 404)

    @routes.post("/v1/completions")
    async def completions(request: Request) -> Response:
        return await service.complete(request, chat=False)

    @routes.post("/v1/chat/completions")
    async def chat_completions(request: Request) -> Response:
        return await service.complete(request, chat=True)

    app.include_router(routes)
    for kind in CascadeError, AnyHTTPException, ClientDisconnect, Exception:
        app.add_exception_handler(kind, _explain)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, AnyHTTPException):
        return _json(error_body(error.status_code, error.detail), error.status_code, error.headers)
    if isinstance(error, CascadeError):
        return _json(error_body(400, str(error)), 400)
    return (
        Response(status_code=GONE)
        if isinstance(error, ClientDisconnect)
        else _json(error_body(500, "internal error"), 500)
    )


def _json(body: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def _event(body: Any) -> str:
    return f"data: {json.dumps(body)}\n\n"
