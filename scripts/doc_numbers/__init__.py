"""The measured numbers in the README and the docs, from `data/`."""

from pathlib import Path

from scripts import recorded
from scripts.doc_numbers import (
    of_kernels,
    of_predictions,
    of_real_weights,
    of_requests,
    of_servers,
    of_sweeps,
)
from scripts.doc_numbers.command_output import refresh_examples
from scripts.doc_numbers.passages import README, refreshed

SOURCES = (of_servers, of_real_weights, of_kernels, of_sweeps, of_predictions, of_requests)


def pages() -> dict[Path, str]:
    """Returns the text that the README and each page of the manual should have."""
    texts = {}
    for file in (recorded.ROOT / README, *sorted((recorded.ROOT / "docs").glob("*.md"))):
        page = file.relative_to(recorded.ROOT).as_posix()
        texts[page] = refresh_examples(file.read_text(encoding="utf-8"), page)
    for source in SOURCES:
        for passage in source.passages():
            texts[passage.page] = refreshed(texts[passage.page], passage)
    return {recorded.ROOT / page: text for page, text in texts.items()}
