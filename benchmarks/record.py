"""A benchmark's results on disk, with the rig that they were measured on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from genesis_lab.runs import folder, rig
from genesis_lab.server import gpus


def write_record(target: Path, results: Sequence[dict[str, Any]], **more: Any) -> None:
    """One result a line."""
    cards = gpus.visible({})[:1]
    measured_on = rig.describe("cuda" if cards else "cpu", cards)
    header = json.dumps(
        {"created": folder.now(), "commit": rig.commit(), "rig": measured_on} | more
    )
    lines = ",\n".join(map(json.dumps, results))
    target.write_text(f'{header[:-1]}, "results": [\n{lines}\n]}}\n')
