"""How many of the catalogue's faulty replies reach a streaming client right, and at what cost.

    python benchmarks/parser_cases.py data/parser-cases.json

The cost is that of a reply with 4,000 tokens each of reasoning, content and one string argument.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from record import write_record

from genesis_lab.catalogue.registry import find
from genesis_lab.patches.demos.replay import Replay
from genesis_lab.patches.demos.replies import TOOLS, call

CASES = Path(__file__).parents[1] / "tests" / "patches" / "data" / "parser-cases.jsonl"
WORDS = "Some words, and then more of them here.\n" * 100


def measure(arm: str) -> dict[str, Any]:
    replay, cases = Replay(), list(map(json.loads, CASES.read_text().splitlines()))
    output = f"{WORDS}</think>{WORDS}{call('save_note', text=WORDS)}"
    times = []
    for _ in range(3):
        start = time.perf_counter()
        tokens = sum(1 for _ in replay.deltas(replay.start(tools=TOOLS), output))
        times.append((time.perf_counter() - start) / tokens)
    right = sum(map(replay.gets_right, cases))
    return {"arm": arm, "right": right, "cases": len(cases), "us_a_token": min(times) * 1e6}


if __name__ == "__main__":
    results = [measure("stock")]
    for patch_id in ("P61c", "P15"):
        find(patch_id).install({})
        results.append(measure(patch_id))
    write_record(Path(sys.argv[1]), results)
