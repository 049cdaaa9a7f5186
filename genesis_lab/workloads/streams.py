"""Keeps several requests in flight at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Request = TypeVar("Request")
Response = TypeVar("Response")


def map_concurrently(
    send: Callable[[Request], Response], requests: Iterable[Request], streams: int
) -> list[Response]:
    """Sends the requests, `streams` at a time, and returns the responses in the same order."""
    pool = ThreadPoolExecutor(streams)
    try:
        return list(pool.map(send, requests))
    finally:
        # Ctrl-C must not wait for the requests in flight.
        pool.shutdown(wait=False, cancel_futures=True)
