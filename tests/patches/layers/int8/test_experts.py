"""vLLM's own mixture of experts, with GL7 under its two products."""

import pytest
import torch
from vllm import _custom_ops
from vllm.model_executor.layers.fused_moe.experts import marlin_moe
from vllm.model_executor.layers.quantization.utils import marlin_utils_test
from vllm.scalar_type import scalar_types

from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement
from genesis_lab.patches.layers._token_alignment import align
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.attention.turboquant.one_layer import DEVICE

NUM_EXPERTS, TOP_K, HIDDEN, WIDTH, TOKENS = 3, 2, 256, 128, 70
DTYPE = torch.float16 if DEVICE == "cpu" else torch.bfloat16


class Experts(torch.nn.Module):
    def __init__(self, weight_type):
        super().__init__()
        torch.manual_seed(0)
        self.weight_type = weight_type
        self.up, self.up_plain = self._pack("w13", HIDDEN, 2 * WIDTH)
        self.down, self.down_plain = self._pack("w2", WIDTH, HIDDEN)
        self.x = torch.randn(TOKENS, HIDDEN, device=DEVICE).to(DTYPE)
        scores = torch.rand(TOKENS, NUM_EXPERTS, device=DEVICE)
        self.topk_weights, self.topk_ids = scores.topk(TOP_K)

    def _pack(self, name, inputs, outputs):
        has_zero_points = self.weight_type == scalar_types.uint4
        utils = marlin_utils_test
        quantise = utils.awq_marlin_quantize if has_zero_points else utils.marlin_quantize
        weights = (torch.randn(NUM_EXPERTS, inputs, outputs, device=DEVICE) / 16).to(DTYPE)
        by_expert = (quantise(weight, self.weight_type, 64) for weight in weights)
        plain, codes, *others = map(torch.stack, zip(*by_expert, strict=True))
        self.register_parameter(name, torch.nn.Parameter(codes, requires_grad=False))
        return (codes, *others, None), plain.float()

    def forward(self, tile_rows=64):
        def activate(_, out, gate_up, **routing):
            out.copy_(torch.nn.functional.silu(gate_up[:, :WIDTH]) * gate_up[:, WIDTH:])

        alignment = align(self.topk_ids.cpu(), tile_rows, NUM_EXPERTS, DEVICE)
        return marlin_moe._fused_marlin_moe(
            hidden_states=self.x,
            w1=self.up[0],
            w2=self.down[0],
            bias1=None,
            bias2=None,
            w1_scale=self.up[1],
            w2_scale=self.down[1],
            w1_zeros=self.up[2],
            w2_zeros=self.down[2],
            topk_weights=self.topk_weights,
            num_topk=TOP_K,
            quant_type=self.weight_type,
            apply_router_weight_on_input=False,
            expert_map=None,
            block_size_m=tile_rows,
            activation_func=activate,
            **alignment._asdict(),
        )

    def expected(self):
        gate, up = torch.einsum("th,tkhw->tkw", self.x.float(), self.up_plain[self.topk_ids]).chunk(
            2, dim=2
        )
        activated = torch.nn.functional.silu(gate) * up * self.topk_weights[..., None]
        return torch.einsum("tkw,tkwh->tkh", activated, self.down_plain[self.topk_ids]).flatten(
            0, 1
        )


@pytest.fixture
def prepared(calibrated, monkeypatch):
    if DEVICE == "cpu":
        # Only calibration and short steps reach it, and their results are not read here.
        monkeypatch.setattr(
            _custom_ops, "moe_wna16_marlin_gemm", lambda x, out, *_, **__: out.zero_()
        )
        monkeypatch.setattr(marlin_moe, "get_marlin_workspace", lambda device: None)

    def prepare(weight_type=scalar_types.uint4b8, **options):
        experts = Experts(weight_type)
        _, left_out = calibrated(LoadedModel((experts,), None), experts, **options)
        return experts, left_out

    return prepare


@pytest.mark.parametrize("weight_type", [scalar_types.uint4b8, scalar_types.uint4], ids=str)
def test_each_pair_gets_its_own_experts_plain_product(prepared, weight_type):
    experts, _ = prepared(weight_type, GENESIS_GL7_MIN_ROWS="32")
    assert worst_row_error(experts(), experts.expected()) < 3e-2
    assert engagement.totals()["GL7"] == 2


def test_experts_with_few_rows_each_stay_on_marlin_unless_the_table_says(prepared):
    up = {"outputs": 2 * WIDTH, "inputs": HIDDEN, "experts": NUM_EXPERTS, "used": TOP_K}
    experts, _ = prepared(table=[("int8-switch", up | {"rows": TOKENS}, {"int8": True})])
    experts()
    assert engagement.totals()["GL7"] == 1
    experts(tile_rows=48)
    assert engagement.totals()["GL7"] == 1


def test_8_bit_experts_stay_on_marlin(prepared):
    experts, left_out = prepared(scalar_types.uint8b128, GENESIS_GL7_MIN_ROWS="32")
    experts()
    assert left_out == {"their weights are not INT4": 2}
    assert "GL7" not in engagement.totals()
