"""PN26 against vLLM's solver."""

from unittest import mock

import pytest
import torch

from genesis_lab.patches.attention.turboquant.codebook import HEAD_SIZES, UNIT_CENTROIDS


@pytest.mark.parametrize("head_size", [*HEAD_SIZES, 96])
@pytest.mark.parametrize("bits", UNIT_CENTROIDS)
def test_a_ready_codebook_is_the_solvers_in_every_bit(backend_with, head_size, bits):
    from vllm.model_executor.layers.quantization.turboquant import centroids
    from vllm.v1.attention.backends import turboquant_attn

    def codebook_and_solves():
        centroids.get_centroids.cache_clear()
        with mock.patch.object(
            centroids, "solve_lloyd_max", wraps=centroids.solve_lloyd_max
        ) as spy:
            return turboquant_attn.get_centroids(head_size, bits), spy.call_count

    solved, stock_solves = codebook_and_solves()
    backend_with("PN57")
    ready, our_solves = codebook_and_solves()
    assert (stock_solves, our_solves) == (1, int(head_size not in HEAD_SIZES))
    assert ready.dtype == solved.dtype and torch.equal(ready, solved)
