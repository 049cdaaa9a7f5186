"""Installs the plan in this process, and announces it once a server."""

import logging
import os
import pkgutil
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from genesis_lab.catalogue import drift
from genesis_lab.catalogue.declaration import EngineFeatures, Patch
from genesis_lab.catalogue.plan import Plan, resolve
from genesis_lab.errors import InputError
from genesis_lab.overlay import ampere_path, applicability, engagement, receipts, tuned
from genesis_lab.overlay.hooks import around
from genesis_lab.overlay.loading import is_tied

# Under vLLM's own logger, so that its handlers and level apply.
logger = logging.getLogger("vllm.genesis_lab")


def install_from_environment() -> None:
    try:
        plan = resolve(os.environ)
    except InputError as error:
        raise SystemExit(f"genesis-lab stopped the boot: {error}") from None
    if ampere_path.is_requested(os.environ):
        ampere_path.install()
    install(plan)
    if plan.settings:
        # Set here so that the engine and the workers inherit it.
        fresh = Path(tempfile.gettempdir(), f"genesis-lab-receipts-{uuid.uuid4().hex[:8]}")
        os.environ.setdefault(receipts.FOLDER_VARIABLE, str(fresh))
    if folder := os.environ.get(receipts.FOLDER_VARIABLE):
        receipts.Writer(Path(folder), plan).start()
    if plan.settings or plan.warnings or plan.notes:
        _announce_at_boot(plan)


def install(plan: Plan) -> None:
    for patch in plan.patches:
        try:
            for name in patch.depends_on:
                pkgutil.resolve_name(name)
            patch.install(plan.settings[patch.id])
        except Exception as error:
            raise RuntimeError(
                f"genesis-lab stopped the boot: {patch.id} failed to install: {error}"
            ) from error
    if plan.settings:
        import torch
        from vllm import envs

        tuned.load(os.environ)
        for settings in plan.settings.values():
            # Or vLLM would warn that it does not know them.
            ours = [name for name in settings if name.startswith("VLLM_")]
            envs.environment_variables |= {name: partial(os.getenv, name) for name in ours}
        engagement.follow_replays(torch.cuda.CUDAGraph)
        applicability.check_after_loading(plan)


def _announce_at_boot(plan: Plan) -> None:
    from vllm.engine.arg_utils import EngineArgs

    # The tool parser is an option of the API server, and never reaches the engine's config.
    tool_parser: str | None = None
    from_cli_args = EngineArgs.from_cli_args.__func__

    def note_tool_parser(cls: type, args: Any) -> Any:
        nonlocal tool_parser
        tool_parser = getattr(args, "tool_call_parser", None) or None
        return from_cli_args(cls, args)

    EngineArgs.from_cli_args = classmethod(note_tool_parser)

    # Only the first process builds the config; the others are handed it.
    @around(EngineArgs, "create_engine_config")
    def announce(stock: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
        for warning in (*plan.warnings, *tuned.tables.problems):
            logger.warning("genesis-lab: %s", warning)
        for patch in plan.patches:
            if moved := drift.check(patch):
                logger.warning("genesis-lab: %s was written for other code: %s.", patch.id, moved)
        for note in plan.notes:
            logger.info("genesis-lab: %s", note)
        if not plan.settings:
            return stock(arguments, *args, **kwargs)
        # The compile cache ignores our flags, and would hand one plan another's graph.
        arguments.additional_config = {**arguments.additional_config, "genesis_plan": plan.digest}
        config = stock(arguments, *args, **kwargs)
        engine = _facts(config, tool_parser)
        applicability.record_forecast(plan, engine, config)
        logger.info("%s", table(plan, engine, os.environ[receipts.FOLDER_VARIABLE]))
        for note in tuned.tables.notes:
            logger.info("genesis-lab: %s", note)
        return config


def _facts(config: Any, tool_parser: str | None) -> EngineFeatures:
    from vllm.platforms import current_platform

    speculation, sizes = config.speculative_config, config.model_config.hf_text_config
    # Through NVML: this process must not create a CUDA context.
    older = current_platform.is_cuda() and not current_platform.has_device_capability(89)
    return EngineFeatures(
        config.cache_config.cache_dtype,
        speculation and speculation.method,
        config.model_config.quantization,
        config.model_config.is_moe,
        has_e4m3=not (older or ampere_path.is_requested(os.environ)),
        has_gdn=hasattr(sizes, "linear_num_value_heads"),
        has_untied_table_on_gpu=current_platform.is_cuda() and not is_tied(config.model_config),
        compiled=bool(config.compilation_config.mode),
        reasoning_parser=config.structured_outputs_config.reasoning_parser or None,
        tool_parser=tool_parser,
        sharded=config.parallel_config.tensor_parallel_size > 1,
        has_expert_groups=bool(getattr(sizes, "n_group", None))
        and getattr(sizes, "scoring_func", "softmax") == "softmax",
        has_interleaved_gates=sizes.model_type == "qwen3_next"
        and sizes.linear_num_key_heads == sizes.linear_num_value_heads,
    )


def _forecast(patch: Patch, engine: EngineFeatures) -> str:
    if patch.why_inapplicable:
        return f"{'likely' if patch.applies(engine) else 'unlikely'}; the workers will say"
    return "yes" if patch.applies(engine) else f"no, only when {patch.applies_when}"


def table(plan: Plan, engine: EngineFeatures, receipt_folder: str) -> str:
    rows = [("id", "name", "why", "applies")]
    for patch in plan.patches:
        rows.append((patch.id, patch.name, plan.reasons[patch.id], _forecast(patch, engine)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"genesis-lab plan {plan.digest}, receipts in {receipt_folder}", *lines])
