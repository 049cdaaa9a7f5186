"""Widens vLLM's config to the longest block, so that all that verifies drafts makes room for it.

The drafter, the grid of CUDA graphs and the warm-up's largest batch keep the user's own depth.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from vllm.config import VllmConfig

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay.hooks import around, temporarily
from genesis_lab.patches.speculation import one_state
from genesis_lab.patches.speculation._device import why_not_on_this_device
from genesis_lab.patches.speculation._memory import NEEDS_MEMORY, GdnStates, why_not_by_preset
from genesis_lab.patches.speculation.context._lengths import (
    EXACT_ACCEPTANCE,
    long_lengths,
    max_requests,
)

# In `additional_config`, which reaches every process.
KEY = "genesis_context_drafts"
METHODS = ("mtp", "dflash", "draft_model", "eagle", "eagle3")
# vLLM's warm-up decodes several of the longest blocks.
MIN_MODEL_LEN = 256
MIN_STEP_TOKENS = 128


class Blocks(NamedTuple):
    """The numbers of drafts that a server's steps verify."""

    drafter_depth: int
    long_lengths: tuple[int, ...]


def blocks(vllm_config: VllmConfig) -> Blocks | None:
    """Returns the server's blocks, or None if GL8 leaves it to stock."""
    decision = vllm_config.additional_config.get(KEY, {})
    if "drafter_depth" not in decision:
        return None
    return Blocks(decision["drafter_depth"], tuple(decision["long_lengths"]))


def inapplicable_reason(vllm_config: VllmConfig) -> str | None:
    decision = vllm_config.additional_config.get(KEY, {"reason": "speculation is off"})
    return decision.get("reason")  # type: ignore[no-any-return]


def _why_not(config: VllmConfig) -> str | None:
    speculation = config.speculative_config
    parallel = config.parallel_config
    if speculation.method not in METHODS or speculation.use_multi_module_mtp():
        return "drafts come from neither single-module MTP, DFlash, EAGLE nor a draft model"
    if speculation.rejection_sample_method not in EXACT_ACCEPTANCE:
        return f"{speculation.rejection_sample_method} acceptance would keep wrong copies"
    if speculation.enable_adaptive_verification or speculation.uses_dynamic_speculative_decoding():
        return "the speculative config already varies the number of drafts"
    if speculation.prefill_context_kv_only:
        return "this server never drafts"
    if config.watermark_config is not None or parallel.enable_batch_sharded_sampling:
        return "sampling is watermarked, or sharded over ranks"
    other_ranks = (
        parallel.pipeline_parallel_size,
        parallel.data_parallel_size,
        parallel.prefill_context_parallel_size,
    )
    if max(other_ranks) > 1:
        return "pipeline, data or prefill context parallelism is on"
    if config.scheduler_config.scheduler_cls is not None:
        return "the server has a scheduler of its own"
    if config.model_config.max_model_len < MIN_MODEL_LEN:
        return f"the context is under {MIN_MODEL_LEN} tokens"
    if config.scheduler_config.max_num_batched_tokens < MIN_STEP_TOKENS:
        return f"a step is under {MIN_STEP_TOKENS} tokens"
    has_states = config.model_config.is_hybrid or config.model_config.is_attention_free
    if has_states and (reason := one_state.why_inapplicable(config)):
        return f"each draft would take a state, since GL13 does not apply: {reason}"
    return why_not_on_this_device()


def _why_not_by_preset(config: VllmConfig, depth: int, longest: int) -> str | None:
    model, cache = config.model_config, config.cache_config
    if not model.is_hybrid:
        return NEEDS_MEMORY
    shape = ModelShape(model.hf_text_config.to_dict(), config.parallel_config.tensor_parallel_size)
    states = GdnStates(
        shape, model.dtype.itemsize, cache.mamba_ssm_cache_dtype, cache.enable_prefix_caching
    )
    return why_not_by_preset(states, depth, longest)


def _decide(config: VllmConfig, max_drafts: int) -> dict[str, object]:
    if reason := _why_not(config):
        return {"reason": reason}
    if config.model_config.is_hybrid:
        max_drafts = min(max_drafts, one_state.MAX_DRAFTS)
    depth = config.speculative_config.num_speculative_tokens
    if not (lengths := long_lengths(depth, max_drafts)):
        return {"reason": f"the drafter already proposes {depth} tokens"}
    is_named = "GL8" in resolve(os.environ).named
    if not is_named and (reason := _why_not_by_preset(config, depth, lengths[-1])):
        return {"reason": f"{reason}; list GL8 by its id to run it"}
    return {"drafter_depth": depth, "long_lengths": list(lengths)}


def at_drafter_depth(vllm_config: VllmConfig) -> AbstractContextManager[None]:
    """Shows the user's own number of drafts to what reads the config inside it."""
    depth = vllm_config.additional_config[KEY]["drafter_depth"]
    return temporarily(vllm_config.speculative_config, "num_speculative_tokens", depth)


def install(max_drafts: int) -> None:
    @around(VllmConfig, "__post_init__")
    def post_init(stock: Callable[..., None], config: VllmConfig) -> None:
        # vLLM runs this again for each copy, such as a drafter's, which keeps the first decision.
        is_first = KEY not in config.additional_config
        if is_first and config.speculative_config is not None and config.model_config is not None:
            config.additional_config = config.additional_config | {KEY: _decide(config, max_drafts)}
        stock(config)
        if is_first and (own := blocks(config)):
            config.speculative_config.num_speculative_tokens = own.long_lengths[-1]

    @around(VllmConfig, "get_decode_cudagraph_query_lens")
    def capture_each_length(
        stock: Callable[..., dict[int, int]], config: VllmConfig, decode_query_len: int
    ) -> dict[int, int]:
        if not (own := blocks(config)):
            return stock(config, decode_query_len)
        other_rows = decode_query_len - config.num_speculative_tokens
        max_num_seqs = config.scheduler_config.max_num_seqs
        return {own.drafter_depth + other_rows: max_num_seqs} | {
            length + other_rows: min(max_requests(length), max_num_seqs)
            for length in own.long_lengths
        }

    @around(VllmConfig, "_split_cudagraph_capture_sizes")
    def split_capture_sizes(
        stock: Callable[..., None], config: VllmConfig, is_legacy: bool, query_lens: dict[int, int]
    ) -> None:
        if own := blocks(config):
            # A draft model reads one more row than the target, and no graph may pass the largest.
            other_rows = 1 + config.speculative_config.max_num_new_slots_for_drafting
            query_lens = query_lens | {
                length + other_rows: query_lens[length + 1] for length in own.long_lengths
            }
        stock(config, is_legacy, query_lens)
