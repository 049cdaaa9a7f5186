"""Passages from the simulated sweeps of `benchmarks/verdict_errors.py`."""

import json
from collections.abc import Iterator

from scripts import recorded
from scripts.doc_numbers.passages import Passage, Sentence, Table

_METHOD_LABELS = {
    "effects": "Ours",
    "pooled": "A t-test on all requests, pooled and uncorrected",
    "one_boot_pooled": "The same t-test on one boot per arm",
}
_SENTENCES = (
    "covered the true ratios in {effects_covers} of",
    "and nothing else, in {screen_right} of",
    "missed the true ratio in {early_misses_none} of",
    "gain, it missed in {early_misses_gain},",
    "correction missed in {peeking_misses_none} and {peeking_misses_gain}.",
)


def passages() -> Iterator[Passage]:
    record = json.loads((recorded.DATA / "verdict-errors.json").read_text())
    shares = record["shares"]
    percents = {name: f"{share:.1%}".replace("100.0", "100") for name, share in shares.items()}
    yield Sentence(f"simulates {record['sweeps']:,} seeded sweeps")
    rows = [
        (label, percents[f"{method}_alarm"], percents[f"{method}_finds"])
        for method, label in _METHOD_LABELS.items()
    ]
    yield Table("| Method | Any false alarm", rows)
    for template in _SENTENCES:
        yield Sentence(template.format(**percents))
    yield Sentence(f"stopped after {shares['early_rounds_gain']:.1f} rounds")
