"""Our GDN prefill kernel. A shape's rows are the tokens of one step of one sequence."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import torch

from genesis_kernels.gdn import prefill, reference
from genesis_kernels.gdn.samples import Tokens, random_tokens
from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError

SIZES = ("key_heads", "heads", "key_size", "value_size")


class GdnPrefill(Kernel):
    name = "gdn-prefill"
    knobs: ClassVar[Mapping[str, Knob]] = {
        # vLLM asks for checkpoints at multiples of 64 tokens, which must lie between chunks.
        "chunk_tokens": Knob((16, 32, 64), grid=(32, 64)),
        "state_rows": Knob((16, 32, 64, 128), grid=(32, 64, 128)),
        "warps": Knob((1, 2, 4, 8), grid=(2, 4, 8)),
        "stages": Knob((1, 2, 3, 4, 5), grid=(2, 3, 4)),
    }
    patches = ("PN59",)
    rows = (4096,)
    # The state and two more operands are rounded to bfloat16 in every chunk, as in stock's.
    tolerance = 3e-2

    def __init__(self, shape: Shape, context: int | None, device: str) -> None:
        super().__init__(shape, context, device)
        dtype = torch.float16 if device == "cpu" else torch.bfloat16
        sizes = [shape[key] for key in SIZES]
        # Three short, so that every check sees a partial chunk.
        length = max(shape["rows"] - 3, 1)
        self.tokens = random_tokens(length, *sizes, dtype=dtype, device=device)
        self.starts = torch.tensor([0, length], dtype=torch.int32, device=device)
        self.state = torch.randn(1, sizes[1], sizes[3], sizes[2], device=device)
        self.scale = shape["key_size"] ** -0.5

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        if not model.has("linear_num_value_heads"):
            raise InputError("it has no GDN layers.")
        sizes = model.gdn()
        if not {*sizes[2:]} <= {*prefill.HEAD_SIZES}:
            raise InputError(f"its GDN heads are not of a size in {prefill.HEAD_SIZES}.")
        return [dict(zip(SIZES, sizes, strict=True))]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        return shape | {"key_heads": 1, "heads": 2, "rows": min(shape["rows"], 100)}

    def default(self) -> Settings:
        return asdict(prefill.LaunchConfig())

    def draw(self) -> Any:
        return [tensor.clone() for tensor in self.tokens]

    def run(self, inputs: Tokens, settings: Settings) -> Any:
        launch = prefill.LaunchConfig(**{knob: int(value) for knob, value in settings.items()})
        return prefill.prefill(*inputs, self.starts, self.state, scale=self.scale, launch=launch)

    @functools.cached_property
    def _expected(self) -> Any:
        return reference.prefill(*self.tokens, self.starts, self.state, scale=self.scale)

    def reference(self, inputs: Any) -> Any:
        return self._expected

    def bytes_read(self) -> int:
        return int(sum(tensor.nbytes for tensor in self.tokens))

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"stock": self.stock}

    def stock(self) -> Rival:
        from vllm.third_party.flash_linear_attention.ops import chunk_gated_delta_rule, index

        chunks = {
            "chunk_indices": index.prepare_chunk_indices(self.starts, 64),
            "chunk_offsets": index.prepare_chunk_offsets(self.starts, 64),
        }

        def run(inputs: Any) -> Any:
            out, state = chunk_gated_delta_rule(
                *(tensor[None] for tensor in inputs),
                initial_state=self.state,
                output_final_state=True,
                cu_seqlens=self.starts,
                **chunks,
            )
            return out[0], state

        return Rival(self.draw, run, self.bytes_read())


KERNEL = GdnPrefill
