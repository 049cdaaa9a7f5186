"""Puts the cheap heads on a worker's models, and takes them off if its cache needs the memory."""

import gc
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.utils.platform_utils import is_uva_available
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu_worker import Worker

from genesis_kernels.head import ops, rough
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import applicability, loading, warm_up
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers import _memory, _reserves
from genesis_lab.patches.layers.heads import _draft
from genesis_lab.patches.layers.heads._copies import Copies, Head, UnsuitableError, find_head
from genesis_lab.patches.layers.heads._requests import SamplingStep, why_sampler_reads_all_logits
from genesis_lab.patches.layers.heads._settings import (
    HOST_VARIABLE,
    SHARE_VARIABLE,
    SIGMAS_VARIABLE,
)
from genesis_lab.patches.layers.heads._target import TargetHead

logger = logging.getLogger("vllm.genesis_lab")
NO_ROOM = f"{_reserves.NO_ROOM} of the 4-bit copy; list the patch by its id to insist"


def _log_change(added_bytes: int, started: float) -> None:
    # `fit` reads this line, since vLLM's own figure for the weights comes before it.
    logger.info(
        "genesis-lab: the cheap heads changed the weights by %+.2f GiB, in %.1f s.",
        added_bytes / _memory.GIB,
        time.monotonic() - started,
    )


class CheapHeads:
    """The state of GL4 and GL5 in one worker."""

    def __init__(self) -> None:
        self.settings: dict[str, Mapping[str, Any]] = {}
        # By id, why a patch does not run, or None if it does.
        self.reasons: dict[str, str | None] = {}
        self.target: TargetHead | None = None
        self.draft_head: Head | None = None
        self.copies = Copies()
        self._bytes_on_host = 0

    @property
    def running_ids(self) -> list[str]:
        return [patch_id for patch_id, reason in self.reasons.items() if reason is None]

    def attach(self, runner: GPUModelRunner) -> None:
        started = time.monotonic()
        self._named_ids = resolve(os.environ).named
        for patch_id, attach in ("GL4", self._attach_draft), ("GL5", self._attach_shortlist):
            if patch_id not in self.settings:
                continue
            try:
                self._check_server(patch_id, runner)
                attach(runner, self.settings[patch_id])
                self.reasons[patch_id] = None
            except UnsuitableError as error:
                self.reasons[patch_id] = str(error)
        if self.running_ids:
            _log_change(self.copies.nbytes - self._bytes_on_host, started)

    def _check_server(self, patch_id: str, runner: GPUModelRunner) -> None:
        if runner.sampler is None:
            raise UnsuitableError("this worker samples no tokens")
        if runner.lora_config is not None:
            raise UnsuitableError("a LoRA adapter may change the output head")
        if loading.weights_may_change(runner.vllm_config):
            raise UnsuitableError("sleep mode or weight transfer is on")
        if envs.VLLM_BATCH_INVARIANT:
            raise UnsuitableError("batch invariance is on")
        is_named = patch_id in self._named_ids
        if current_platform.is_cpu():
            if is_named:
                return
            raise UnsuitableError("it is slower on a CPU, where it runs only if listed by its id")
        if not (current_platform.is_cuda() and current_platform.has_device_capability(80)):
            raise UnsuitableError("its kernels need an NVIDIA GPU from Ampere on")
        has_room = _memory.free_bytes(runner.device) >= _memory.MIN_FREE_BYTES
        if not _memory.on_every_rank(has_room or is_named or self.copies.nbytes > 0):
            raise UnsuitableError(NO_ROOM)

    def _attach_draft(self, runner: GPUModelRunner, settings: Mapping[str, Any]) -> None:
        drafter = runner.get_draft_model()
        if drafter is None:
            raise UnsuitableError("no model drafts")
        head = find_head(drafter)
        _draft.attach(head, self.copies.get(head), self._hot_tokens(runner, head, settings))
        self.draft_head = head

    def _hot_tokens(
        self, runner: GPUModelRunner, draft_head: Head, settings: Mapping[str, Any]
    ) -> rough.HotTokens | None:
        """Returns tokens that follow the target's logits, or None if the drafter must score all."""
        try:
            head = find_head(runner.get_model())
        except UnsuitableError:
            return None
        has_same_ids = (
            head.layer.org_vocab_size == draft_head.layer.org_vocab_size
            and head.layer.tp_size == draft_head.layer.tp_size
            and getattr(runner.get_draft_model(), "draft_id_to_target_id", None) is None
        )
        if not has_same_ids or settings[SHARE_VARIABLE] == 1:
            return None
        self.target = TargetHead(runner, head)
        self.target.hot = rough.HotTokens(len(head.weight), settings[SHARE_VARIABLE], runner.device)
        return self.target.hot

    def _attach_shortlist(self, runner: GPUModelRunner, settings: Mapping[str, Any]) -> None:
        if reason := why_sampler_reads_all_logits(runner):
            raise UnsuitableError(reason)
        head = find_head(runner.get_model())
        self.target = self.target or TargetHead(runner, head)
        self.target.use_shortlists(self.copies.get(head), settings[SIGMAS_VARIABLE])
        if not settings[HOST_VARIABLE]:
            return
        if reason := self._why_head_must_stay(runner, head):
            logger.warning("genesis-lab: GL5 leaves the original head where it is: %s.", reason)
        else:
            loading.move_to_host(head.layer.weight)
            self.target.is_on_host = True
            self._bytes_on_host = head.layer.weight.nbytes

    def _why_head_must_stay(self, runner: GPUModelRunner, head: Head) -> str | None:
        if not (head.weight.is_cuda and is_uva_available()):
            return "no GPU can read pinned host memory here"
        drafter = runner.get_draft_model()
        if drafter is None or self.draft_head is not None:
            return None
        if any(weight is head.layer.weight for weight in drafter.parameters()):
            return "without GL4, the drafter would read all of it for every draft"
        return None

    def may_step_aside(self) -> bool:
        """Returns whether the copies take memory that only a preset asked for."""
        is_named = any(patch_id in self._named_ids for patch_id in self.running_ids)
        return not (self._bytes_on_host or is_named)

    def step_aside(self) -> int:
        """Gives both heads back to stock, and returns the bytes that this frees."""
        started = time.monotonic()
        freed_bytes = self.copies.nbytes
        for patch_id in self.running_ids:
            self.reasons[patch_id] = NO_ROOM
            applicability.record_step_aside(patch_id, NO_ROOM)
        if self.target is not None:
            self.target.head.restore_stock()
        if self.draft_head is not None:
            self.draft_head.restore_stock()
        self.target = None
        self.draft_head = None
        self.copies = Copies()
        gc.collect()
        torch.cuda.empty_cache()
        _log_change(-freed_bytes, started)
        return freed_bytes

    def warm_up(self, vllm_config: VllmConfig) -> None:
        """Compiles the target's kernels. Capturing the drafter's graphs compiles the others."""
        if self.target is not None:
            for num_rows in ops.ROW_TILES:
                self.target.warm_up(num_rows)


heads = CheapHeads()


def enable(patch_id: str, settings: Mapping[str, Any]) -> None:
    """Switches GL4 or GL5 on for the model that this process will load."""
    if not heads.settings:
        _hook_runner()
        _hook_cache_sizing()
        warm_up.register(heads.warm_up)
    heads.settings[patch_id] = settings


def inapplicable_reason(patch_id: str) -> str | None:
    return heads.reasons.get(patch_id, "it needs vLLM's second model runner, which is the default")


def _hook_runner() -> None:
    # By its end a drafter has dropped its own tables, so this is past the peak of loading.
    @around(GPUModelRunner, "load_model")
    def load_model(
        stock: Callable[..., None], runner: GPUModelRunner, *args: Any, **kwargs: Any
    ) -> None:
        stock(runner, *args, **kwargs)
        with torch.no_grad():
            heads.attach(runner)

    @around(GPUModelRunner, "sample")
    def sample(
        stock: Callable[..., Any],
        runner: GPUModelRunner,
        hidden_states: torch.Tensor,
        input_batch: InputBatch,
        grammar_output: GrammarOutput | None,
    ) -> Any:
        if heads.target is None:
            return stock(runner, hidden_states, input_batch, grammar_output)
        heads.target.step = SamplingStep(runner, input_batch, grammar_output)
        try:
            return stock(runner, hidden_states, input_batch, grammar_output)
        finally:
            heads.target.step = None

    @around(GPUModelRunner, "on_target_weights_replaced")
    def on_target_weights_replaced(stock: Callable[..., None], runner: GPUModelRunner) -> None:
        stock(runner)
        heads.copies.refresh()


def _hook_cache_sizing() -> None:
    # A CPU's worker has a method of its own, and never gets here.
    @around(Worker, "determine_available_memory")
    def determine_available_memory(stock: Callable[..., int], worker: Worker) -> int:
        if not heads.running_ids:
            return stock(worker)
        torch.cuda.reset_peak_memory_stats(worker.device)
        cache_bytes = stock(worker)
        has_room = _memory.spare_bytes(worker, cache_bytes) >= 0
        if _memory.on_every_rank(has_room or not heads.may_step_aside()):
            return cache_bytes
        freed_bytes = heads.step_aside()
        is_fixed = worker.cache_config.kv_cache_memory_bytes
        return cache_bytes if is_fixed else cache_bytes + freed_bytes
