"""What is known to go wrong with a launch, and the launch as plain data."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from genesis_lab.catalogue.plan import Plan
from genesis_lab.deployments.launches import switches
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.findings import VLLM_VERSION, Finding, listing, sorted_findings

OFFICIAL_IMAGE = f"vllm/vllm-openai:v{VLLM_VERSION}"
# Below this, stock's copies of the context are small.
LONG_CONTEXT = 32_768


def _of_its_container(launch: Launch, plan: Plan, is_original: bool) -> Iterator[Finding]:
    edits = [m for m in launch.mounts if m.replaces_vllm and not m.is_original_genesis]
    if names := listing(PurePosixPath(mount.target).name for mount in edits):
        yield Finding(
            "warning",
            f"It mounts files over vLLM's own: {names}.",
            "Remove them when you change the image: they fit one build of vLLM only.",
        )
    if is_original and any(mount.read_only for mount in edits):
        yield Finding(
            "warning",
            "The original Genesis edits vLLM's files, and some of them are mounted read-only.",
            "Switch off the patches to those files. One that fails can cause a restart loop.",
        )
    image = launch.image or ""
    if image == OFFICIAL_IMAGE and plan.settings and not (is_original or launch.steps):
        yield Finding(
            "error",
            "Its GENESIS_* flags do nothing: the official image does not hold genesis-lab.",
            "Build the image from genesis-lab's Dockerfile.",
        )
    if image.startswith("vllm/") and VLLM_VERSION not in image:
        yield Finding("note", f"Its image is not {OFFICIAL_IMAGE}, which our patches need.")


def _of_its_engine(engine: dict[str, Any], on: set[str]) -> Iterator[Finding]:
    if "config" in engine:
        message = f"The options in {engine['config']} were not read."
        yield Finding("warning", message, "Write them as flags.")
    elif not engine.get("model"):
        yield Finding("warning", "It names no model.")
    if engine.get("enable_auto_tool_choice") and not engine.get("tool_call_parser"):
        yield Finding("error", "--enable-auto-tool-choice needs a --tool-call-parser.")
    if not str(engine.get("kv_cache_dtype")).startswith("turboquant_"):
        return
    graphs = engine.get("compilation_config")
    mode = str(graphs.get("cudagraph_mode", "FULL")) if isinstance(graphs, dict) else "FULL"
    has_full_graphs = "FULL" in mode.upper() and not engine.get("enforce_eager")
    if engine.get("speculative_config") and has_full_graphs and not on & {"P65", "P67"}:
        yield Finding(
            "error",
            "A TurboQuant cache with speculation gives wrong output under full CUDA graphs.",
            "Switch P67 on, as GENESIS_PATCHES=recommended does.",
        )
    length = engine.get("max_model_len")
    if "P38" not in on and not (isinstance(length, int) and 0 < length <= LONG_CONTEXT):
        yield Finding(
            "warning",
            "With a TurboQuant cache, a long prompt can run out of memory after a clean boot.",
            "Switch P38 on. `genesis-lab fit` predicts the longest prompt.",
        )


def described(launch: Launch) -> dict[str, Any]:
    findings, patches = list(launch.findings), []
    is_original = launch.is_vllm and switches.ran_original(launch)
    if launch.is_vllm:
        own = switches.of(launch)
        patches = list(own.plan.settings)
        on = {*patches, *(switches.ON_BY_DEFAULT if is_original else ())}
        findings += [*own.findings, *_of_its_engine(launch.engine, on)]
        findings += _of_its_container(launch, own.plan, is_original)
    return {
        "name": launch.name,
        "is_vllm": launch.is_vllm,
        "image": launch.image,
        "engine": launch.engine,
        "environment": launch.environment,
        "ports": launch.ports,
        "mounts": [mount._asdict() for mount in launch.mounts],
        "patches": patches,
        "original_genesis": is_original,
        "findings": sorted_findings(findings),
    }
