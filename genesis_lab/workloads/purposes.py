"""The ways of using a server that `recommend` and `optimize` know."""

import re
from typing import NamedTuple

from genesis_lab.errors import unknown
from genesis_lab.schema import snake_case

# Concurrent requests are counted at this many tokens each.
TYPICAL_TOKENS = 4096


class Purpose(NamedTuple):
    """A way of using a server, and the capacity that it needs."""

    name: str
    # None for the model's full context.
    max_model_len: int | None
    max_num_seqs: int
    shares_prefixes: bool = True
    speculates: bool = True


PURPOSES = (
    Purpose("long-context", max_model_len=None, max_num_seqs=1, shares_prefixes=False),
    Purpose("agent", max_model_len=131_072, max_num_seqs=2),
    Purpose("chat", max_model_len=32_768, max_num_seqs=4),
    Purpose("throughput", max_model_len=8192, max_num_seqs=32, speculates=False),
)


def find_purpose(word: str) -> Purpose:
    """Returns the purpose of that name, in any case and with spaces or underscores."""
    purposes = {purpose.name: purpose for purpose in PURPOSES}
    name = re.sub("[_ ]", "-", snake_case(word))
    if name not in purposes:
        raise unknown("purpose", word, purposes)
    return purposes[name]
