"""Installs the plan in this process, and announces it once per server."""

import argparse
import logging
import os
import pkgutil
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue import drift
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.plan import Plan, resolve
from genesis_lab.catalogue.validation import describe_exception
from genesis_lab.errors import InputError
from genesis_lab.overlay import ampere_path, applicability, engagement, receipts, tuned
from genesis_lab.overlay.engine_features import features_from_vllm_config
from genesis_lab.overlay.hooks import around
from genesis_lab.overlay.plan_table import format_plan

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# Under vLLM's own logger, so that its handlers and level apply.
logger = logging.getLogger("vllm.genesis_lab")


def install_from_environment() -> None:
    """Installs what the variables ask for and starts the receipt, or exits with the cause."""
    try:
        plan = resolve(os.environ)
        if ampere_path.is_requested(os.environ):
            ampere_path.install()
        install(plan)
    except InputError as error:
        raise SystemExit(f"genesis-lab stopped the boot: {error}") from None
    if plan.settings:
        # Set here so that the engine and the workers inherit it.
        new_folder = Path(tempfile.gettempdir(), f"genesis-lab-receipts-{uuid.uuid4().hex[:8]}")
        os.environ.setdefault(receipts.FOLDER_VARIABLE, str(new_folder))
    if folder := os.environ.get(receipts.FOLDER_VARIABLE):
        receipts.Writer(Path(folder), plan).start()
    if plan.settings or plan.warnings or plan.notes:
        _announce_at_boot(plan)


def _import_dependencies(patch: Patch) -> None:
    for name in patch.depends_on:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise InputError(f"{name}, in its `depends_on`, is missing: {error}") from error


def install(plan: Plan) -> None:
    """Installs the plan's patches, and the counting and checks that go with them."""
    for patch in plan.patches:
        try:
            _import_dependencies(patch)
            patch.install(plan.settings[patch.id])
        except Exception as error:
            cause = describe_exception(error)
            raise InputError(f"{patch.id} failed to install: {cause}.") from error
    if plan.settings:
        import torch
        from vllm import envs

        tuned.load(os.environ)
        for settings in plan.settings.values():
            # Or vLLM would warn that it does not know them.
            variables = [name for name in settings if name.startswith("VLLM_")]
            envs.environment_variables |= {name: partial(os.getenv, name) for name in variables}
        engagement.follow_replays(torch.cuda.CUDAGraph)
        applicability.check_after_loading(plan)


def _announce_at_boot(plan: Plan) -> None:
    """Hooks the building of vLLM's config, which only the first process does."""
    from vllm.engine.arg_utils import EngineArgs

    # The tool parser is an option of the API server, and never reaches the engine's config.
    tool_parser: str | None = None
    from_cli_args = EngineArgs.from_cli_args.__func__

    def record_tool_parser(cls: type, args: argparse.Namespace) -> EngineArgs:
        nonlocal tool_parser
        tool_parser = getattr(args, "tool_call_parser", None)
        return from_cli_args(cls, args)

    EngineArgs.from_cli_args = classmethod(record_tool_parser)

    @around(EngineArgs, "create_engine_config")
    def create_engine_config(
        stock: Callable[..., "VllmConfig"], engine_args: EngineArgs, *args: Any, **kwargs: Any
    ) -> "VllmConfig":
        _log_warnings_and_notes(plan)
        if not plan.settings:
            return stock(engine_args, *args, **kwargs)
        # The compile cache ignores our flags, and would hand one plan another's graph.
        engine_args.additional_config = {
            **engine_args.additional_config,
            "genesis_plan": plan.digest,
        }
        vllm_config = stock(engine_args, *args, **kwargs)
        engine = features_from_vllm_config(vllm_config, tool_parser)
        forecasts = applicability.forecast(plan, engine)
        applicability.record_forecasts(forecasts, vllm_config)
        # `inspect` finds the table in a log by the name of this file.
        logger.info("%s", format_plan(plan, forecasts, os.environ[receipts.FOLDER_VARIABLE]))
        for note in tuned.tables.notes:
            logger.info("genesis-lab: %s", note)
        return vllm_config


def _log_warnings_and_notes(plan: Plan) -> None:
    for warning in (*plan.warnings, *tuned.tables.problems):
        logger.warning("genesis-lab: %s", warning)
    for patch in plan.patches:
        if changes := drift.check(patch):
            logger.warning("genesis-lab: %s was written for other code: %s.", patch.id, changes)
    for note in plan.notes:
        logger.info("genesis-lab: %s", note)
