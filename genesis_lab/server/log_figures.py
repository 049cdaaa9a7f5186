"""The memory figures and the settings that a boot logs, also when coloured, prefixed or wrapped."""

import re
from dataclasses import dataclass
from typing import Any

# Copied from a terminal, a code may have lost its escape character, or show it as ^[.
COLOUR = re.compile(r"(?:\x1b|\^\[|\ufffd)\[[0-9;?]*[A-Za-z]|\[\d\d?(?:;\d+)*m")
_GIB = r"(-?\d{1,6}(?:\.\d+)?)"
_COUNT = r"(\d[\d,]{0,15})"
# Of a figure's patterns the first that matches counts, and of its matches the last.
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
_SETTINGS = (
    *("max_model_len", "max_num_seqs", "max_num_batched_tokens", "tensor_parallel_size"),
    *("kv_cache_dtype", "enforce_eager", "language_model_only", "dtype", "max_logprobs"),
)


@dataclass(frozen=True)
class BootMemoryStats:
    """None where the log does not say. Sizes are of one GPU."""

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
    """On one line. A log with restarts holds several boots."""
    flat = " ".join(COLOUR.sub("", text).split())
    return flat[max(flat.rfind("non-default args:"), 0) :]


def memory_stats(text: str) -> BootMemoryStats:
    boot, found = last_boot(text), dict[str, Any]()
    for name, patterns in _PATTERNS.items():
        if matches := next(filter(None, (re.findall(p, boot) for p in patterns)), None):
            found[name] = (float if name.endswith("_gib") else int)(matches[-1].replace(",", ""))
    return BootMemoryStats(**found)


def logged_options(text: str) -> tuple[dict[str, Any], list[str]] | None:
    """The engine options that bear on memory and our patches, if the log lists its arguments."""
    boot = last_boot(text)
    if not boot.startswith("non-default args: {'"):
        return None
    listed = boot[: boot.find(" INFO ")] if " INFO " in boot else boot
    engine: dict[str, Any] = {}
    for name in _SETTINGS:
        if match := re.search(rf"'{name}': '?([\w-]+)", listed):
            engine[name] = match[1]
    if mode := re.search(r"'cudagraph_mode': <CUDAGraphMode\.(\w+)", listed):
        engine["compilation_config"] = {"cudagraph_mode": mode[1]}
    if speculation := re.search(r"'speculative_config': \{([^{}]*)", listed):
        pairs = re.findall(r"'(method|model|num_speculative_tokens)': '?([^',]+)", speculation[1])
        engine["speculative_config"] = {k: int(v) if v.isdecimal() else v for k, v in pairs}
    # vLLM repeats its prefix on every row of the table.
    rows = re.sub(r"INFO [-\d: ]+\[installer\.py:\d+\]", "", boot.partition("genesis-lab plan ")[2])
    plan = re.split(r" INFO | genesis-lab: ", rows, maxsplit=1)[0]
    return engine, re.findall(r" ((?:PN?|GL)\d+[a-z]?) [a-z]\w*-[\w-]+ ", plan)
