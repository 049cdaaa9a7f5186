"""P38 against vLLM's real backend, one layer at a time."""

import copy

import pytest
import torch

from tests.patches.attention.turboquant.one_layer import (
    DEVICE,
    relative_error,
    run_step,
    step_errors,
)

# The longest context here is 32 tokens, so these select the direct and the windowed path.
DIRECT = {}
WINDOWS = {"GENESIS_P38_DIRECT_ROWS": "0"}


@pytest.mark.parametrize(
    "requests",
    [[(6, 27)], [(7, 7), (5, 5)], [(1, 9), (6, 6), (9, 30), (5, 17)]],
    ids=["continued", "first steps", "mixed"],
)
def test_windows_give_stocks_output(backend_with, config, low_continuation_threshold, requests):
    stock_out = run_step(backend_with(), config, requests).out
    our_out, _, engaged = run_step(backend_with("P38", **WINDOWS), config, requests)
    assert relative_error(our_out, stock_out) < 8e-3
    assert ("P38" in engaged) == any(1 < query_len < seq_len for query_len, seq_len in requests)


def test_few_new_tokens_read_the_cache_directly(backend_with, config):
    errors, engaged = step_errors(backend_with("P38", "P67", **DIRECT), config, [(4, 9), (6, 27)])
    assert max(errors) < 5e-3
    assert engaged == {"P38", "P67"}


def reserved_mib(backend, config, workspace, max_model_len):
    """Returns the workspace for one attention layer of the 27B shape, at 4,128 tokens per step."""
    from vllm.v1.kv_cache_interface import AttentionSpec

    config = copy.deepcopy(config)
    config.model_config.max_model_len = max_model_len
    config.model_config.get_num_attention_heads = lambda _: 24
    config.scheduler_config.max_num_batched_tokens = 4128
    spec = AttentionSpec(block_size=64, num_kv_heads=4, head_size=256, dtype=torch.uint8)
    workspace._current_workspaces[0] = None
    backend.get_builder_cls()(spec, ["layer"], config, torch.device(DEVICE))
    return workspace._current_workspaces[0].numel() / 2**20


def test_stocks_reservation_grows_with_the_context_and_ours_does_not(
    backend_with, config, workspace
):
    max_model_lens = 65_536, 262_144
    assert [
        reserved_mib(backend_with(), config, workspace, max_len) for max_len in max_model_lens
    ] == [256, 1024]
    shorter, longer = (
        reserved_mib(backend_with("P38"), config, workspace, max_len) for max_len in max_model_lens
    )
    assert shorter == longer < 128
