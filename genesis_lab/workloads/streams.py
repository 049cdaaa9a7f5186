"""Several requests in flight at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Request = TypeVar("Request")
Answer = TypeVar("Answer")


def in_streams(
    send: Callable[[Request], Answer], requests: Iterable[Request], streams: int
) -> list[Answer]:
    pool = ThreadPoolExecutor(streams)
    try:
        return list(pool.map(send, requests))
    finally:
        # Ctrl-C must not wait for the requests in flight.
        pool.shutdown(wait=False, cancel_futures=True)
