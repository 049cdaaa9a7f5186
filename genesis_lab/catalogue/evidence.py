"""What recorded runs found about each patch. `make figures` writes it from `data/`."""

import json
from importlib import resources
from typing import Any

from genesis_lab.catalogue.declaration import Patch


def measured(patch: Patch) -> list[dict[str, Any]]:
    """Entries with a `run`, a `setting` and a `finding`."""
    evidence = json.loads(resources.files(__package__).joinpath("evidence.json").read_text())
    return list(evidence.get(patch.alias_of or patch.id, []))
