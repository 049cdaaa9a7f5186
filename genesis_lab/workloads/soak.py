"""A soak test: repeats one mix of requests, and watches memory and speed."""

import itertools
import statistics
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from genesis_lab.server.client import Client, ServerError
from genesis_lab.workloads.prompts import Workload, filler

MAX_GROWTH_MIB = 200
MIN_SPEED_RATIO = 0.8
MIN_CYCLES = 3
MAX_CHAT_TOKENS = 32_768
CHAT_TURNS = 3


@dataclass(frozen=True)
class Cycle:
    """The readings after one mix of requests. `seconds` count from the start of the soak."""

    seconds: float
    memory_mib: float
    tokens_per_second: float


def _generation_speed(
    client: Client, prompt: list[int], max_tokens: int, salt: str | None = None
) -> float:
    """Returns one request's output tokens per second. An empty answer raises a ServerError."""
    generation = client.generate(prompt, max_tokens, salt=salt)
    if not client.detokenize(generation.token_ids).strip():
        raise ServerError(f"a prompt of {len(prompt):,} tokens got an empty answer")
    return generation.output_tokens / generation.wall_seconds


def _run_request_mix(client: Client, max_model_len: int, cycle_number: int) -> float:
    """Sends a growing chat that is new in each cycle, then fixed prose and code prompts.

    Returns the output tokens per second of the last two.
    """
    max_tokens = max(min(256, max_model_len // 32), 8)
    chat = filler(client, min(MAX_CHAT_TOKENS, max_model_len - max_tokens), f"soak/{cycle_number}")
    salt = uuid.uuid4().hex
    for turn in range(1, CHAT_TURNS + 1):
        _generation_speed(client, chat[: len(chat) * turn // CHAT_TURNS], max_tokens, salt=salt)
    prompts = (
        Workload(kind=kind).prompt(client, round_=0, request=0) for kind in ("prose", "code")
    )
    return statistics.harmonic_mean(
        [_generation_speed(client, prompt, max_tokens) for prompt in prompts]
    )


def run(client: Client, used_bytes: Callable[[], int], minutes: float, cycles: list[Cycle]) -> None:
    """Soaks the server for `minutes`, after one warm-up cycle.

    It appends to `cycles` as it goes, so that an error loses nothing.
    """
    max_model_len = client.max_model_len()
    _run_request_mix(client, max_model_len, 0)
    started = time.monotonic()
    for cycle_number in itertools.count(1):
        speed = _run_request_mix(client, max_model_len, cycle_number)
        seconds = time.monotonic() - started
        cycles.append(
            Cycle(
                seconds=round(seconds, 1),
                memory_mib=round(used_bytes() / 2**20, 1),
                tokens_per_second=round(speed, 2),
            )
        )
        if cycle_number >= MIN_CYCLES and seconds >= 60 * minutes:
            return


def growth_mib(cycles: Sequence[Cycle]) -> float:
    """Returns how far the memory rose above that of the first cycle."""
    return max(cycle.memory_mib for cycle in cycles) - cycles[0].memory_mib


def speed_ratio(cycles: Sequence[Cycle]) -> float:
    """Returns the median speed of the last third of the cycles over that of the first third."""
    speeds = [cycle.tokens_per_second for cycle in cycles]
    third = max(len(cycles) // 3, 1)
    return statistics.median(speeds[-third:]) / statistics.median(speeds[:third])


def failure_reasons(cycles: Sequence[Cycle], error: str | None) -> list[str]:
    """Returns why the soak failed, or an empty list if it passed."""
    failures = [error] if error else []
    if cycles and growth_mib(cycles) >= MAX_GROWTH_MIB:
        failures.append(f"memory grew by {growth_mib(cycles):,.0f} MiB")
    if cycles and speed_ratio(cycles) < MIN_SPEED_RATIO:
        failures.append(f"speed fell to {speed_ratio(cycles):.0%} of its start")
    return failures
