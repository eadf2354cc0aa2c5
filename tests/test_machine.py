"""A container's limits are seen, in either version of control groups."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from cascade import Cascade, assembly, machine

HOST_BYTES, HOST_THREADS = 1 << 40, 64
STAT = "anon 5\nfile 900\nshmem 600\ninactive_file 200\nactive_file 100\n"
OLD_STAT = "inactive_file 1\nactive_file 2\ntotal_inactive_file 200\ntotal_active_file 100\n"


def group(folder, limit, quota):
    files = {"memory.max": limit, "memory.current": 4000, "memory.stat": STAT, "cpu.max": f"{quota} 100000"}
    return {f"{folder}/{name}": text for name, text in files.items()}


def old_group(folder, limit, quota):
    memory = {"limit_in_bytes": limit, "usage_in_bytes": 4000, "stat": OLD_STAT}
    files = {"memory": memory, "cpu": {"cfs_quota_us": quota, "cfs_period_us": 100000}}
    return {f"{kind}/{folder}/{kind}.{name}": text for kind in files for name, text in files[kind].items()}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "MOUNT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_BYTES))
    monkeypatch.setattr(torch, "get_num_threads", lambda: HOST_THREADS)
    return write


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", group(".", 5000, 250000)),
        ("0::/job/step:1", group("job", 5000, 800000) | group("job/step:1", "max", 250000)),
        ("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/", old_group(".", 5000, 250000)),
        ("4:memory:/job\n2:cpu,cpuacct:/job", old_group(".", 2**63 - 4096, -1) | old_group("job", 5000, 250000)),
    ],
)
def test_the_tightest_limit_counts_and_cached_files_are_free(confine, membership, files):
    confine(membership, files)
    assert (machine.free_bytes(), machine.usable_threads()) == (1300, 3)


def test_without_limits_or_without_linux_the_whole_machine_counts(confine):
    assert (machine.free_bytes(), machine.usable_threads()) == (HOST_BYTES, HOST_THREADS)
    confine("0::/", group(".", "max", "max"))
    assert (machine.free_bytes(), machine.usable_threads()) == (HOST_BYTES, HOST_THREADS)


@pytest.mark.parametrize(("limit", "drafters"), [(5000, ["ngram"]), (1 << 30, ["int8_copy", "ngram"])])
def test_an_engine_keeps_within_its_container(confine, tiny, monkeypatch, limit, drafters):
    monkeypatch.setattr(assembly, "COPY_FROM_BYTES", 0)
    confine("0::/", group(".", limit, 50000))
    llm = Cascade.from_config({"target": tiny(), "drafters": ["ngram"]})
    assert [drafter.type for drafter in llm.config.drafters] == drafters
    assert llm.target.model._team.threads == 1
