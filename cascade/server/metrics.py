"""Prometheus metrics, in a registry of the server's own."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from cascade.requests.batcher import Batcher
from cascade.results import Stats, short_name

BY_STAGE = {
    "passes": "Passes of a stage's model",
    "rows": "Tokens that a stage scored",
    "seconds": "Time in a stage, counted once for each request that shared it",
    "proposed": "A stage's nodes that the stage above scored",
    "accepted": "A stage's nodes that the stage above accepted",
}


class Metrics:
    def __init__(self, batcher: Batcher) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("cascade_requests", "Requests for text, by outcome", ["outcome"], registry=registry)
        self._tokens = Counter("cascade_tokens", "Tokens of finished answers", ["kind"], registry=registry)
        self._first = Histogram("cascade_first_token_seconds", "From joining the batch to a token", registry=registry)
        self._stages = {
            key: Counter(f"cascade_stage_{key}", text, ["stage"], registry=registry) for key, text in BY_STAGE.items()
        }
        Gauge("cascade_running", "Requests in the batch", registry=registry).set_function(lambda: len(batcher.live))
        Gauge("cascade_waiting", "Requests waiting for room", registry=registry).set_function(
            lambda: len(batcher.waiting)
        )

    def record(self, stats: Stats) -> None:
        self._tokens.labels("prompt").inc(stats.prompt_tokens)
        self._tokens.labels("completion").inc(stats.new_tokens)
        self._first.observe(stats.first_token_seconds)
        for stage in stats.stages:
            for key, counter in self._stages.items():
                counter.labels(short_name(stage.name)).inc(getattr(stage, key))
