import pytest
import torch
from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_test
from vllm.scalar_type import scalar_types

from genesis_kernels.int8 import ops, reference
from genesis_kernels.int8.marlin import MarlinWeight
from genesis_lab.patches.layers._token_alignment import align
from genesis_lab.studies.tuning.workers.checking import poisoned_allocations, worst_row_error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float16, torch.bfloat16] if DEVICE == "cuda" else [torch.float16]
TILES = ops.Tiles()
# Of the worst row. Rounding both operands leaves about 1%.
TOLERANCE = 1.5e-2


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    torch.manual_seed(0)
    with poisoned_allocations():
        yield


def pack(weight, group_size=64, has_zero_points=False):
    """Returns vLLM's packing of [outputs, inputs], and the float32 weights that it stands for."""
    if has_zero_points:
        packed = marlin_utils_test.awq_marlin_quantize(weight.T, scalar_types.uint4, group_size)
    else:
        packed = marlin_utils_test.marlin_quantize(weight.T, scalar_types.uint4b8, group_size)
    return MarlinWeight(*packed[1:]), packed[0].T.float()


def draw(*shape, dtype=torch.float16, std=1.0):
    return (torch.randn(shape, device=DEVICE) * std).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("inputs", "group_size", "has_zero_points"),
    [(512, 128, False), (320, 64, True), (256, 32, True), (192, -1, False), (128, 128, True)],
)
def test_the_product_is_the_references(dtype, inputs, group_size, has_zero_points):
    weight, plain = pack(draw(192, inputs, dtype=dtype, std=0.05), group_size, has_zero_points)
    assert worst_row_error(reference.dequantise(weight), plain) < torch.finfo(dtype).eps
    x = draw(5, inputs, dtype=dtype)
    layer = ops.Int8Layer(weight)
    out = layer.linear(x, TILES)
    assert worst_row_error(out, x.float() @ plain.T) < TOLERANCE

    codes, scales = layer.quantise(x)
    # A word holds one code from each quarter of a block.
    codes = codes.view(5, -1, ops.BLOCK // 4, 4).transpose(2, 3).flatten(1)
    rounded = reference.round_rotated(x, layer.factors, ops.BLOCK)
    expected_codes = 127 * rounded / rounded.abs().amax(1, keepdim=True)
    assert (codes - expected_codes).abs().max() < 1.01
    assert (codes == expected_codes.round()).float().mean() > 0.9
    assert (scales > 0).all()


@pytest.mark.parametrize("is_gated", [False, True])
def test_slabs_tiles_and_a_bias_change_nothing(monkeypatch, is_gated):
    weight, plain = pack(draw(640, 256, std=0.05))
    x, bias = draw(70, 512)[:, :256], draw(640)
    expected = x.float() @ plain.T + bias
    if is_gated:
        gate, up = expected.chunk(2, dim=1)
        expected = torch.nn.functional.silu(gate) * up
    layer = ops.Int8Layer(weight)
    bias = marlin_utils.marlin_permute_bias(bias)
    whole = layer.linear(x, TILES, bias, is_gated)
    assert worst_row_error(whole, expected) < TOLERANCE
    monkeypatch.setattr(ops, "MAX_SLAB_BYTES", 256 * 256)
    layer = ops.Int8Layer(weight)
    assert torch.equal(layer.linear(x, ops.Tiles(64, 256, 64), bias, is_gated), whole)


def test_a_long_row_is_rounded_in_chunks_as_a_short_one_is_whole(monkeypatch):
    weight, _ = pack(draw(64, 33 * ops.BLOCK + 64, std=0.05))
    x = draw(3, weight.num_inputs)
    whole = ops.Int8Layer(weight).quantise(x)
    monkeypatch.setattr(ops, "MAX_BLOCKS_IN_REGISTERS", 16)
    assert all(map(torch.equal, ops.Int8Layer(weight).quantise(x), whole))


def test_a_second_call_may_have_other_rows_and_another_alignment():
    layer = ops.Int8Layer(pack(draw(64, 256, std=0.05))[0])
    wide = draw(17, 259)
    expected = layer.linear(wide[:16, 3:].contiguous(), TILES)
    assert torch.equal(layer.linear(wide[:, 3:], TILES)[:16], expected)
    assert torch.equal(layer.linear(wide[:1, 3:], TILES), expected[:1])


def test_no_row_changes_another():
    layer = ops.Int8Layer(pack(draw(64, 256, std=0.05))[0])
    x = draw(5, 256)
    alone = layer.linear(x[:1], TILES)
    x[1], x[2], x[3, 7], x[4, 9] = 0, 1000 * x[2], torch.inf, torch.nan
    together = layer.linear(x, TILES)
    assert torch.equal(together[:1], alone)
    assert not together[1].any() and together[2].isfinite().all()


def test_equalising_and_rotating_each_tame_an_outlier():
    weight, plain = pack(draw(128, 512, std=0.05))
    x = draw(8, 512)
    x[:, 3] *= 200
    # The strong channel is nearly ignored, as a model's often are.
    plain[:, 3] = 0
    weight, plain = pack(plain.half())
    exact = x.float() @ plain.T
    naive = reference.round_rows(x.float()) @ plain.T
    rotated = ops.Int8Layer(weight).linear(x, TILES)
    equalised = ops.Int8Layer(weight, x.float().norm(dim=0)).linear(x, TILES)
    errors = [float((out - exact).norm() / exact.norm()) for out in (naive, rotated, equalised)]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]


@pytest.mark.parametrize("size", [0, 1e-30, 1e30, torch.inf, torch.nan])
@pytest.mark.parametrize("channels", [slice(0, 3), slice(None)], ids=["some", "all"])
def test_any_calibration_leaves_a_usable_product(size, channels):
    weight, plain = pack(draw(64, 256, std=0.05))
    channel_sizes = torch.ones(256, device=DEVICE)
    channel_sizes[channels] = size
    x = draw(3, 256)
    out = ops.Int8Layer(weight, channel_sizes).linear(x, TILES)
    assert worst_row_error(out, x.float() @ plain.T) < 4 * TOLERANCE


def test_outputs_of_very_different_sizes_are_each_right():
    sizes = torch.logspace(-3, 0, 64, device=DEVICE)[:, None]
    weight, plain = pack((draw(64, 256) * sizes).half())
    weight.scales[:, 0] = plain[0] = 0
    x = draw(64, 256)
    out = ops.Int8Layer(weight).linear(x, TILES)
    assert not out[:, 0].any()
    assert worst_row_error(out.T[1:], plain[1:] @ x.float().T) < 2 * TOLERANCE


def test_experts_in_several_slabs_write_only_their_own_pairs(monkeypatch):
    monkeypatch.setattr(ops, "MAX_SLAB_BYTES", 2 * 64 * 256)
    weights, plains = zip(*(pack(draw(64, 256, std=0.05)) for _ in range(3)), strict=True)
    codes, scales, _ = zip(*weights, strict=True)
    layer = ops.Int8Layer(MarlinWeight(torch.stack(codes), torch.stack(scales)))
    x = draw(4, 256)
    topk_ids = torch.tensor([[0, 2], [2, 1], [3, 0], [1, 2]])
    sorted_pairs, tile_experts, num_sorted = align(topk_ids, 16, 3, DEVICE)
    # Under expert parallelism, another rank's expert is -1.
    tile_experts[tile_experts == 3] = -1
    out = torch.zeros(8, 64, dtype=x.dtype, device=DEVICE)
    layer.experts(x, ops.Routing(sorted_pairs, tile_experts, num_sorted, 16, 2), out, TILES)
    for pair, expert in enumerate(topk_ids.flatten().tolist()):
        if expert == 3:
            assert not out[pair].any()
        else:
            assert worst_row_error(out[pair], plains[expert] @ x[pair // 2].float()) < TOLERANCE
