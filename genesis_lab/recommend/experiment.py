"""A recommendation as an experiment, which serves it and puts it to the test."""

import textwrap
from typing import Any

import yaml

from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.server import synthetic


def text(advice: dict[str, Any], *more_notes: str) -> str:
    """Its comment holds no name of the user's, which could end the comment's line."""
    said = [f"{advice['basis'].capitalize()}: {advice['verdict']}", *advice["notes"], *more_notes]
    comment = textwrap.fill(" ".join(said), 100, initial_indent="# ", subsequent_indent="# ")
    cards = f"{advice['gpus']} x {advice['card_gb']:g} GB"
    has_no_weights = advice["model"] in synthetic.WITHOUT_WEIGHTS
    keys = {
        "study": "cliff",
        "title": f"Do the {advice['basis']} {advice['purpose']} settings hold on {cards}?",
        "model": advice["model"],
        "device": "cuda",
        **({"dummy_weights": True} if has_no_weights else {}),
        "engine": advice["engine"],
        "arms": {RECOMMENDED: {"patches": [RECOMMENDED]}},
        "probes": ["all"],
    }
    return f"{comment}\n{yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=100)}"
