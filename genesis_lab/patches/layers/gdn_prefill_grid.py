"""Our GDN prefill kernel. A shape's rows are the tokens of one step of one sequence."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import ClassVar

import torch

from genesis_kernels.gdn import prefill, reference
from genesis_kernels.gdn.samples import TokenInputs, random_tokens
from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError

SHAPE_KEYS = ("key_heads", "heads", "key_size", "value_size")
OutputAndState = tuple[torch.Tensor, torch.Tensor]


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
        # Three tokens short, so that every check sees a partial chunk.
        seq_len = max(shape["rows"] - 3, 1)
        self.tokens = random_tokens(
            seq_len,
            key_heads=shape["key_heads"],
            value_heads=shape["heads"],
            key_size=shape["key_size"],
            value_size=shape["value_size"],
            dtype=dtype,
            device=device,
        )
        self.cu_seqlens = torch.tensor([0, seq_len], dtype=torch.int32, device=device)
        self.initial_state = torch.randn(
            1, shape["heads"], shape["value_size"], shape["key_size"], device=device
        )
        self.scale = shape["key_size"] ** -0.5

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        if not model.has("linear_num_value_heads"):
            raise InputError("it has no GDN layers.")
        shape = dict(zip(SHAPE_KEYS, model.gdn(), strict=True))
        if not {shape["key_size"], shape["value_size"]} <= set(prefill.HEAD_SIZES):
            raise InputError(f"its GDN heads are not of a size in {prefill.HEAD_SIZES}.")
        return [shape]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        return shape | {"key_heads": 1, "heads": 2, "rows": min(shape["rows"], 100)}

    def default(self) -> Settings:
        return asdict(prefill.LaunchConfig())

    def draw(self) -> TokenInputs:
        return TokenInputs(*(tensor.clone() for tensor in self.tokens))

    def run(self, inputs: TokenInputs, settings: Settings) -> OutputAndState:
        launch = prefill.LaunchConfig(**{knob: int(value) for knob, value in settings.items()})
        return prefill.prefill(
            *inputs, self.cu_seqlens, self.initial_state, scale=self.scale, launch=launch
        )

    @functools.cached_property
    def _expected(self) -> OutputAndState:
        return reference.prefill(
            *self.tokens, self.cu_seqlens, self.initial_state, scale=self.scale
        )

    def reference(self, inputs: TokenInputs) -> OutputAndState:
        return self._expected

    def bytes_read(self) -> int:
        return int(sum(tensor.nbytes for tensor in self.tokens))

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"stock": self.stock_rival}

    def stock_rival(self) -> Rival:
        """Returns vLLM's Triton GDN prefill on the same inputs."""
        from vllm.third_party.flash_linear_attention.ops import chunk_gated_delta_rule, index

        chunk_indices = index.prepare_chunk_indices(self.cu_seqlens, 64)
        chunk_offsets = index.prepare_chunk_offsets(self.cu_seqlens, 64)

        def run(inputs: TokenInputs) -> OutputAndState:
            out, final_state = chunk_gated_delta_rule(
                *(tensor[None] for tensor in inputs),
                initial_state=self.initial_state,
                output_final_state=True,
                cu_seqlens=self.cu_seqlens,
                chunk_indices=chunk_indices,
                chunk_offsets=chunk_offsets,
            )
            return out[0], final_state

        return Rival(self.draw, run, self.bytes_read())


KERNEL = GdnPrefill
