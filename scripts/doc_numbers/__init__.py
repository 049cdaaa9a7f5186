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
from scripts.doc_numbers.passages import refreshed


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    texts: dict[Path, str] = {}
    for source in (of_servers, of_real_weights, of_kernels, of_sweeps, of_predictions, of_requests):
        for passage in source.passages():
            page = recorded.ROOT / passage.page
            texts[page] = refreshed(texts.get(page) or page.read_text(encoding="utf-8"), passage)
    return texts
