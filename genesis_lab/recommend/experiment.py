"""Writes a recommendation as a cliff experiment, which serves it and tests it."""

import textwrap
from typing import Any

import yaml

from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.server import synthetic


def to_yaml(advice: dict[str, Any], *extra_notes: str) -> str:
    """Returns the experiment's YAML, under a comment with the verdict and the notes.

    The comment holds no name of the user's, which could end the comment's line.
    """
    sentences = [
        f"{advice['basis'].capitalize()}: {advice['verdict']}",
        *advice["notes"],
        *extra_notes,
    ]
    comment = textwrap.fill(" ".join(sentences), 100, initial_indent="# ", subsequent_indent="# ")
    cards = f"{advice['gpus']} x {advice['card_gb']:g} GB"
    weights = {"dummy_weights": True} if advice["model"] in synthetic.WITHOUT_WEIGHTS else {}
    keys = {
        "study": "cliff",
        "title": f"Do the {advice['basis']} {advice['purpose']} settings hold on {cards}?",
        "model": advice["model"],
        "device": "cuda",
        **weights,
        "engine": advice["engine"],
        "arms": {RECOMMENDED: {"patches": [RECOMMENDED]}},
        "probes": ["all"],
    }
    return f"{comment}\n{yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=100)}"
