"""Generates the measured numbers in the README and the docs from `data/`."""

from collections.abc import Iterator
from pathlib import Path

from scripts import recorded
from scripts.doc_numbers import (
    attention,
    best_config,
    cheap_heads,
    context_drafts,
    cpu_benchmarks,
    cpu_servers,
    gpu_servers,
    int8_prefill,
    kernel_benchmarks,
    memory_predictions,
    random_weights,
    real_weights,
    recommendations,
    simulations,
    tuning_runs,
)
from scripts.doc_numbers.command_output import refresh_examples
from scripts.doc_numbers.passages import README, Passage, refresh_passage

SOURCES = (
    best_config,
    attention,
    cheap_heads,
    context_drafts,
    int8_prefill,
    gpu_servers,
    real_weights,
    random_weights,
    kernel_benchmarks,
    tuning_runs,
    cpu_servers,
    cpu_benchmarks,
    simulations,
    memory_predictions,
    recommendations,
)


def all_passages() -> Iterator[Passage]:
    for source in SOURCES:
        yield from source.passages()


def pages() -> dict[Path, str]:
    """Returns the text that the README and each page of the manual should have."""
    texts = {}
    for file in (recorded.ROOT / README, *sorted((recorded.ROOT / "docs").glob("*.md"))):
        page = file.relative_to(recorded.ROOT).as_posix()
        texts[page] = refresh_examples(file.read_text(encoding="utf-8"), page)
    for passage in all_passages():
        texts[passage.page] = refresh_passage(texts[passage.page], passage)
    return {recorded.ROOT / page: text for page, text in texts.items()}
