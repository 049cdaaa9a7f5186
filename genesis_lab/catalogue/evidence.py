"""What recorded runs found about each patch and cache. `make figures` writes it from `data/`."""

import json
from importlib import resources
from typing import Any

from genesis_lab.catalogue.registry import AnyPatch

# The key, beside the patches' ids, of what the TurboQuant presets cost.
CACHES = "caches"


def _read_evidence() -> dict[str, Any]:
    return dict(json.loads(resources.files(__package__).joinpath("evidence.json").read_text()))


def findings_for(patch: AnyPatch) -> list[dict[str, Any]]:
    """Returns what runs found about the patch, each with a `run`, `setting` and `finding`."""
    return list(_read_evidence().get(patch.canonical_id, []))


def cache_costs() -> str:
    """Returns what each TurboQuant preset costs in perplexity, and on which model."""
    (entry,) = _read_evidence()[CACHES]
    return f"{entry['finding']} ({entry['run']})"
