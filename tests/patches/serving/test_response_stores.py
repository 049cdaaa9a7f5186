"""P41's two stores. test_patched_server.py has the cache in a server."""

import asyncio
import signal
from urllib.parse import urlsplit

import pytest
import redis

from genesis_lab.patches.serving._response_stores import RETRY_SECONDS, MemoryStore, RedisStore
from tests.programs import PASSWORD, redis_server


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


def keys_kept_after_eviction(store, run):
    """Stores a and b, reads a, stores c, and returns the keys that are left."""
    for key in "ab":
        run(store.put(key, b"1"))
    run(store.get("a"))
    run(store.put("c", b"1"))
    return [key for key in "abc" if run(store.get(key))]


def test_memory_drops_the_least_recently_used_and_the_expired(run):
    now = [0]
    store = MemoryStore(max_entries=2, ttl_seconds=10, max_bytes=100, clock=lambda: now[0])
    assert keys_kept_after_eviction(store, run) == ["a", "c"]
    now[0] = 11
    assert run(store.get("c")) is None


def test_memory_is_bounded_in_bytes_too(run):
    store = MemoryStore(max_entries=50, ttl_seconds=10, max_bytes=100)
    for key, size in zip("abcd", (40, 40, 40, 101), strict=True):
        run(store.put(key, b"x" * size))
    assert [key for key in "abcd" if run(store.get(key))] == ["b", "c"]


def test_redis_drops_the_least_recently_used_and_lets_every_key_expire(run):
    with redis_server() as (_, url), redis.from_url(url) as client:
        assert keys_kept_after_eviction(RedisStore(url, max_entries=2, ttl_seconds=600), run) == [
            "a",
            "c",
        ]
        ttls = [client.ttl(key) for key in client.scan_iter()]
        assert len(ttls) == 3 and all(0 < ttl <= 600 for ttl in ttls)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_a_failed_redis_is_a_miss_until_it_is_back(run, caplog, monkeypatch, fault):
    monkeypatch.setattr(
        "logging.Logger.callHandlers", lambda _, record: caplog.handler.handle(record)
    )
    now = [0]
    with redis_server() as (process, url):
        store = RedisStore(url, max_entries=2, ttl_seconds=600, clock=lambda: now[0])
        run(store.put("a", b"1"))
        process.send_signal(fault)
        assert run(store.get("a")) is None
        run(store.put("a", b"1"))
    assert caplog.text.count("Redis failed") == 1 and PASSWORD not in caplog.text
    with redis_server(urlsplit(url).port):
        now[0] = RETRY_SECONDS + 1
        run(store.put("a", b"2"))
        assert run(store.get("a")) == b"2"
