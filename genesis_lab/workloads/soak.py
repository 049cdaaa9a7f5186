"""A soak: the same mix of requests over and over, watching memory and speed."""

import itertools
import statistics
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from genesis_lab.server.client import Client, ServerError
from genesis_lab.workloads.prompts import Workload, filler

MAX_GROWTH_MIB, MIN_SPEED_SHARE, MIN_CYCLES = 200, 0.8, 3
LONGEST_TOKENS, TURNS = 32_768, 3


@dataclass(frozen=True)
class Cycle:
    seconds: float
    memory_mib: float
    tokens_per_second: float


def _answer(client: Client, prompt: list[int], length: int, salt: str | None = None) -> float:
    answer = client.generate(prompt, length, salt=salt)
    if not client.detokenize(answer.token_ids).strip():
        raise ServerError(f"a prompt of {len(prompt):,} tokens got an empty answer")
    return answer.output_tokens / answer.wall_seconds


def _mix(client: Client, context: int, number: int) -> float:
    """A growing chat that is new each time, then prose and code that are not. Their speed."""
    length = max(min(256, context // 32), 8)
    text = filler(client, min(LONGEST_TOKENS, context - length), f"soak/{number}")
    salt = uuid.uuid4().hex
    for turn in range(1, TURNS + 1):
        _answer(client, text[: len(text) * turn // TURNS], length, salt=salt)
    prompts = (Workload(kind=kind).prompt(client, 0, 0) for kind in ("prose", "code"))
    return statistics.harmonic_mean([_answer(client, prompt, length) for prompt in prompts])


def run(client: Client, memory: Callable[[], int], minutes: float, cycles: list[Cycle]) -> None:
    """Appends as it goes, so that an error loses nothing. A first cycle warms up."""
    context = client.max_model_len()
    _mix(client, context, 0)
    started = time.monotonic()
    for number in itertools.count(1):
        speed, seconds = _mix(client, context, number), time.monotonic() - started
        cycles.append(Cycle(round(seconds, 1), round(memory() / 2**20, 1), round(speed, 2)))
        if number >= MIN_CYCLES and seconds >= 60 * minutes:
            return


def growth_mib(cycles: Sequence[Cycle]) -> float:
    return max(cycle.memory_mib for cycle in cycles) - cycles[0].memory_mib


def speed_share(cycles: Sequence[Cycle]) -> float:
    """The median of the last third over that of the first."""
    speeds, third = [cycle.tokens_per_second for cycle in cycles], max(len(cycles) // 3, 1)
    return statistics.median(speeds[-third:]) / statistics.median(speeds[:third])


def faults(cycles: Sequence[Cycle], error: str | None) -> list[str]:
    """Empty if the soak passed."""
    found = [error] if error else []
    if cycles and growth_mib(cycles) >= MAX_GROWTH_MIB:
        found.append(f"memory grew by {growth_mib(cycles):,.0f} MiB")
    if cycles and speed_share(cycles) < MIN_SPEED_SHARE:
        found.append(f"speed fell to {speed_share(cycles):.0%} of its start")
    return found
