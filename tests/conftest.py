import time
from functools import cache

import pytest

from tests.support.tiny import save_model
from tests.support.toys import Clock


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Saves a tiny checkpoint, once for each set of arguments, and returns its folder."""
    return cache(lambda *arguments, **options: save_model(tmp_path_factory.mktemp("model"), *arguments, **options))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "perf_counter", clock)
    return clock


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CASCADE_CACHE", str(tmp_path / "cache"))
