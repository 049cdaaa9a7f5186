"""After the warm-up at boot, no step needs another variant of our kernels."""

import itertools
import random
from types import SimpleNamespace

import pytest
import torch

from genesis_kernels.gdn import prefill as gdn
from genesis_kernels.gdn.samples import random_tokens
from genesis_kernels.swiglu import in_place
from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import engagement, tuned, warm_up
from tests.patches.attention.turboquant import variants
from tests.patches.attention.turboquant.one_layer import DEVICE, PRESET

# One attention layer of the 27B.
HEADS, KV_HEADS, SIZE, PAGE = 24, 4, 256, 64
PAGES, MAX_REQUESTS, VERIFY_ROWS, STEPS = 12, 24, 4, 60
UNTOUCHED = 0x11
on_the_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="compares launches without compiling them")


def tuned_for(rows, **settings):
    shape = {"format": PRESET, "heads": HEADS, "kv_heads": KV_HEADS, "head_size": SIZE}
    return "tq-attention", shape | {"rows": rows}, settings


# Windows of two pages, so that short contexts have several.
RECOMMENDED = ("P40", "P67", "P38"), {"GENESIS_P38_WINDOW_MIB": "0.5"}
PLANS = {
    "recommended": RECOMMENDED,
    "stock's prefill": (("P40",), {}),
    "tuned": (
        ("P40", "P67", "P38"),
        {
            "table": [tuned_for(1, stages=5), tuned_for(3, warps=8), tuned_for(50, tile_tokens=32)],
            "GENESIS_P38_DIRECT_ROWS": "200",
            "GENESIS_P67_NUM_KV_SPLITS": "200",
        },
    ),
    "sparse": (("P40", "P67", "P38", "PN26b", "P67c"), {"GENESIS_PN26_SPARSE_V_NUM_WARPS": "8"}),
}


class ServedLayer:
    """A layer of vLLM's backend, registered as a model's would be."""

    def __init__(self, backend, config, preset):
        from vllm.v1.kv_cache_interface import AttentionSpec

        self.dtype = torch.bfloat16
        self.impl = backend.get_impl_cls()(HEADS, SIZE, SIZE**-0.5, KV_HEADS, kv_cache_dtype=preset)
        # Padded pages, as beside another kind of layer.
        shape = PAGES, PAGE + 16, KV_HEADS, SlotLayout.of(preset, SIZE).size
        padded = torch.full(shape, UNTOUCHED, dtype=torch.uint8, device=DEVICE)
        self.kv_cache = padded[:, :PAGE].transpose(1, 2)
        spec = AttentionSpec(
            block_size=PAGE, num_kv_heads=KV_HEADS, head_size=SIZE, dtype=torch.uint8
        )
        self.builder = backend.get_builder_cls()(spec, ["layer"], config, torch.device(DEVICE))

    def step(self, requests):
        """Stores and attends for (rows, length) requests."""
        from vllm.v1.attention.backend import CommonAttentionMetadata

        rows, lengths = zip(*requests, strict=True)
        starts = torch.tensor([0, *itertools.accumulate(rows)], dtype=torch.int32)
        lengths, tokens = torch.tensor(lengths, dtype=torch.int32), sum(rows)
        # Neither its rows nor the slots start at a round address.
        table = torch.zeros(len(requests), PAGES + 1, dtype=torch.int32, device=DEVICE)
        slots = torch.arange(tokens + tokens % 2, device=DEVICE).remainder(PAGE)[-tokens:]
        common = CommonAttentionMetadata(
            query_start_loc=starts.to(DEVICE),
            query_start_loc_cpu=starts,
            seq_lens=lengths.to(DEVICE),
            seq_lens_cpu_upper_bound=lengths,
            num_reqs=len(requests),
            num_actual_tokens=tokens,
            max_query_len=max(rows),
            max_seq_len=int(lengths.max()),
            block_table_tensor=table,
            slot_mapping=slots,
        )
        fused = torch.empty(tokens, HEADS + 2 * KV_HEADS, SIZE, dtype=self.dtype, device=DEVICE)
        query, key, value = fused.split([HEADS, KV_HEADS, KV_HEADS], dim=1)
        batch = self.builder.build(common_prefix_len=0, common_attn_metadata=common)
        self.impl.do_kv_cache_update(self, key, value, self.kv_cache, slots)
        output = query.new_empty(query.shape)
        self.impl.forward(self, query, key, value, self.kv_cache, batch, output=output)


def random_steps():
    """Decoding requests, and behind them new prompts and continued ones, short and long."""
    draw = random.Random(0)
    for _ in range(STEPS):
        most_rows = draw.randint(1, VERIFY_ROWS)
        decodes = draw.choice([0, 1, 1, 2, 3, 7, MAX_REQUESTS - 2])
        requests = [(draw.randint(1, most_rows), draw.randint(5, 700)) for _ in range(decodes)]
        for _ in range(draw.randint(0 if decodes else 1, 2)):
            rows = draw.choice([draw.randint(5, 20), draw.randint(5, 128), draw.randint(129, 220)])
            requests.append((rows, rows + draw.choice([0, 1, 128, 301, draw.randint(1, 500)])))
        yield requests


@pytest.fixture
def strict(monkeypatch):
    """A warm-up that fails then raises its error, which a boot would only log."""

    def reraise(*_, **__):
        raise

    monkeypatch.setattr(warm_up.logger, "warning", reraise)


@pytest.fixture
def served(backend_with, config, workspace, strict, monkeypatch):
    """Gives the layer of a server with these patches, and the variants launched so far."""
    from vllm.v1.attention.backends import turboquant_attn

    def no_attention(query, *_, **__):
        return torch.empty(query.shape[1], len(query))

    if DEVICE == "cpu":
        # No kernel runs, so torch's share of the work can go too.
        monkeypatch.setattr(reference, "plain", no_attention)
        monkeypatch.setattr(
            turboquant_attn.F, "scaled_dot_product_attention", lambda q, *_, **__: q
        )
    monkeypatch.setattr(config.scheduler_config, "max_num_seqs", MAX_REQUESTS)

    def boot(patches, variables, preset=PRESET):
        layer = ServedLayer(backend_with(*patches, **variables), config, preset)
        monkeypatch.setitem(config.compilation_config.static_forward_context, "layer", layer)
        return layer, variants.record(monkeypatch)

    return boot


def new_variants_while_serving(layer, found):
    at_boot = set(found)
    for requests in random_steps():
        layer.step(requests)
    return found - at_boot


@on_the_cpu
@pytest.mark.parametrize(
    ("plan", "preset"), [*((plan, PRESET) for plan in PLANS), ("recommended", "turboquant_k8v4")]
)
def test_serving_reaches_no_variant_that_the_warm_up_missed(served, config, plan, preset):
    layer, found = served(*PLANS[plan], preset)
    warm_up.run(config)
    assert not new_variants_while_serving(layer, found)


@on_the_cpu
def test_the_warm_up_compiles_just_what_serving_would(served, config):
    layer, found = served(*RECOMMENDED)
    unwarmed = new_variants_while_serving(layer, found)
    kernels = {"_store_token", "rotate", "attend_split", "merge_splits", "_expand_tile", "_merge"}
    assert {kernel for kernel, _ in unwarmed} == kernels
    warm_up.run(config)
    assert found == unwarmed


@pytest.mark.gpu
def test_nothing_compiles_after_the_warm_up_on_a_gpu(served, config):
    layer, found = served(*RECOMMENDED)
    warm_up.run(config)
    assert "attend_split" in dict(found) and (layer.kv_cache == UNTOUCHED).all()
    assert not new_variants_while_serving(layer, found)
    torch.cuda.synchronize()


@on_the_cpu
def test_gl2s_store_is_warmed_without_our_pages(served, config, monkeypatch):
    from vllm.v1.attention.ops import triton_turboquant_decode

    layer, found = served(["GL2"], {}, "turboquant_k8v4")
    monkeypatch.setattr(triton_turboquant_decode, "_FP8_E4B15", {0: 1})
    warm_up.run(config)
    assert {kernel for kernel, _ in found} == {"_store_slot"}
    assert "_store_slot" not in dict(new_variants_while_serving(layer, found))


def test_the_warm_up_leaves_no_trace(backend_with, config, workspace, strict, monkeypatch):
    """Here the kernels really run."""
    monkeypatch.setattr(config.scheduler_config, "max_num_seqs", 1)
    variables = {"GENESIS_P38_DIRECT_ROWS": "1", "VLLM_TQ_DECODE_NUM_STAGES": "3"}
    backend = backend_with("P40", "P38", "PN26", "PN26b", **variables)
    shape = 2, 16, 1, SlotLayout.of(PRESET, 64).size
    cache = torch.full(shape, UNTOUCHED, dtype=torch.uint8, device=DEVICE).transpose(1, 2)
    impl = backend.get_impl_cls()(1, 64, 1.0, 1, kv_cache_dtype=PRESET)
    layer = SimpleNamespace(impl=impl, kv_cache=cache, dtype=torch.float16)
    monkeypatch.setitem(config.compilation_config.static_forward_context, "layer", layer)
    before = engagement.totals()
    warm_up.run(config)
    assert (cache == UNTOUCHED).all() and not hasattr(layer, "_tq_centroids")
    assert engagement.totals() == before and not tuned.used()


@on_the_cpu
def test_the_fold_has_one_variant_a_width(switch_on, config, monkeypatch):
    from genesis_lab.patches.layers import _swiglu_op

    monkeypatch.setattr(_swiglu_op, "enabled", set())
    monkeypatch.setattr(_swiglu_op, "widths", {1024, 17408})
    switch_on("PN12")
    found = variants.record(monkeypatch)
    warm_up.run(config)
    assert len(found) == 2
    for rows, width in itertools.product([1, 512, 513], _swiglu_op.widths):
        in_place.silu_and_mul_(torch.empty(rows, 2 * width, dtype=config.model_config.dtype))
    assert len(found) == 2


@on_the_cpu
def test_gdn_prefill_has_only_the_variants_of_vllms_own_warm_up(monkeypatch):
    """That launches one sequence of 64 tokens, with and without a checkpoint."""
    found = variants.record(monkeypatch)

    def prefill(lengths, decodes_ahead):
        tokens = random_tokens(
            decodes_ahead + sum(lengths), 1, 3, 32, 32, dtype=torch.bfloat16, device="cpu"
        )
        starts = [*[0] * decodes_ahead, 0, *itertools.accumulate(lengths)]
        starts = torch.tensor(starts, dtype=torch.int32)[decodes_ahead:]
        states = torch.zeros(len(lengths), 3, 32, 32)
        own_tokens = [each[decodes_ahead:] for each in tokens]
        for checkpoint in (None, (states, starts[:-1])):
            gdn.prefill(*own_tokens, starts, states, scale=1.0, checkpoint=checkpoint)

    prefill([64], 0)
    at_boot = set(found)
    for lengths, decodes_ahead in itertools.product([[1], [33, 7], [5] * 16], [0, 1, 3]):
        prefill(lengths, decodes_ahead)
    assert found == at_boot


@pytest.mark.parametrize("is_cuda", [True, False])
def test_a_cuda_worker_warms_up_once_and_boots_though_that_fails(switch_on, monkeypatch, is_cuda):
    from vllm.platforms import current_platform
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    events = []

    def out_of_memory(vllm_config):
        events.append(vllm_config)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(
        WorkerWrapperBase, "initialize_from_config", lambda *_: events.append("cache")
    )
    monkeypatch.setattr(current_platform, "is_cuda", lambda: is_cuda)
    for each in (out_of_memory, out_of_memory, lambda _: events.append("next")):
        warm_up.register(each)
    WorkerWrapperBase.initialize_from_config(SimpleNamespace(vllm_config="config"), [])
    assert events == (["cache", "config", "next"] if is_cuda else ["cache"])
