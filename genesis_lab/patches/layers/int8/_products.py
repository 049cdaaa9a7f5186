"""Takes the products of long steps from Marlin.

The hooks lie below the custom ops that torch.compile keeps whole. So a compiled graph is stock's,
and each step chooses as it runs. A layer is known by the address of its codes.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from vllm import _custom_ops
from vllm.scalar_type import ScalarType, scalar_types

from genesis_kernels.int8 import ops
from genesis_kernels.int8.marlin import MarlinWeight
from genesis_lab.catalogue.kernel import Shape
from genesis_lab.overlay import engagement
from genesis_lab.patches.layers.int8._layers import EXPERT_TILE_ROWS, Layer

INT4_TYPE_IDS = (scalar_types.uint4.id, scalar_types.uint4b8.id)


class Product(NamedTuple):
    """One call of Marlin, as an observer sees it."""

    x: torch.Tensor
    weight: MarlinWeight
    bias: torch.Tensor | None
    # Its shape in a tuning table, without the rows.
    sizes: Shape
    # Whether a column of `x` is the same channel in every row. Between experts it is not.
    has_shared_channels: bool = True
    # Why it must stay on Marlin, or None.
    obstacle: str | None = None


class _DenseCall(NamedTuple):
    """The first arguments of `torch.ops._C.marlin_gemm`."""

    x: torch.Tensor
    out: torch.Tensor | None
    codes: torch.Tensor
    bias: torch.Tensor | None
    scales: torch.Tensor
    global_scale: torch.Tensor | None
    zero_points: torch.Tensor | None
    workspace: torch.Tensor
    type_id: int
    rows: int


_ROWS_ARGUMENT = _DenseCall._fields.index("rows")


def _describe(
    codes: torch.Tensor, scales: torch.Tensor, zero_points: torch.Tensor | None, type_id: int
) -> tuple[MarlinWeight, Shape, str | None]:
    """Returns a call's weight, its sizes, and why it is not covered."""
    has_zero_points = zero_points is not None and zero_points.numel() > 0
    weight = MarlinWeight(codes, scales, zero_points if has_zero_points else None)
    sizes = {"outputs": weight.num_outputs, "inputs": weight.num_inputs}
    return weight, sizes, None if type_id in INT4_TYPE_IDS else "their weights are not INT4"


class Products:
    """The layers that GL7 serves in one worker, and the hooks that reach them."""

    def __init__(self) -> None:
        self.layers: dict[int, Layer] = {}
        self._observer: Callable[[Product], None] | None = None
        # No layer takes a shorter step.
        self._min_rows = sys.maxsize
        self._min_expert_rows = sys.maxsize

    def add(self, layer: Layer) -> None:
        self.layers[layer.int8.weight.codes.data_ptr()] = layer
        if layer.has_experts:
            self._min_expert_rows = min(self._min_expert_rows, layer.min_rows)
        else:
            self._min_rows = min(self._min_rows, layer.min_rows)

    def give_back(self) -> None:
        """Returns every layer to Marlin, also for whoever holds one."""
        for layer in self.layers.values():
            layer.min_rows = sys.maxsize

    def hook_marlin(self) -> None:
        """Without `around`, since a short step pays for each frame on its way to Marlin."""
        stock_dense = torch.ops._C.marlin_gemm
        stock_experts = _custom_ops.moe_wna16_marlin_gemm

        def dense(*args: Any) -> torch.Tensor:
            if args[_ROWS_ARGUMENT] < self._min_rows and not self._observer:
                return stock_dense(*args)
            return self._dense(stock_dense, *args)

        def experts(*args: Any, **options: Any) -> torch.Tensor:
            if options["size_m"] < self._min_expert_rows and not self._observer:
                return stock_experts(*args, **options)
            return self._experts(stock_experts, *args, **options)

        torch.ops._C.marlin_gemm = dense
        _custom_ops.moe_wna16_marlin_gemm = experts

    @contextlib.contextmanager
    def observed_by(self, observer: Callable[[Product], None]) -> Iterator[None]:
        """Inside it, every product is shown to the observer. Use it before any layer is added."""
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    def _taker(self, codes: torch.Tensor, rows: int) -> Layer | None:
        layer = self.layers.get(codes.data_ptr())
        if layer is None or not layer.takes(rows):
            return None
        engagement.count("GL7")
        return layer

    def _dense(self, stock: Callable[..., torch.Tensor], *args: Any) -> torch.Tensor:
        call = _DenseCall(*args[: len(_DenseCall._fields)])
        if self._observer:
            weight, sizes, obstacle = _describe(
                call.codes, call.scales, call.zero_points, call.type_id
            )
            self._observer(Product(call.x, weight, call.bias, sizes, obstacle=obstacle))
        elif call.out is None and (layer := self._taker(call.codes, call.rows)):
            return layer.int8.linear(call.x, layer.tiles(call.rows), call.bias)
        return stock(*args)

    def _experts(
        self,
        stock: Callable[..., torch.Tensor],
        x: torch.Tensor,
        out: torch.Tensor | None,
        codes: torch.Tensor,
        bias: torch.Tensor | None,
        scales: torch.Tensor,
        global_scale: torch.Tensor | None,
        zero_points: torch.Tensor | None,
        workspace: torch.Tensor,
        sorted_token_ids: torch.Tensor,
        expert_ids: torch.Tensor,
        num_tokens_past_padded: torch.Tensor,
        topk_weights: torch.Tensor,
        *,
        moe_block_size: int,
        top_k: int,
        mul_topk_weights: bool,
        b_q_type: ScalarType,
        **options: Any,
    ) -> torch.Tensor:
        num_tokens, experts_per_token = topk_weights.shape
        if self._observer:
            weight, sizes, obstacle = _describe(codes, scales, zero_points, b_q_type.id)
            sizes |= {"experts": weight.num_experts, "used": experts_per_token}
            if bias is not None:
                obstacle = "they are experts with a bias"
            self._observer(Product(x, weight, bias, sizes, top_k > 1, obstacle))
        elif (
            out is not None
            and moe_block_size == EXPERT_TILE_ROWS
            and (layer := self._taker(codes, num_tokens))
        ):
            routing = ops.Routing(
                sorted_pairs=sorted_token_ids,
                tile_experts=expert_ids,
                num_sorted=num_tokens_past_padded,
                tile_rows=moe_block_size,
                top_k=top_k,
                pair_weights=topk_weights if mul_topk_weights else None,
            )
            layer.int8.experts(x, routing, out, layer.tiles(num_tokens))
            return out
        return stock(
            x,
            out,
            codes,
            bias,
            scales,
            global_scale,
            zero_points,
            workspace,
            sorted_token_ids,
            expert_ids,
            num_tokens_past_padded,
            topk_weights,
            moe_block_size=moe_block_size,
            top_k=top_k,
            mul_topk_weights=mul_topk_weights,
            b_q_type=b_q_type,
            **options,
        )
