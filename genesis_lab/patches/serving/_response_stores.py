"""Where P41 keeps responses. Both stores drop the least recently used, and neither raises."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import cachetools

logger = logging.getLogger("vllm.genesis_lab")
PATIENCE_SECONDS = 0.5
RETRY_SECONDS = 5.0
PREFIX = "genesis-lab:p41:"
BY_LAST_USE = PREFIX + "by-last-use"


class MemoryStore:
    def __init__(
        self, entries: int, seconds: int, size: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        # A response counts as at least its share, so that one limit bounds both.
        share = max(1, size // entries)
        self._responses: cachetools.TTLCache[str, bytes] = cachetools.TTLCache(
            share * entries, seconds, clock, getsizeof=lambda body: max(share, len(body))
        )

    async def get(self, key: str) -> bytes | None:
        return self._responses.get(key)

    async def put(self, key: str, body: bytes) -> None:
        if len(body) <= self._responses.maxsize:
            self._responses[key] = body


class RedisStore:
    def __init__(
        self, url: str, entries: int, seconds: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        import redis.asyncio

        self._redis: Any = redis.asyncio.from_url(url)
        self._entries, self._seconds, self._clock = entries, seconds, clock
        self._down_until: float | None = None

    async def _attempt(self, action: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        if self._down_until is not None and self._clock() < self._down_until:
            return None
        try:
            result = await asyncio.wait_for(action(*args), PATIENCE_SECONDS)
        except Exception as error:
            if self._down_until is None:
                # Its message could quote the address, which may hold a password.
                logger.warning("P41: Redis failed (%s); the model answers.", type(error).__name__)
            self._down_until = self._clock() + RETRY_SECONDS
            return None
        self._down_until = None
        return result

    async def get(self, key: str) -> bytes | None:
        body: bytes | None = await self._attempt(self._get, PREFIX + key)
        return body

    async def put(self, key: str, body: bytes) -> None:
        await self._attempt(self._put, PREFIX + key, body)

    async def _get(self, key: str) -> Any:
        steps = self._redis.pipeline().get(key).zadd(BY_LAST_USE, {key: time.time()}, xx=True)
        return (await steps.execute())[0]

    async def _put(self, key: str, body: bytes) -> None:
        steps = self._redis.pipeline().set(key, body, ex=self._seconds)
        steps.zadd(BY_LAST_USE, {key: time.time()}).expire(BY_LAST_USE, self._seconds)
        beyond = (BY_LAST_USE, 0, -self._entries - 1)
        *_, oldest, _ = await steps.zrange(*beyond).zremrangebyrank(*beyond).execute()
        if oldest:
            await self._redis.delete(*oldest)
