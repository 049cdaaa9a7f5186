"""How many of the catalogue's faulty replies reach a streaming client right, and at what cost.

    python benchmarks/parser_cases.py data/parser-cases.json

`right` counts the catalogue's cases, and `other_sets` each further file of replies.
The cost is CPU time, for a reply with 4,000 tokens each of reasoning, content and one argument.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from record import write_record

from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.patches.serving._replay import Replay
from genesis_lab.patches.serving.qwen3_parser_demo import TOOLS, format_call

CASE_FOLDER = Path(__file__).parents[1] / "tests" / "patches" / "serving" / "data"
OTHER_SETS = ("controls", "worse-than-stock", "repairs")
WORDS = "Some words, and then more of them here.\n" * 100


def score(replay: Replay, case_set: str) -> dict[str, int]:
    """Returns how many replies of a case file stream correctly, and how many it has."""
    lines = (CASE_FOLDER / f"parser-{case_set}.jsonl").read_text(encoding="utf-8").splitlines()
    return {
        "right": sum(replay.passes_case(json.loads(line)) for line in lines),
        "cases": len(lines),
    }


def measure(arm: str) -> dict[str, Any]:
    """Returns the scores and the time per token of the parser that is installed."""
    replay = Replay()
    output = f"{WORDS}</think>{WORDS}{format_call('save_note', text=WORDS)}"
    seconds_per_token = []
    for _ in range(3):
        start = time.process_time()
        num_tokens = sum(1 for _ in replay.deltas(replay.start_request(tools=TOOLS), output))
        seconds_per_token.append((time.process_time() - start) / num_tokens)
    return {
        "arm": arm,
        **score(replay, "cases"),
        "other_sets": {name: score(replay, name) for name in OTHER_SETS},
        "us_a_token": min(seconds_per_token) * 1e6,
    }


if __name__ == "__main__":
    results = [measure("stock")]
    for patch_id in ("P61c", "P15"):
        find_installable_patch(patch_id).install({})
        results.append(measure(patch_id))
    write_record(Path(sys.argv[1]), results)
