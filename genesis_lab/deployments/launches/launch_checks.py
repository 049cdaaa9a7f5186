"""Checks a launch for settings that are known to go wrong."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from genesis_lab.catalogue.plan import Plan
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.findings import VLLM_VERSION, Finding, join_truncated

OFFICIAL_IMAGE = f"vllm/vllm-openai:v{VLLM_VERSION}"
# Below this, stock's copies of the context are small.
LONG_CONTEXT_TOKENS = 32_768


def container_findings(launch: Launch, plan: Plan, ran_original: bool) -> Iterator[Finding]:
    """Yields what is wrong with the launch's mounts and image."""
    vllm_mounts = [
        mount for mount in launch.mounts if mount.replaces_vllm and not mount.is_original_genesis
    ]
    if names := join_truncated(PurePosixPath(mount.target).name for mount in vllm_mounts):
        yield Finding(
            "warning",
            f"It mounts files over vLLM's own: {names}.",
            "Remove them when you change the image: they fit one build of vLLM only.",
        )
    if ran_original and any(mount.read_only for mount in vllm_mounts):
        yield Finding(
            "warning",
            "The original Genesis edits vLLM's files, and some of them are mounted read-only.",
            "Switch off the patches to those files. One that fails can cause a restart loop.",
        )
    image = launch.image or ""
    if image == OFFICIAL_IMAGE and plan.settings and not (ran_original or launch.other_commands):
        yield Finding(
            "error",
            "Its GENESIS_* flags do nothing: the official image does not hold genesis-lab.",
            "Build the image from genesis-lab's Dockerfile.",
        )
    if image.startswith("vllm/") and VLLM_VERSION not in image:
        yield Finding("note", f"Its image is not {OFFICIAL_IMAGE}, which our patches need.")


def engine_findings(engine: dict[str, Any], patch_ids: set[str]) -> Iterator[Finding]:
    """Yields what is wrong with these vLLM options, given the patches that are on."""
    if "config" in engine:
        message = f"The options in {engine['config']} were not read."
        yield Finding("warning", message, "Write them as flags.")
    elif not engine.get("model"):
        yield Finding("warning", "It names no model.")
    if engine.get("enable_auto_tool_choice") and not engine.get("tool_call_parser"):
        yield Finding("error", "--enable-auto-tool-choice needs a --tool-call-parser.")
    if not str(engine.get("kv_cache_dtype")).startswith("turboquant_"):
        return
    compilation = engine.get("compilation_config")
    compilation = compilation if isinstance(compilation, dict) else {}
    cudagraph_mode = str(compilation.get("cudagraph_mode", "FULL"))
    has_full_graphs = "FULL" in cudagraph_mode.upper() and not engine.get("enforce_eager")
    if engine.get("speculative_config") and has_full_graphs and not patch_ids & {"P65", "P67"}:
        yield Finding(
            "error",
            "A TurboQuant cache with speculation gives wrong output under full CUDA graphs.",
            "Switch P67 on, as GENESIS_PATCHES=recommended does.",
        )
    max_model_len = engine.get("max_model_len")
    is_short = isinstance(max_model_len, int) and 0 < max_model_len <= LONG_CONTEXT_TOKENS
    if "P38" not in patch_ids and not is_short:
        yield Finding(
            "warning",
            "With a TurboQuant cache, a long prompt can run out of memory after a clean boot.",
            "Switch P38 on. `genesis-lab fit` predicts the longest prompt.",
        )
