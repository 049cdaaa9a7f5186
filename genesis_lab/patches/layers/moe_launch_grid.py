"""The two matmuls of vLLM's Triton mixture of experts, which P24 launches."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
import triton.language as tl

from genesis_lab.catalogue.kernel import Kernel, Knob, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.layers import _block_fp8, _tiles
from genesis_lab.patches.layers._block_fp8 import BLOCK_SIZE, ScaledMatrix
from genesis_lab.patches.layers._token_alignment import TokenAlignment, align

TILE_ROWS = (16, 32, 64, 128)


class Routing(NamedTuple):
    topk_ids: torch.Tensor
    alignment_by_tile_rows: dict[int, TokenAlignment]


class MixtureOfExperts(Kernel):
    name = "moe"
    knobs: ClassVar[Mapping[str, Knob]] = {
        "tile_outputs": Knob((16, 32, 64, 128, 256), grid=(32, 64, 128)),
        "tile_rows": Knob(TILE_ROWS, grid=(16,)),
        "tile_inputs": Knob((32, 64, 128, 256), grid=(64, 128, 256)),
        "warps": Knob((1, 2, 4, 8), grid=(2, 4, 8)),
        "stages": Knob((1, 2, 3, 4, 5, 6), grid=(2, 3, 4, 5)),
    }
    patches = ("P24",)
    formats = ("bf16", "fp8")
    tolerance = 1e-2

    def __init__(self, shape: Shape, context: int | None, device: str) -> None:
        super().__init__(shape, context, device)
        import vllm.model_executor.layers.fused_moe.fused_moe as fused_moe

        self.fused_moe = fused_moe
        self.is_fp8 = shape["format"] == "fp8"
        self.block_shape = [BLOCK_SIZE, BLOCK_SIZE] if self.is_fp8 else None
        self.dtype = torch.float16 if device == "cpu" else torch.bfloat16
        self.num_tokens = shape["rows"]
        self.num_experts = shape["experts"]
        self.top_k = shape["used"]
        hidden, width = shape["hidden"], shape["width"]
        self.up_weight = self._random_matrix((self.num_experts, 2 * width, hidden), BLOCK_SIZE)
        self.down_weight = self._random_matrix((self.num_experts, hidden, width), BLOCK_SIZE)
        self.up_input = self._random_matrix((self.num_tokens, hidden), block_rows=1)
        self.down_input = self._random_matrix((self.num_tokens * self.top_k, width), block_rows=1)
        self.topk_weights = torch.rand(self.num_tokens, self.top_k, device=device) + 0.5
        self.next_expert = 0

    def _random_matrix(self, shape: tuple[int, ...], block_rows: int) -> ScaledMatrix:
        if self.is_fp8:
            return _block_fp8.random_matrix(shape, block_rows=block_rows, device=self.device)
        return ScaledMatrix(torch.randn(shape, device=self.device, dtype=self.dtype).div_(8), None)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        num_experts, top_k, width = model.experts()
        hidden = model.size("hidden_size")
        return [{"experts": num_experts, "used": top_k, "width": width, "hidden": hidden}]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        small = {"experts": 16, "used": 2, "width": BLOCK_SIZE, "hidden": 2 * BLOCK_SIZE}
        return shape | small | {"rows": min(shape["rows"], 4)}

    def _stock_config(self) -> dict[str, Any]:
        """Returns the launch config that vLLM would choose for this shape."""
        dtype_name = "fp8_w8a8" if self.is_fp8 else None
        if self.device == "cuda":
            config = self.fused_moe.try_get_optimal_moe_config(
                self.up_weight.values.shape,
                self.down_weight.values.shape,
                self.top_k,
                dtype_name,
                self.num_tokens,
                self.block_shape,
            )
        else:
            # The heuristic alone, since vLLM looks up its tuned files by the name of a GPU.
            config = self.fused_moe.get_default_config(
                M=self.num_tokens,
                E=self.num_experts,
                N=self.shape["width"],
                K=self.shape["hidden"],
                topk=self.top_k,
                dtype=dtype_name,
                block_shape=self.block_shape,
            )
        return dict(config)

    def default(self) -> Settings:
        return _tiles.from_vllm_config(self._stock_config())

    def draw(self) -> Routing:
        """Routes the tokens to the experts that come next in turn. This part is not timed."""
        num_pairs = self.num_tokens * self.top_k
        pair_ids = torch.arange(num_pairs).view(self.num_tokens, self.top_k)
        topk_ids = (pair_ids + self.next_expert) % self.num_experts
        self.next_expert += num_pairs
        alignments = {
            tile_rows: align(topk_ids, tile_rows, self.num_experts, self.device)
            for tile_rows in TILE_ROWS
        }
        return Routing(topk_ids, alignments)

    def run(self, inputs: Routing, settings: Settings) -> tuple[torch.Tensor, torch.Tensor]:
        config = self._stock_config() | _tiles.to_vllm_config(settings)
        alignment = inputs.alignment_by_tile_rows[int(settings["tile_rows"])]

        def matmul(activations: ScaledMatrix, weight: ScaledMatrix, is_down: bool) -> torch.Tensor:
            out_shape = (self.num_tokens, self.top_k, weight.values.shape[1])
            out = torch.empty(out_shape, dtype=self.dtype, device=self.device)
            self.fused_moe.invoke_fused_moe_triton_kernel(
                A=activations.values,
                B=weight.values,
                C=out,
                A_scale=activations.scales,
                B_scale=weight.scales,
                topk_weights=self.topk_weights,
                sorted_token_ids=alignment.sorted_token_ids,
                expert_ids=alignment.expert_ids,
                num_tokens_post_padded=alignment.num_tokens_post_padded,
                mul_routed_weight=is_down,
                top_k=1 if is_down else self.top_k,
                config=config,
                compute_type=tl.float16 if self.dtype == torch.float16 else tl.bfloat16,
                use_fp8_w8a8=self.is_fp8,
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=False,
                block_shape=self.block_shape,
            )
            return out

        up = matmul(self.up_input, self.up_weight, is_down=False)
        down = matmul(self.down_input, self.down_weight, is_down=True)
        return up, down

    def reference(self, inputs: Routing) -> tuple[torch.Tensor, torch.Tensor]:
        topk_ids = inputs.topk_ids.to(self.device)

        def matmul(activations: ScaledMatrix, weight: ScaledMatrix) -> torch.Tensor:
            rows = _block_fp8.dequantise(activations, block_rows=1)
            rows = rows.view(self.num_tokens, -1, rows.shape[1]).expand(*topk_ids.shape, -1)
            out = rows.new_empty(*topk_ids.shape, weight.values.shape[1])
            for expert in topk_ids.unique().tolist():
                scales = None if weight.scales is None else weight.scales[expert]
                expert_weight = ScaledMatrix(weight.values[expert].float(), scales)
                matrix = _block_fp8.dequantise(expert_weight, block_rows=BLOCK_SIZE)
                out[topk_ids == expert] = rows[topk_ids == expert] @ matrix.T
            return out

        up = matmul(self.up_input, self.up_weight)
        down = matmul(self.down_input, self.down_weight) * self.topk_weights[..., None]
        return up, down

    def bytes_read(self) -> int:
        active_experts = min(self.num_tokens * self.top_k, self.num_experts)
        bytes_per_expert = self.up_weight.values[0].nbytes + self.down_weight.values[0].nbytes
        return int(active_experts * bytes_per_expert)


KERNEL = MixtureOfExperts
