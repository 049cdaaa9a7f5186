"""Where P41 keeps responses. Both stores drop the least recently used, and neither raises."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import cachetools

logger = logging.getLogger("vllm.genesis_lab")
TIMEOUT_SECONDS = 0.5
RETRY_SECONDS = 5.0
KEY_PREFIX = "genesis-lab:p41:"
LRU_INDEX_KEY = KEY_PREFIX + "by-last-use"


class MemoryStore:
    """Keeps responses in this process, up to a number of entries and of bytes."""

    def __init__(
        self,
        max_entries: int,
        ttl_seconds: int,
        max_bytes: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # A response counts as at least this size, so that one limit bounds bytes and entries.
        min_entry_bytes = max(1, max_bytes // max_entries)
        self._responses: cachetools.TTLCache[str, bytes] = cachetools.TTLCache(
            maxsize=min_entry_bytes * max_entries,
            ttl=ttl_seconds,
            timer=clock,
            getsizeof=lambda body: max(min_entry_bytes, len(body)),
        )

    async def get(self, key: str) -> bytes | None:
        return self._responses.get(key)

    async def put(self, key: str, body: bytes) -> None:
        if len(body) <= self._responses.maxsize:
            self._responses[key] = body


class RedisStore:
    """Keeps responses in Redis, up to a number of entries. A sorted set orders them by last use."""

    def __init__(
        self,
        url: str,
        max_entries: int,
        ttl_seconds: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        import redis.asyncio

        self._redis: Any = redis.asyncio.from_url(url)
        self._max_entries = max_entries
        self._ttl_seconds = ttl_seconds
        self._clock = clock
        self._down_until: float | None = None

    async def _try(self, operation: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """Returns the operation's result, or None if Redis fails or has failed just before."""
        if self._down_until is not None and self._clock() < self._down_until:
            return None
        try:
            result = await asyncio.wait_for(operation(*args), TIMEOUT_SECONDS)
        except Exception as error:
            if self._down_until is None:
                # Its message could quote the address, which may hold a password.
                logger.warning("P41: Redis failed (%s); the model answers.", type(error).__name__)
            self._down_until = self._clock() + RETRY_SECONDS
            return None
        self._down_until = None
        return result

    async def get(self, key: str) -> bytes | None:
        body: bytes | None = await self._try(self._get, KEY_PREFIX + key)
        return body

    async def put(self, key: str, body: bytes) -> None:
        await self._try(self._put, KEY_PREFIX + key, body)

    async def _get(self, key: str) -> Any:
        pipeline = self._redis.pipeline()
        pipeline.get(key)
        pipeline.zadd(LRU_INDEX_KEY, {key: time.time()}, xx=True)
        body, _ = await pipeline.execute()
        return body

    async def _put(self, key: str, body: bytes) -> None:
        last_evicted_rank = -self._max_entries - 1
        pipeline = self._redis.pipeline()
        pipeline.set(key, body, ex=self._ttl_seconds)
        pipeline.zadd(LRU_INDEX_KEY, {key: time.time()})
        pipeline.expire(LRU_INDEX_KEY, self._ttl_seconds)
        pipeline.zrange(LRU_INDEX_KEY, 0, last_evicted_rank)
        pipeline.zremrangebyrank(LRU_INDEX_KEY, 0, last_evicted_rank)
        *_, evicted_keys, _ = await pipeline.execute()
        if evicted_keys:
            await self._redis.delete(*evicted_keys)
