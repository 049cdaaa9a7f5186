"""Why P14 is retired: no kernel follows the ids left in the tail of a block table's row."""

import pytest
import torch

from tests.patches.attention.turboquant import one_layer
from tests.patches.attention.turboquant.one_layer import DEVICE, PAGE


@pytest.mark.parametrize("patches", [(), ("P40", "P67")], ids=["stock", "ours"])
def test_turboquant_ignores_the_tail(backend_with, config, workspace, patches):
    requests = [(1, PAGE), (1, 3)]
    backend = backend_with(*patches)
    clean, _, _ = one_layer.outputs(backend, config, requests)
    stale, _, _ = one_layer.outputs(backend, config, requests, second_pages=0xFF)
    assert clean.isfinite().all() and torch.equal(stale, clean)


def test_triton_attention_ignores_the_tail():
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    torch.manual_seed(0)
    with torch.device(DEVICE):
        query, (keys, values) = torch.randn(1, 2, 64).half(), torch.randn(2, 2, PAGE, 1, 64).half()
        starts, lengths, table = (torch.tensor(x).int() for x in ([0, 1], [PAGE], [[0, 1]]))

    def attend():
        out = torch.empty_like(query)
        sizes = starts, 1, lengths, 2 * PAGE
        unified_attention(
            query, keys, values, out, *sizes, 0.1, True, (-1, -1), table, 0, *[None] * 3
        )
        return out

    clean = attend()
    keys[1] = values[1] = torch.nan
    assert torch.equal(attend(), clean)
