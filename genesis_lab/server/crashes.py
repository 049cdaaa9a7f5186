"""Classifies a server's crash from its log: the kind, the layer, and how far the prompt got."""

import re
from dataclasses import dataclass

from genesis_lab.server.log import KILLED, fatal_error

REFUSED = "refused_at_boot"
OOM_AT_BOOT = "oom_at_boot"
OOM_AT_RUNTIME = "oom_at_runtime"
OTHER_CRASH = "other_crash"

_REFUSAL = re.compile(
    r"KV cache is needed|No available memory for the cache|Free memory on device"
    r"|is less than desired|exceeds available Mamba cache blocks"
)
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED|can't allocate memory", re.I)
_FRAME = re.compile(r'File\s+"([^"]{1,400})",\s+line\s+\d+,\s+in\s+(\S+)')
# An error message may name its own source location, as the workspace's does.
_LOCATION_IN_MESSAGE = re.compile(r"\b\w{1,80}\.py:\d+:\w+")
# Inductor's code names no layer, but a buffer's width tells: these are the feed-forward widths of
# Qwen3.6-27B and Gemma 4 31B, for both projections or one, on one, two or four cards.
_FFN_WIDTHS = "|".join(str(2 * size // part) for size in (17408, 21504) for part in (1, 2, 4, 8))
# An error anywhere inside one of these is attributed to it.
_OUTER_SITES = {
    "draft": re.compile(r"spec_decode/|speculator|[/_]mtp\.py|eagle|dflash"),
    "weights": re.compile(r"load_model|create_weights|load_weights"),
    "graph": re.compile(r"capture_model|_dynamo/output_graph|compile_fx|autotun"),
}
# Otherwise it is attributed to the innermost of these frames or calls.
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
class Crash:
    """How a server crashed. `site` is the part of the model that raised, if the log shows it."""

    outcome: str
    site: str | None = None
    # If the fatal step held one request: its computed tokens before that step, and after it.
    reached: int | None = None
    failed_by: int | None = None


def _frame_label(path: str, function: str) -> str:
    """Returns a frame's function with the end of its path.

    Folders further up are the user's, and may have any name.
    """
    return "/".join(re.split(r"[/\\]", path)[-4:]) + f" {function}"


def _traceback_site(lines: list[str]) -> str | None:
    """Returns the part of the model that raised, in the traceback that ends these lines."""
    start = max((i for i, line in enumerate(lines) if "Traceback (most" in line), default=0)
    traceback = "\n".join(lines[start:-1])
    message = lines[-1] if lines else ""
    frames = [
        (match.start(), _frame_label(path=match[1], function=match[2]))
        for match in _FRAME.finditer(traceback)
    ]
    frames += [(len(traceback), location) for location in _LOCATION_IN_MESSAGE.findall(message)]
    for site, pattern in _OUTER_SITES.items():
        if any(pattern.search(frame) for _, frame in frames):
            return site

    sites_by_offset = [
        (match.start(), site)
        for site, pattern in _INNER_CALLS.items()
        for match in pattern.finditer(traceback)
    ]
    for offset, frame in frames:
        for site, pattern in _INNER_SITES.items():
            if pattern.search(frame):
                sites_by_offset.append((offset, site))
                break
    return max(sites_by_offset)[1] if sites_by_offset else None


def _fatal_step_range(text: str) -> tuple[int | None, int | None]:
    """Returns a lone request's computed tokens before and after the step that crashed."""
    dump = text.rpartition("Dumping scheduler output")[2].partition("\n")[0]
    computed = re.findall(r"\d+", " ".join(re.findall(r"num_computed_tokens=(\[.*?\]|\d+)", dump)))
    scheduled = re.search(r"total_num_scheduled_tokens=(\d+)", dump)
    if len(computed) != 1 or not scheduled:
        return None, None
    return int(computed[0]), int(computed[0]) + int(scheduled[1])


def is_out_of_memory(cause: str) -> bool:
    """Returns whether a failure's message points to a lack of GPU memory or RAM."""
    return bool(_REFUSAL.search(cause) or _OUT_OF_MEMORY.search(cause) or KILLED in cause)


def classify_crash(text: str, booted: bool) -> Crash:
    """Classifies the crash in a dead server's log. Errors that it recovered from do not count."""
    message, lines = fatal_error(text) or ("", [])
    reached, failed_by = _fatal_step_range(text) if booted else (None, None)
    if not booted and _REFUSAL.search(message):
        return Crash(REFUSED)
    if not _OUT_OF_MEMORY.search(message):
        # A broken install has nothing to do with the layer that first imports from it.
        is_import_error = message.startswith(("ImportError", "ModuleNotFoundError"))
        site = None if is_import_error else _traceback_site(lines)
        return Crash(OTHER_CRASH, site, reached, failed_by)

    # The engine repeats a worker's error, under frames of its own.
    traceback_ends = [i + 1 for i, line in enumerate(lines) if _OUT_OF_MEMORY.search(line)]
    sites = (_traceback_site(lines[:end]) for end in reversed(traceback_ends[-8:]))
    site = next(filter(None, sites), None)
    if not site and "Traceback (most" not in text:
        # An excerpt may put the frames below the error.
        site = _traceback_site([*text.splitlines(), ""])
    return Crash(OOM_AT_RUNTIME if booted else OOM_AT_BOOT, site, reached, failed_by)
