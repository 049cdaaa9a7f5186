"""PN26b and P67c in a layer of vLLM's backend."""

import pytest

from genesis_lab.overlay import engagement
from tests.patches.attention.turboquant.one_layer import relative_error, run_step

SPREAD = {"key_spread": 8}
PREFIXES = {"PN26b": "GENESIS_PN26_SPARSE_V", "P67c": "GENESIS_P67_SPARSE_V"}


@pytest.mark.parametrize(("patch", "query_len"), [("PN26b", 1), ("P67c", 2)])
@pytest.mark.parametrize(
    ("tunables", "skips"),
    [
        ({"THRESHOLD": "0", "MIN_CTX": "0"}, False),
        ({"THRESHOLD": "1"}, False),
        ({"THRESHOLD": "1", "MIN_CTX": "0"}, True),
        ({"THRESHOLD": "0", "SCALE_FACTOR": "1e6", "MIN_CTX": "0"}, True),
    ],
    ids=str,
)
def test_skips_are_what_counts_as_engaged(
    backend_with, config, monkeypatch, patch, query_len, tunables, skips
):
    monkeypatch.setattr("genesis_kernels.attention.split.fill_gpu", lambda *_: 1)
    variables = {f"{PREFIXES[patch]}_{name}": value for name, value in tunables.items()}
    backend = backend_with(patch, VLLM_TQ_DECODE_BLOCK_KV="16", **variables)
    # A second tile of two tokens, which is unlikely to hold any row's largest weight.
    out, expected, engaged = run_step(backend, config, [(query_len, 18)], **SPREAD)
    assert (patch in engaged) == skips
    if skips:
        assert engagement.totals()[f"{patch} tiles seen"] == 2 * engagement.totals()[patch] == 2
    else:
        assert relative_error(out, expected) < 5e-3
