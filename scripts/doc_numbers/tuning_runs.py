"""Passages from the tuning runs."""

from collections.abc import Iterator

from genesis_lab.studies.tuning import tables
from scripts import recorded
from scripts.doc_numbers.formatting import min_to_max
from scripts.doc_numbers.passages import Passage, Sentence

_PACKAGED_TABLE_RUNS = ("tune-table-27b", "tune-table-35b")


def _repeatability() -> Iterator[Passage]:
    first = recorded.tuning("tune-attention")
    second = recorded.tuning("tune-attention-again")
    (cold,) = first.passes
    (warm,) = second.passes
    pairs = list(zip(tables.results(first), tables.results(second), strict=True))
    assert len(pairs) == 2 and all(old.settings == new.settings for old, new in pairs)
    drift = max(
        abs(tables.geomean_us(old.winner) / tables.geomean_us(new.winner) - 1) for old, new in pairs
    )
    yield Sentence(
        f"tried {cold.candidates} candidates on {cold.compilers} cores in {cold.seconds:.0f} s"
    )
    yield Sentence(
        f"took {warm.seconds:.0f} s and chose the same two winners, with times within {drift:.1%}"
    )


def _candidate_count(*names: str) -> int:
    return sum(len(recorded.tuning(name).candidates) for name in names)


def _speedups(rival: str, *names: str) -> str:
    """Returns the range of the winners' speed-ups over the rival, in all shapes of these runs."""
    results = [result for name in names for result in tables.results(recorded.tuning(name))]
    speedups = [result.speedups() for result in results]
    return min_to_max(by_rival[rival] for by_rival in speedups if rival in by_rival)


def _gains() -> Iterator[Passage]:
    yield Sentence(
        f"(attention) | {_candidate_count(*_PACKAGED_TABLE_RUNS)} | "
        f"{_speedups(tables.DEFAULT, *_PACKAGED_TABLE_RUNS)} over the default launch"
    )
    yield Sentence(
        f"(P81) | {_candidate_count('tune-fp8')} | {_speedups('stock', 'tune-fp8')} over stock, "
        f"and {_speedups(tables.DEFAULT, 'tune-fp8')} over P81 without"
    )
    yield Sentence(
        f"(P24) | {_candidate_count('tune-moe')} | {_speedups(tables.DEFAULT, 'tune-moe')} over"
    )
    yield Sentence(
        f"(P23) | {_candidate_count('tune-marlin')} | "
        f"{_speedups(tables.DEFAULT, 'tune-marlin')} over"
    )
    yield Sentence(f"the fastest of the {_candidate_count('tune-gdn')} candidates of `tune-gdn`")


def passages() -> Iterator[Passage]:
    yield from _repeatability()
    yield from _gains()
