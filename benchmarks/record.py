"""A benchmark's results on disk, with the rig that they were measured on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from genesis_lab.runs import folder, rig
from genesis_lab.server import gpus


def write_record(target: Path, results: Sequence[dict[str, Any]], **settings: object) -> None:
    """Writes the date, commit, rig and `settings` as JSON, and then one result per line."""
    first_gpu = gpus.list_visible({})[:1]
    header = {
        "created": folder.now(),
        "commit": rig.commit(),
        "rig": rig.describe("cuda" if first_gpu else "cpu", first_gpu),
        **settings,
    }
    unclosed_header = json.dumps(header).removesuffix("}")
    lines = ",\n".join(map(json.dumps, results))
    target.write_text(f'{unclosed_header}, "results": [\n{lines}\n]}}\n')
