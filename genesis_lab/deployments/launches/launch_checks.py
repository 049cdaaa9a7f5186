"""Checks a launch for settings that are known to go wrong."""

import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from genesis_lab.catalogue.plan import Plan
from genesis_lab.deployments.launches import (
    model_families,
    patch_flags,
    removed_settings,
    step_checks,
)
from genesis_lab.deployments.launches.launch import FURTHER_ARGUMENTS, Launch
from genesis_lab.deployments.launches.model_families import ModelFamily
from genesis_lab.findings import VLLM_VERSION, Finding, join_truncated
from genesis_lab.schema import as_mapping
from genesis_lab.server.spec import PARALLEL_SIZES

OFFICIAL_IMAGE = f"vllm/vllm-openai:v{VLLM_VERSION}"
# Below this, stock's copies of the context are small.
LONG_CONTEXT_TOKENS = 32_768
SHM = PurePosixPath("/dev/shm")
DOCKER_DEFAULT_SHM_BYTES = 64 * 2**20
# vLLM's queue to its workers alone takes this: ten chunks of 16 MiB.
MIN_SHM_BYTES = 160 * 2**20
# This parser takes the format of a call from the model's own files.
_GENERIC_TOOL_PARSER = "hf"
# Where one of these is unknown, a check's error is not certain.
_MENDING_OPTIONS = {
    *(FURTHER_ARGUMENTS, "config", "tool_call_parser", "enforce_eager", "compilation_config"),
    *("language_model_only", "limit_mm_per_prompt", "mm_processor_kwargs"),
    *("enable_chunked_prefill", "max_model_len", "max_num_batched_tokens", "max_num_seqs"),
}


def launch_findings(launch: Launch, plan: Plan, ran_original: bool) -> Iterator[Finding]:
    """Yields what is wrong with a launch of vLLM, less the faults that its patches remove."""
    patch_ids = set(plan.settings)
    if ran_original:
        patch_ids.update(patch_flags.ORIGINAL_DEFAULTS)
    config = model_families.local_config(launch)
    family = model_families.find_family(launch, config)
    yield from _model_findings(launch)
    yield from removed_settings.variable_findings(launch.environment)
    findings = [
        *_engine_findings(launch.engine, patch_ids),
        *_container_findings(launch, plan, ran_original),
        *_tool_parser_findings(launch.engine, family),
        *_fp8_cache_findings(launch, family),
        *step_checks.step_findings(launch.engine, family, config),
        *_shared_memory_findings(launch),
    ]
    may_be_mended = launch.unknown_options.keys() & _MENDING_OPTIONS or any(
        map(patch_flags.is_genesis_variable, launch.unknown_variables)
    )
    for finding in findings:
        if finding.level == "error" and may_be_mended:
            message = f"{finding.message} A setting that is not known here may mend that."
            yield Finding("warning", message, finding.advice)
        else:
            yield finding


def _model_findings(launch: Launch) -> Iterator[Finding]:
    may_name_one = launch.unknown_options.keys() & {"model", "config", FURTHER_ARGUMENTS}
    if not (launch.engine.get("model") or "config" in launch.engine or may_name_one):
        yield Finding("warning", "It names no model.")


def _container_findings(launch: Launch, plan: Plan, ran_original: bool) -> Iterator[Finding]:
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


def _engine_findings(engine: dict[str, Any], patch_ids: set[str]) -> Iterator[Finding]:
    """Yields what is wrong with these vLLM options, given the patches that are on."""
    if engine.get("enable_auto_tool_choice") and not engine.get("tool_call_parser"):
        yield Finding("error", "--enable-auto-tool-choice needs a --tool-call-parser.")
    if not str(engine.get("kv_cache_dtype")).startswith("turboquant_"):
        return
    compilation = as_mapping(engine.get("compilation_config"))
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


def _tool_parser_findings(engine: dict[str, Any], family: ModelFamily | None) -> Iterator[Finding]:
    """Yields a warning if the tool parser cannot read the calls that the model writes."""
    parser = engine.get("tool_call_parser")
    if family is None or not isinstance(parser, str) or not parser:
        return
    if parser in (*family.tool_parsers, _GENERIC_TOOL_PARSER) or engine.get("tool_parser_plugin"):
        return
    template = str(engine.get("chat_template") or "")
    # A template such as tool_chat_template_hermes.jinja asks for that parser's format.
    if parser in PurePosixPath(template).name:
        return
    condition = ", unless your chat template asks for another format" if template else ""
    yield Finding(
        "warning",
        f"{family.name} writes tool calls {family.call_format}, which the parser {parser[:60]} "
        "does not read. Clients will not get them as calls.",
        f"Use --tool-call-parser {family.tool_parsers[0]}{condition}.",
    )


def _nested(engine: dict[str, Any], option: str, key: str) -> Any:
    return as_mapping(engine.get(option)).get(key)


def _is_triton(backend: Any) -> bool:
    return str(backend).upper() == "TRITON_ATTN"


def _is_fp8(cache_dtype: Any) -> bool:
    return str(cache_dtype).startswith("fp8")


def _why_fp8_meets_triton(launch: Launch, family: ModelFamily | None) -> str | None:
    """Returns what gives an FP8 cache to Triton attention, or None if nothing does."""
    engine = launch.engine
    cache_dtype = engine.get("kv_cache_dtype")
    draft_cache_dtype = _nested(engine, "speculative_config", "kv_cache_dtype") or cache_dtype
    draft_backend = _nested(engine, "speculative_config", "attention_backend")
    if _is_fp8(draft_cache_dtype) and _is_triton(draft_backend):
        return "its drafter asks for"
    if not _is_fp8(cache_dtype):
        return None
    backend = engine.get("attention_backend") or _nested(engine, "attention_config", "backend")
    if backend and str(backend).lower() != "auto":
        return "it asks for" if _is_triton(backend) else None
    if family and family.needs_triton_attention:
        return f"{family.name} gets there"
    if _is_triton(launch.environment.get("VLLM_ATTENTION_BACKEND")):
        return "VLLM_ATTENTION_BACKEND was meant to choose"
    return None


def _fp8_cache_findings(launch: Launch, family: ModelFamily | None) -> Iterator[Finding]:
    """Yields a warning, and not an error, since a launch file does not name its card."""
    if reason := _why_fp8_meets_triton(launch, family):
        yield Finding(
            "warning",
            "If the card is Ampere or older, such as an RTX 3090, vLLM does not boot with an "
            f"FP8 cache and Triton attention, which {reason}.",
            "On such a card, use --kv-cache-dtype int8_per_token_head or auto. "
            "Or switch on GL3, and name no attention backend.",
        )


def _gpus_per_node(engine: dict[str, Any]) -> int:
    sizes = [engine.get(name) for name in PARALLEL_SIZES]
    gpus = math.prod(size for size in sizes if isinstance(size, int))
    nodes = engine.get("nnodes")
    return gpus // nodes if isinstance(nodes, int) and nodes > 0 else gpus


def _size_bytes(size: str) -> float | None:
    """Returns a size as Docker writes it, or None if it is not a plain size."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", size.strip().lower())
    if not match:
        return None
    exponent = ("", "k", "m", "g", "t").index(match[2])
    return float(match[1]) * 2.0 ** (10 * exponent)


def _tmpfs_options(launch: Launch, target: PurePosixPath) -> str | None:
    entries = (entry.partition(":") for entry in launch.tmpfs)
    return next((options for path, _, options in entries if PurePosixPath(path) == target), None)


def _shared_memory_bytes(launch: Launch) -> float | None:
    """Returns the size of /dev/shm without a tmpfs on it, or None if the launch does not tell."""
    shares_ipc = (launch.ipc or "").startswith(("host", "container:", "service:"))
    targets = {PurePosixPath(mount.target) for mount in launch.mounts}
    if shares_ipc or targets & {SHM, SHM.parent} or _tmpfs_options(launch, SHM.parent) is not None:
        return None
    size = _size_bytes(launch.shm_size or "0")
    return DOCKER_DEFAULT_SHM_BYTES if size == 0 else size


def _shared_memory_findings(launch: Launch) -> Iterator[Finding]:
    """Yields a warning, and not an error, since a host can raise Docker's default."""
    options = _tmpfs_options(launch, SHM)
    if options is None:
        size = _shared_memory_bytes(launch)
        source = "its shm_size" if launch.shm_size else "Docker's default"
        advice = (
            "Give the container `ipc: host` or `shm_size: 16gb`. "
            "With `docker run`, pass --ipc=host or --shm-size=16g."
        )
    else:
        # A tmpfs of no size may take half of the host's memory, and one of size 0 all of it.
        sizes = re.findall(r"(?:^|,)size=([^,]*)", options)
        size = _size_bytes(sizes[-1]) if sizes else None
        source = "the size of its tmpfs"
        advice = "Give that tmpfs a size of 16g."
    gpus = _gpus_per_node(launch.engine)
    if launch.in_container and gpus > 1 and size and size < MIN_SHM_BYTES:
        yield Finding(
            "warning",
            f"It runs on {gpus} GPUs with {size / 2**20:.0f} MiB of /dev/shm, which is {source}. "
            "The workers and NCCL need more, so the boot is likely to fail.",
            advice,
        )
