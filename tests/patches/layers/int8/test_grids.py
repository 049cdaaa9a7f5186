import pytest

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.server import synthetic
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.attention.turboquant.one_layer import DEVICE

PRODUCT, SWITCH = all_kernels()["int8-product"], all_kernels()["int8-switch"]
SHAPES_35B = PRODUCT.shapes(ModelShape(synthetic.MODELS[synthetic.SHAPE_35B_INT4], ranks=2))


def test_the_shapes_are_those_that_a_rank_looks_up():
    assert {"outputs": 6144, "inputs": 2048} in SHAPES_35B
    assert SHAPES_35B[-2:] == [
        {"outputs": 512, "inputs": 2048, "experts": 256, "used": 8},
        {"outputs": 2048, "inputs": 256, "experts": 256, "used": 8},
    ]


@pytest.mark.parametrize("sizes", [SHAPES_35B[0], SHAPES_35B[-1]], ids=["dense", "experts"])
def test_other_tiles_meet_the_reference(sizes):
    kernel = PRODUCT(PRODUCT.miniature(sizes | {"rows": 4128}), None, DEVICE)
    layer = kernel.draw()
    out = kernel.run(layer, kernel.default() | {"tile_outputs": 64})
    assert worst_row_error(out, kernel.reference(layer)) < kernel.tolerance


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [SHAPES_35B[0], *SHAPES_35B[-2:]], ids=["dense", "up", "down"])
def test_marlin_and_int8_do_the_same_work(sizes):
    kernel = SWITCH(sizes | {"rows": 256}, None, DEVICE)
    layer = kernel.draw()
    expected = kernel.reference(layer)
    assert worst_row_error(kernel.run(layer, {"int8": False}), expected) < 1e-2
    assert worst_row_error(kernel.run(layer, {"int8": True}), expected) < kernel.tolerance
