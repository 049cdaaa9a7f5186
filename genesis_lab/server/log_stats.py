"""Parses a boot's memory statistics and options from a log, even a coloured or wrapped one."""

import re
from dataclasses import dataclass
from typing import Any

# Copied from a terminal, a code may have lost its escape character, or show it as ^[.
COLOUR = re.compile(r"(?:\x1b|\^\[|\ufffd)\[[0-9;?]*[A-Za-z]|\[\d\d?(?:;\d+)*m")
_GIB = r"(-?\d{1,6}(?:\.\d+)?)"
_COUNT = r"(\d[\d,]{0,15})"
# For each statistic, the last match of the first matching pattern counts.
_PATTERNS = {
    "free_gib": (rf"Free memory on device \S* ?\({_GIB}/", rf"Initial free memory {_GIB} GiB"),
    "weights_gib": (rf"Model loading took {_GIB} Gi?B",),
    "graphs_gib": (rf"Graph capturing finished in \d+ secs, took {_GIB} GiB",),
    "free_after_gib": (rf"Memory after warmup: {_GIB} GiB free",),
    "committed_gib": (rf"{_GIB} GiB committed to the KV cache",),
    "kept_gib": (rf"{_GIB} GiB kept for transient activations",),
    "peak_gib": (rf"\({_GIB} GiB allocated at peak",),
    # The first `Available` line of an extensible cache is provisional.
    "cache_gib": (
        rf"Extended KV cache to \d+ blocks \({_GIB} GiB",
        rf"available KV cache memory \({_GIB} GiB",
        rf"reserved {_GIB} GiB memory for KV Cache",
        rf"Available KV cache memory: {_GIB} GiB",
    ),
    "blocks": (rf"Extended KV cache to {_COUNT} blocks", rf"; {_COUNT} KV cache blocks"),
    "block_tokens": (rf"attention block size to {_COUNT} tokens",),
    "cache_tokens": (rf"KV cache size: {_COUNT} tokens",),
    "estimated_max_len": (rf"[Ee]stimated maximum model length is {_COUNT}",),
}
_MEMORY_OPTIONS = (
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "tensor_parallel_size",
    "kv_cache_dtype",
    "enforce_eager",
    "enable_prefix_caching",
    "language_model_only",
    "dtype",
    "max_logprobs",
)


@dataclass(frozen=True)
class BootMemoryStats:
    """What a boot logs about memory, per GPU. A field is None if the log does not state it."""

    free_gib: float | None = None
    weights_gib: float | None = None
    graphs_gib: float | None = None
    free_after_gib: float | None = None
    committed_gib: float | None = None
    kept_gib: float | None = None
    peak_gib: float | None = None
    cache_gib: float | None = None
    blocks: int | None = None
    block_tokens: int | None = None
    cache_tokens: int | None = None
    estimated_max_len: int | None = None


def last_boot(text: str) -> str:
    """Returns the log's last boot as one line. A log with restarts holds several boots."""
    one_line = " ".join(COLOUR.sub("", text).split())
    return one_line[max(one_line.rfind("non-default args:"), 0) :]


def memory_stats(text: str) -> BootMemoryStats:
    """Returns the memory statistics of the log's last boot."""
    boot = last_boot(text)
    values: dict[str, Any] = {}
    for name, patterns in _PATTERNS.items():
        for pattern in patterns:
            if matches := re.findall(pattern, boot):
                number = matches[-1].replace(",", "")
                values[name] = float(number) if name.endswith("_gib") else int(number)
                break
    return BootMemoryStats(**values)


def head_change_gib(text: str) -> float:
    """Returns what GL4 and GL5 added to the last boot's weights, after vLLM had measured them."""
    changes = re.findall(rf"cheap heads changed the weights by \+?{_GIB} GiB", last_boot(text))
    return sum(map(float, changes))


def logged_options(text: str) -> tuple[dict[str, Any], list[str]] | None:
    """Returns the last boot's memory-related engine options and its patch ids.

    Returns None if the log does not list the server's arguments.
    """
    boot = last_boot(text)
    if not boot.startswith("non-default args: {'"):
        return None
    arguments, _, _ = boot.partition(" INFO ")
    engine: dict[str, Any] = {}
    for name in _MEMORY_OPTIONS:
        if match := re.search(rf"'{name}': '?([\w-]+)", arguments):
            engine[name] = match[1]
    if mode := re.search(r"'cudagraph_mode': <CUDAGraphMode\.(\w+)", arguments):
        engine["compilation_config"] = {"cudagraph_mode": mode[1]}
    if speculation := re.search(r"'speculative_config': \{([^{}]*)", arguments):
        pairs = re.findall(r"'(method|model|num_speculative_tokens)': '?([^',]+)", speculation[1])
        engine["speculative_config"] = {
            key: int(value) if value.isdecimal() else value for key, value in pairs
        }
    # vLLM repeats its prefix on every row of the table.
    _, _, after_plan = boot.partition("genesis-lab plan ")
    rows = re.sub(r"INFO [-\d: ]+\[installer\.py:\d+\]", "", after_plan)
    plan = re.split(r" INFO | genesis-lab: ", rows, maxsplit=1)[0]
    patch_ids = re.findall(r" ((?:PN?|GL)\d+[a-z]?) [a-z]\w*-[\w-]+ ", plan)
    return engine, patch_ids
