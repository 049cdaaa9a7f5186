"""What to try after each kind of death."""

import math
import re
from collections.abc import Iterator

from genesis_lab.diagnose.logs import log_patches
from genesis_lab.diagnose.logs.log_boots import Boot
from genesis_lab.findings import Finding
from genesis_lab.server import deaths, log_figures

_MEASURE = "`genesis-lab import COMPOSE-FILE --study cliff` makes a search for the longest prompt."
_LESS_CACHE = "Lower --gpu-memory-utilization by 0.03, or --kv-cache-memory-bytes if you set it."
_SMALLER_STEPS = "lower --max-num-batched-tokens"
_PLACES = {
    "gdn": "in a GDN layer",
    "attention": "in attention",
    "ffn": "in a feed-forward layer",
    "draft": "in the drafter",
    "weights": "while loading the weights",
    "graph": "while compiling or capturing CUDA graphs",
}
_AT_A_SITE = {
    "gdn": f"Switch PN59 on, which prefills GDN in less memory, or {_SMALLER_STEPS}.",
    "ffn": f"Switch PN12 on (PN25 in a compiled model), or {_SMALLER_STEPS}.",
    "draft": "Lower num_speculative_tokens, or serve without speculation.",
    "weights": "Take a smaller quantisation, more cards (--tensor-parallel-size), or "
    "--language-model-only. Check with nvidia-smi that nothing else holds the card.",
    "graph": "Lower --max-num-seqs, or try --enforce-eager.",
}
_PATCH_OF_A_SITE = {"gdn": "PN59", "ffn": "PN12"}
# What a crash says, and what to try. The first that matches counts.
_CRASHES = {
    r"Workspace is locked": "The TurboQuant workspace was sized too small, and then locked. "
    "Move to vLLM 0.35.0 with GENESIS_PATCHES=recommended.",
    r"undefined symbol": "That library was built for another torch. Uninstall or rebuild it.",
    r"No module named|ImportError": "A package is missing or of another version. Remove any "
    "mount over vLLM's files, or reinstall vLLM in a fresh environment.",
    r"unrecognized arguments|: error: ": "Run `genesis-lab inspect` on the compose file or script.",
    r"illegal memory access|device-side assert": "Try --enforce-eager, then no speculation, then "
    "no patches, to see which it needs.",
    r"NCCL": "Try NCCL_P2P_DISABLE=1 and --disable-custom-all-reduce, and `ipc: host` in Docker.",
    r"Address already in use": "Another server has that port. Stop it, or change --port.",
    r"genesis-lab|InputError": "`genesis-lab patches` shows what your flags switch on.",
}
_FREE = re.compile(r"\((\d{1,6}(?:\.\d+)?)/([1-9]\d{0,5}(?:\.\d+)?) GiB\)")


def _after_a_refusal(boot: Boot) -> Finding:
    if free := _FREE.search(boot.error or ""):
        share = math.floor(100 * float(free[1]) / float(free[2])) / 100
        return Finding(
            "error",
            f"vLLM refused to start: only {free[1]} of the card's {free[2]} GiB were free.",
            f"Stop whatever else holds the card, or set --gpu-memory-utilization {share:g}.",
        )
    if "Mamba cache blocks" in (boot.error or ""):
        message = "vLLM refused to start: the cache has fewer blocks than there are sequences."
        return Finding("error", message, "Lower --max-num-seqs.")
    longest = log_figures.memory_stats(boot.text).estimated_max_len
    return Finding(
        "error",
        "vLLM refused to start: the cache cannot hold one request of max_model_len.",
        (f"Set --max-model-len {longest} or less" if longest else "Lower --max-model-len")
        + ", or make room with a smaller --kv-cache-dtype, --language-model-only or GL1. "
        "`genesis-lab fit` predicts what each gives.",
    )


def _after_running_out(boot: Boot, death: deaths.Death) -> Finding:
    is_serving = death.outcome == deaths.OOM_AT_RUNTIME
    message = "It ran out of GPU memory " + ("on a request" if is_serving else "at boot")
    message += f", {_PLACES[death.site]}" if death.site else ""
    message += f", {death.reached:,} tokens into a prompt." if death.reached else "."
    steps = [_AT_A_SITE.get(death.site or "", "")]
    remedy = _PATCH_OF_A_SITE.get(death.site or "", "")
    if reason := log_patches.inapplicable(boot.text).get(remedy):
        steps = [f"{remedy} is on but does not apply: {reason}. So {_SMALLER_STEPS}."]
    if death.site == "attention" and "turboquant" in boot.text:
        steps = ["Switch P38 on, so that a TurboQuant prefill's memory stops growing with length."]
    if death.reached:
        steps.append(f"--max-model-len {death.reached} turns such a prompt away instead.")
    if death.site != "weights":
        steps.append(_LESS_CACHE)
    return Finding("error", message, " ".join(filter(None, [*steps, _MEASURE * is_serving])))


def of_a_death(boot: Boot, death: deaths.Death) -> Finding:
    if death.outcome == deaths.REFUSED:
        return _after_a_refusal(boot)
    if death.outcome != deaths.OTHER_CRASH:
        return _after_running_out(boot, death)
    if not boot.error:
        return Finding(
            "error",
            "It ended with no error of its own, as when it is killed for lack of RAM.",
            "Look in `dmesg`, and at the container's memory limit.",
        )
    advice = next((text for sign, text in _CRASHES.items() if re.search(sign, boot.error)), None)
    fallback = "Boot it without patches and with --enforce-eager, to see whether it still does."
    return Finding("error", f"It crashed: {boot.error[:300]}", advice or fallback)


def of_other_lines(text: str) -> Iterator[Finding]:
    """Trouble that a server may live through."""
    for path in {*re.findall(r"Read-only file system: '([^'\n]{1,300})'", text)[-3:]}:
        yield Finding(
            "error",
            f"A write to {path} failed, because it is mounted read-only.",
            "Remove that mount, or its `:ro`. genesis-lab edits no file of vLLM."
            if "/vllm/" in path and "-packages/" in path
            else "Remove that mount's `:ro`.",
        )
    if names := re.findall(r"The model `([^`\n]{1,200})` does not exist", text):
        yield Finding(
            "warning",
            f"Requests for the model {names[-1]!r} got 404, since it serves another name.",
            "Ask for the name that /v1/models lists, or add this one to --served-model-name.",
        )
    for warning in re.findall(r"WARNING .{0,80}?genesis-lab: (.{1,300})", text)[-8:]:
        yield Finding("warning", warning)
