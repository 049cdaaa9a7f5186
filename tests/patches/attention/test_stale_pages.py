"""Why P14 is retired: no kernel follows the ids left in the tail of a block table's row."""

import pytest
import torch

from tests.patches.attention.turboquant import one_layer
from tests.patches.attention.turboquant.one_layer import BLOCK_SIZE, DEVICE


@pytest.mark.parametrize("patches", [(), ("P40", "P67")], ids=["stock", "ours"])
def test_turboquant_ignores_the_tail(backend_with, config, workspace, patches):
    requests = [(1, BLOCK_SIZE), (1, 3)]
    backend = backend_with(*patches)
    clean = one_layer.run_step(backend, config, requests).out
    stale = one_layer.run_step(backend, config, requests, second_block_fill=0xFF).out
    assert clean.isfinite().all() and torch.equal(stale, clean)


def test_triton_attention_ignores_the_tail():
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    torch.manual_seed(0)
    with torch.device(DEVICE):
        query = torch.randn(1, 2, 64).half()
        keys, values = torch.randn(2, 2, BLOCK_SIZE, 1, 64).half()
        query_start_loc = torch.tensor([0, 1]).int()
        seq_lens = torch.tensor([BLOCK_SIZE]).int()
        block_table = torch.tensor([[0, 1]]).int()

    def attend():
        out = torch.empty_like(query)
        unified_attention(
            query,
            keys,
            values,
            out,
            cu_seqlens_q=query_start_loc,
            max_seqlen_q=1,
            seqused_k=seq_lens,
            max_seqlen_k=2 * BLOCK_SIZE,
            softmax_scale=0.1,
            causal=True,
            window_size=(-1, -1),
            block_table=block_table,
            softcap=0,
            q_descale=None,
            k_descale=None,
            v_descale=None,
        )
        return out

    clean = attend()
    keys[1] = values[1] = torch.nan
    assert torch.equal(attend(), clean)
