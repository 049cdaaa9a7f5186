"""Tuning tables and P18b, at the launches that a layer really makes."""

import pytest

from genesis_kernels.attention import programs
from genesis_lab.overlay import tuned
from genesis_lab.overlay.hooks import around_launch
from tests.patches.attention.turboquant.one_layer import HEAD_SIZE, NUM_HEADS, PRESET, step_errors

SHAPE = {
    "format": PRESET,
    "heads": NUM_HEADS,
    "kv_heads": 1,
    "head_size": HEAD_SIZE,
    "rows": 4,
}
TABLE = [("tq-attention", SHAPE, {"tile_tokens": 16, "warps": 2, "stages": 2})]


@pytest.fixture
def launches(backend_with, monkeypatch):
    """Records the tile, warps and stages of each launch, of stock's kernel or ours."""
    from vllm.v1.attention.ops import triton_turboquant_decode

    recorded = []

    def record_launch(launch, *args, **options):
        tile = options.get("BLOCK_KV") or options["TILE"].TOKENS
        recorded.append((tile, options["num_warps"], options["num_stages"]))
        launch(*args, **options)

    monkeypatch.setattr(programs, "attend_split", programs.attend_split)
    around_launch(programs, "attend_split")(record_launch)
    around_launch(triton_turboquant_decode, "_tq_decode_stage1")(record_launch)
    return recorded


@pytest.mark.parametrize(
    ("patches", "variables", "launch", "expected_engaged"),
    [
        ((), {}, (4, 1, 1), set()),
        ((), {"BLOCK_KV": "8", "NUM_WARPS": "4", "NUM_STAGES": "2"}, (8, 4, 2), {"P18b"}),
        (("P40",), {}, (16, 2, 2), {"P40"}),
        (("P40",), {"BLOCK_KV": "32", "NUM_STAGES": "1"}, (32, 2, 1), {"P40", "P18b"}),
        # Too small a tile for a tensor core.
        (("P40",), {"BLOCK_KV": "8"}, (16, 2, 2), {"P40"}),
    ],
    # Workers must agree on the ids, and a set's order differs between processes.
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_variables_come_before_the_table(
    backend_with, config, launches, patches, variables, launch, expected_engaged
):
    variables = {f"VLLM_TQ_DECODE_{name}": value for name, value in variables.items()}
    (error,), engaged = step_errors(
        backend_with(*patches, table=TABLE, **variables), config, [(1, 21)]
    )
    assert error < 5e-3
    assert (launches, engaged) == ([launch], expected_engaged)


def test_pn26bs_own_launch_is_for_single_token_steps(backend_with, config, launches):
    variables = {"GENESIS_PN26_SPARSE_V_BLOCK_KV": "32", "GENESIS_PN26_SPARSE_V_NUM_WARPS": "4"}
    backend = backend_with("PN26b", "P67", table=TABLE, **variables)
    decode_errors, _ = step_errors(backend, config, [(1, 21)])
    verify_errors, _ = step_errors(backend, config, [(3, 21)])
    errors = decode_errors + verify_errors
    assert launches == [(32, 4, 2), (16, 2, 2)] and max(errors) < 5e-3


@pytest.mark.parametrize("num_splits", [1, 3])
def test_p67_cuts_the_context_into_the_splits_asked_for(
    backend_with, config, monkeypatch, num_splits
):
    backend = backend_with("P67", GENESIS_P67_NUM_KV_SPLITS=str(num_splits))
    grids = []
    kernel = programs.attend_split

    class GridRecorder:
        def __getitem__(self, grid):
            grids.append(grid)
            return kernel[grid]

    monkeypatch.setattr(programs, "attend_split", GridRecorder())
    (error,), _ = step_errors(backend, config, [(3, 30)])
    # One more program for each request serves it if it is not split.
    assert error < 5e-3 and grids[0][1] == num_splits + 1


def test_the_receipt_says_where_each_setting_came_from(backend_with, config):
    backend = backend_with("P67", table=TABLE, VLLM_TQ_DECODE_NUM_WARPS="8")
    step_errors(backend, config, [(3, 9)])
    assert tuned.lookups() == [
        {
            "kernel": "tq-attention",
            "card": "card",
            "source": "user",
            "shape": SHAPE,
            "settings": {"tile_tokens": 16, "warps": 8, "stages": 2},
            "forced": ["warps"],
        }
    ]
