"""Cuts a log of any size down to the parts that matter, in one pass and bounded memory."""

import json
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from genesis_lab.errors import InputError

MAX_BYTES = 2 * 2**30
BLOCK_CHARS = 2**16
# Blocks kept from each end. A log of up to twice that many is read whole.
END_BLOCKS = 8
BOOT_MARK, GENESIS_MARK = "non-default", "Results:"
# Of each of these, the last two blocks that hold it are kept, with their neighbours. They are
# single words, so that neither colour nor wrapping hides them.
_KEY_WORDS = (
    *(BOOT_MARK, GENESIS_MARK, "Initializing", "loading", "Available", "Extended", "concurrency"),
    *("startup", "Error", "OutOfMemory", "EngineDead", "Dumping", "NotFound", "Read-only"),
)
Block = tuple[int, str]


@dataclass(frozen=True)
class Digest:
    text: str
    # How often each mark occurs in the whole log.
    counts: Counter[str]


def _blocks(path: Path) -> Iterator[str]:
    """Whole lines, unless one is longer than a block."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="replace") as file:
        while block := file.read(BLOCK_CHARS):
            yield block + file.readline(BLOCK_CHARS)


def of(path: Path) -> Digest:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES // 2**30} GiB. Keep its end: tail -c 1G.")
    head: list[Block] = []
    tail: deque[Block] = deque(maxlen=END_BLOCKS)
    around = {word: deque[list[Block]](maxlen=2) for word in _KEY_WORDS}
    counts: Counter[str] = Counter()
    window: list[Block] = []
    for block in enumerate(_blocks(path)):
        window.append(block)  # The last block's window ends with this one.
        window = [*list(tail)[-1:], block]
        for word in _KEY_WORDS:
            if word in block[1]:
                around[word].append(window)
                counts[word] += block[1].count(word) if word in (BOOT_MARK, GENESIS_MARK) else 0
        tail.append(block)
        if len(head) < END_BLOCKS:
            head.append(block)
    windows = (window for each in around.values() for window in each)
    kept = dict(block for blocks in (head, tail, *windows) for block in blocks)
    return Digest("".join(kept[number] for number in sorted(kept)), counts)
