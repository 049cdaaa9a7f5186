"""P40, P65 and P67 against vLLM's real backend, one layer at a time."""

import pytest

from tests.patches.attention.turboquant.one_layer import (
    DEVICE,
    PRESET,
    relative_error,
    run_step,
    step_errors,
)


@pytest.mark.parametrize(
    ("patches", "is_right"), [((), False), (("P67",), True), (("P65",), True)], ids=str
)
def test_verification_when_the_hosts_length_is_stale(backend_with, config, patches, is_right):
    """Under a captured graph or async scheduling, only the device knows the true length."""
    (error,), engaged = step_errors(backend_with(*patches), config, [(4, 10)], host_seq_lens=[13])
    if is_right:
        assert error < 5e-3
    else:
        assert error > 0.1
    assert engaged == set(patches)


@pytest.mark.parametrize(
    ("patches", "requests", "expected_engaged"),
    [
        (["P40"], [(1, 18), (1, 5)], {"P40"}),
        (["P40"], [(4, 9)], set()),
        (["P67"], [(1, 9)], {"P67"}),
        (["P67"], [(4, 18), (1, 5), (2, 7)], {"P67"}),
        # Decode rows ahead of a continued prefill, which stock routes and our kernel reads for.
        (["P40"], [(1, 9), (6, 11)], {"P40"}),
        (["P67"], [(1, 9), (6, 11)], {"P67"}),
        (["P40", "P67"], [(4, 9), (1, 5), (6, 11)], {"P67"}),
    ],
    ids=str,
)
def test_each_patch_takes_its_own_requests(
    backend_with, config, patches, requests, expected_engaged
):
    errors, engaged = step_errors(backend_with(*patches), config, requests)
    assert max(errors) < 5e-3
    assert engaged == expected_engaged


@pytest.mark.parametrize("preset", ["turboquant_k8v4", "turboquant_4bit_nc", PRESET])
def test_a_long_continuation_over_our_pages_matches_stock(
    backend_with, config, low_continuation_threshold, preset
):
    if DEVICE == "cpu" and preset == "turboquant_k8v4":
        pytest.skip("the interpreter rounds stock's FP8 keys wrongly; GL2's test covers ours")
    stock_out = run_step(backend_with(), config, [(6, 27)], preset=preset).out
    our_out = run_step(backend_with("P40"), config, [(6, 27)], preset=preset).out
    assert relative_error(our_out, stock_out) < 5e-3


def test_p40_replaces_stocks_program_for_each_query_head(backend_with, config, monkeypatch):
    from vllm.v1.attention.backends import turboquant_attn

    kernel = turboquant_attn.triton_turboquant_decode_attention
    calls = []
    monkeypatch.setattr(
        turboquant_attn,
        "triton_turboquant_decode_attention",
        lambda **arguments: calls.append(1) or kernel(**arguments),
    )
    step_errors(backend_with(), config, [(1, 5)])
    assert len(calls) == 1
    step_errors(backend_with("P40"), config, [(1, 5)])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("patches", "query_len", "mode"),
    [
        ((), 4, "FULL_AND_PIECEWISE"),
        (("P67",), 4, "FULL_AND_PIECEWISE"),
        (("P65",), 4, "PIECEWISE"),
        (("P65",), 1, "FULL_AND_PIECEWISE"),
    ],
    ids=str,
)
def test_graph_mode_of_an_uncompiled_model(backend_with, config, patches, query_len, mode):
    from vllm.config import CompilationConfig

    support = backend_with(*patches).get_builder_cls().get_cudagraph_support(config, None)
    graphs = CompilationConfig(
        mode=0, cudagraph_mode="FULL_AND_PIECEWISE", splitting_ops=[], use_breakable_cudagraph=True
    )
    assert graphs.resolve_cudagraph_mode_and_sizes(support, "TURBOQUANT", query_len).name == mode


def test_a_head_size_beyond_the_kernel_points_to_p65(backend_with):
    with pytest.raises(RuntimeError, match=r"head size 1024 .* Use P65"):
        backend_with("P67").get_impl_cls()(8, 1024, 1.0, 2, kv_cache_dtype=PRESET)
