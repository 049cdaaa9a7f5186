"""What recorded runs found about each patch. `make figures` writes it from `data/`."""

import json
from importlib import resources
from typing import Any

from genesis_lab.catalogue.declaration import Patch


def _evidence() -> dict[str, Any]:
    return dict(json.loads(resources.files(__package__).joinpath("evidence.json").read_text()))


def measured(patch: Patch) -> list[dict[str, Any]]:
    """Entries with a `run`, a `setting` and a `finding`."""
    return list(_evidence().get(patch.alias_of or patch.id, []))


def cache_costs() -> str:
    """No run in `data/` has measured them."""
    return "`genesis-lab run cache-quality --model MODEL` measures what it costs in perplexity."
