"""GL7's variables, and the steps that it takes when no tuning table says."""

import re
from collections.abc import Mapping

MIN_ROWS_VARIABLE = "GENESIS_GL7_MIN_ROWS"
SKIP_VARIABLE = "GENESIS_GL7_SKIP"
PRODUCT_KERNEL = "int8-product"
SWITCH_KERNEL = "int8-switch"

# No table or variable gives it a shorter step than this.
FEWEST_ROWS = 32
# Widening costs as much as a few hundred rows do on Marlin.
MIN_ROWS = 512
MIN_ROWS_PER_EXPERT = 256
# A smaller product saves less than its three launches cost the host.
MIN_MULTIPLIES = 2**34


def pays_by_default(shape: Mapping[str, int]) -> bool:
    """Returns whether INT8 is taken to beat Marlin, for a tuning table's shape."""
    rows = shape["rows"]
    if "experts" in shape:
        return rows * shape["used"] >= MIN_ROWS_PER_EXPERT * shape["experts"]
    return rows >= MIN_ROWS and rows * shape["outputs"] * shape["inputs"] >= MIN_MULTIPLIES


def layer_names(text: str) -> tuple[str, ...]:
    """Parses a list of names such as `down_proj, layers.0`."""
    names = tuple(name.lower() for name in text.replace(",", " ").split())
    for name in names:
        if not re.fullmatch(r"\w+(\.\w+)*", name):
            raise ValueError(f"expected parts of layers' names, such as down_proj, not {name!r}")
    return names


def is_named(layer_name: str, name: str) -> bool:
    """Returns whether `name` is whole parts of the layer's, so that layers.1 is not layers.10."""
    return f".{name}." in f".{layer_name.lower()}."
