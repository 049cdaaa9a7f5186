"""What kind of death a log records, where it struck, and how far the prompt had got."""

import re
from dataclasses import dataclass

from genesis_lab.server.log import KILLED, fatal_error

REFUSED, OOM_AT_BOOT, OOM_AT_RUNTIME = "refused_at_boot", "oom_at_boot", "oom_at_runtime"
OTHER_CRASH = "other_crash"

_REFUSAL = re.compile(
    r"KV cache is needed|No available memory for the cache|Free memory on device"
    r"|is less than desired|exceeds available Mamba cache blocks"
)
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED|can't allocate memory", re.I)
_FRAME = re.compile(r'File\s+"([^"]{1,400})",\s+line\s+\d+,\s+in\s+(\S+)')
# A message may name its place itself, as the workspace's does.
_NAMED_PLACE = re.compile(r"\b\w{1,80}\.py:\d+:\w+")
# Inductor's code names no layer, but a buffer's width tells: these are the feed-forward widths of
# Qwen3.6-27B and Gemma 4 31B, for both projections or one, on one, two or four cards.
_FFN_WIDTHS = "|".join(str(2 * size // part) for size in (17408, 21504) for part in (1, 2, 4, 8))
# Whatever runs inside one of these is charged to it.
_OUTER_SITES = {
    "draft": re.compile(r"spec_decode/|speculator|[/_]mtp\.py|eagle|dflash"),
    "weights": re.compile(r"load_model|create_weights|load_weights"),
    "graph": re.compile(r"capture_model|_dynamo/output_graph|compile_fx|autotun"),
}
# Otherwise the innermost of these.
_INNER_SITES = {
    "gdn": re.compile(r"flash_linear_attention|/fla/|gdn|mamba/"),
    "attention": re.compile(r"attention|_attn"),
    "ffn": re.compile(r"activation\.py|fused_moe|fused_act"),
}
_INNER_CALLS = {
    "gdn": re.compile(r"self\.linear_attn"),
    "attention": re.compile(r"self\.self_attn"),
    "ffn": re.compile(
        rf"self\.mlp|gate_up_proj|down_proj|empty_strided_cuda\(\(\w+, ({_FFN_WIDTHS})\)"
    ),
}


@dataclass(frozen=True)
class Death:
    outcome: str
    site: str | None = None
    # Of the fatal step, if it held one request: its tokens before that step, and after it.
    reached: int | None = None
    failed_by: int | None = None


def _frame(path: str, function: str) -> str:
    """Folders further up are the user's, and may have any name."""
    return "/".join(re.split(r"[/\\]", path)[-4:]) + f" {function}"


def _site(lines: list[str]) -> str | None:
    """Of the traceback that these lines end with."""
    start = max((i for i, line in enumerate(lines) if "Traceback (most" in line), default=0)
    text = "\n".join(lines[start:-1])
    frames = [(match.start(), _frame(*match.groups())) for match in _FRAME.finditer(text)]
    frames += [(len(text), place) for place in _NAMED_PLACE.findall("".join(lines[-1:]))]
    for site, pattern in _OUTER_SITES.items():
        if any(pattern.search(frame) for _, frame in frames):
            return site
    marks = [(m.start(), site) for site, p in _INNER_CALLS.items() for m in p.finditer(text)]
    for at, frame in frames:
        marks += [(at, site) for site, p in _INNER_SITES.items() if p.search(frame)][:1]
    return max(marks)[1] if marks else None


def _fatal_step(text: str) -> tuple[int | None, int | None]:
    dump = text.rpartition("Dumping scheduler output")[2].partition("\n")[0]
    counts = re.findall(r"\d+", " ".join(re.findall(r"num_computed_tokens=(\[.*?\]|\d+)", dump)))
    step = re.search(r"total_num_scheduled_tokens=(\d+)", dump)
    if len(counts) != 1 or not step:
        return None, None
    return int(counts[0]), int(counts[0]) + int(step[1])


def is_out_of_memory(cause: str) -> bool:
    return bool(_REFUSAL.search(cause) or _OUT_OF_MEMORY.search(cause) or KILLED in cause)


def diagnose(text: str, booted: bool) -> Death:
    """For the log of a server that is dead. What it recovered from on the way does not count."""
    message, lines = fatal_error(text) or ("", [])
    step = _fatal_step(text) if booted else (None, None)
    if not booted and _REFUSAL.search(message):
        return Death(REFUSED)
    if not _OUT_OF_MEMORY.search(message):
        # A broken install has nothing to do with the layer that first imports from it.
        is_import = message.startswith(("ImportError", "ModuleNotFoundError"))
        return Death(OTHER_CRASH, None if is_import else _site(lines), *step)
    # The engine repeats a worker's error, under frames of its own.
    ends = [i + 1 for i, line in enumerate(lines) if _OUT_OF_MEMORY.search(line)]
    site = next(filter(None, (_site(lines[:end]) for end in reversed(ends[-8:]))), None)
    if not site and "Traceback (most" not in text:
        # An excerpt may put the frames below the error.
        site = _site([*text.splitlines(), ""])
    return Death(OOM_AT_RUNTIME if booted else OOM_AT_BOOT, site, *step)
