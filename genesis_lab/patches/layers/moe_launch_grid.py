"""The two matrix products of vLLM's Triton mixture of experts, which P24 launches."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import triton.language as tl

from genesis_lab.catalogue.kernel import Kernel, Knob, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.layers import _block_fp8, _tiles
from genesis_lab.patches.layers._block_fp8 import BLOCK

TILE_ROWS = (16, 32, 64, 128)


def _grouped(chosen: torch.Tensor, tile_rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The (token, expert) pairs in whole tiles of one expert each, and each tile's expert."""
    pairs: list[int] = []
    experts = []
    for expert in chosen.unique().tolist():
        own = (chosen.flatten() == expert).nonzero().flatten().tolist()
        pairs += own + [chosen.numel()] * (-len(own) % tile_rows)
        experts += [expert] * -(-len(own) // tile_rows)
    return torch.tensor(pairs), torch.tensor(experts)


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
        import vllm.model_executor.layers.fused_moe.fused_moe as stock

        self.vllm, self.fp8 = stock, shape["format"] == "fp8"
        self.dtype = torch.float16 if device == "cpu" else torch.bfloat16
        rows, used, hidden, width = (shape[key] for key in ("rows", "used", "hidden", "width"))
        sizes = (2 * width, hidden), (hidden, width)
        self.weights = [self._matrix((shape["experts"], *size), BLOCK) for size in sizes]
        self.batches = [self._matrix(size, 1) for size in ((rows, hidden), (rows * used, width))]
        self.shares = torch.rand(rows, used, device=device) + 0.5
        self.next_expert = 0

    def _matrix(self, size: tuple[int, ...], block_rows: int) -> tuple[torch.Tensor, Any]:
        if self.fp8:
            return _block_fp8.draw(*size, block_rows=block_rows, device=self.device)
        return torch.randn(size, device=self.device, dtype=self.dtype).div_(8), None

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        experts, used, width = model.experts()
        hidden = model.size("hidden_size")
        return [{"experts": experts, "used": used, "width": width, "hidden": hidden}]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        small = {"experts": 16, "used": 2, "width": BLOCK, "hidden": 2 * BLOCK}
        return shape | small | {"rows": min(shape["rows"], 4)}

    def _config(self) -> dict[str, Any]:
        rows, experts, used = (self.shape[key] for key in ("rows", "experts", "used"))
        (up, _), (down, _) = self.weights
        kind, block = ("fp8_w8a8", [BLOCK, BLOCK]) if self.fp8 else (None, None)
        if self.device == "cuda":
            config = self.vllm.try_get_optimal_moe_config(
                up.shape, down.shape, used, kind, rows, block
            )
        else:
            # The rule alone, since vLLM's tuned files go by the name of a card.
            sizes = down.shape[2], up.shape[2]
            config = self.vllm.get_default_config(rows, experts, *sizes, used, kind, block)
        return dict(config)

    def default(self) -> Settings:
        return _tiles.from_vllm(self._config())

    def draw(self) -> Any:
        """The experts that come next in turn. Routing is not timed, so it is done here."""
        rows, used, experts = (self.shape[key] for key in ("rows", "used", "experts"))
        chosen = (torch.arange(rows * used).view(rows, used) + self.next_expert) % experts
        self.next_expert += rows * used
        routes = {}
        for tile_rows in TILE_ROWS:
            pairs, owners = _grouped(chosen, tile_rows)
            # vLLM does not group a batch that uses under a quarter of the experts.
            sparse = 4 * rows * used <= experts
            route = pairs, chosen.flatten() if sparse else owners, torch.tensor([len(pairs)])
            on_device = [part.int().to(self.device) for part in route]
            routes[tile_rows] = None if sparse else on_device[0], *on_device[1:]
        return chosen, routes

    def run(self, inputs: Any, settings: Settings) -> Any:
        chosen, routes = inputs
        config, results = self._config() | _tiles.for_vllm(settings), []
        for down, (batch, weight) in enumerate(zip(self.batches, self.weights, strict=True)):
            out = torch.empty(
                *chosen.shape, weight[0].shape[1], dtype=self.dtype, device=self.device
            )
            self.vllm.invoke_fused_moe_triton_kernel(
                *(batch[0], weight[0], out, batch[1], weight[1], self.shares),
                *routes[settings["tile_rows"]],
                mul_routed_weight=bool(down),
                top_k=1 if down else chosen.shape[1],
                config=config,
                compute_type=tl.float16 if self.dtype == torch.float16 else tl.bfloat16,
                use_fp8_w8a8=self.fp8,
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=False,
                block_shape=[BLOCK] * 2 if self.fp8 else None,
            )
            results.append(out)
        return tuple(results)

    def reference(self, inputs: Any) -> Any:
        chosen, results = inputs[0].to(self.device), []
        for (batch, scales), (weight, weight_scales) in zip(
            self.batches, self.weights, strict=True
        ):
            rows = _block_fp8.expand(batch, scales, 1) if self.fp8 else batch.float()
            rows = rows.view(len(chosen), -1, rows.shape[1]).expand(*chosen.shape, -1)
            out = rows.new_empty(*chosen.shape, weight.shape[1])
            for expert in chosen.unique().tolist():
                matrix = weight[expert].float()
                if self.fp8:
                    matrix = _block_fp8.expand(matrix, weight_scales[expert], BLOCK)
                out[chosen == expert] = rows[chosen == expert] @ matrix.T
            results.append(out)
        return results[0], results[1] * self.shares[..., None]

    def bytes_read(self) -> int:
        touched = min(self.shape["rows"] * self.shape["used"], self.shape["experts"])
        return int(touched * sum(weight[0].nbytes for weight, _ in self.weights))


KERNEL = MixtureOfExperts
