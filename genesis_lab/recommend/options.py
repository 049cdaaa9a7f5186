"""The settings worth trying, and what the memory model predicts of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from genesis_lab.recommend.request import TYPICAL_TOKENS, Request
from genesis_lab.server import synthetic
from genesis_lab.sizing.fit import Fit

# From the most precise down.
TURBOQUANT = ("turboquant_k8v4", "turboquant_4bit_nc", "turboquant_3bit_nc")
KERNEL_HEAD_SIZES = (64, 128, 256)
# Ampere cannot store FP8 through the Triton backend, which serves the other shapes.
EIGHT_BITS = "int8_per_token_head"
# Those of the recorded runs.
HYBRID_STEP, MTP = 4128, {"method": "mtp", "num_speculative_tokens": 3}
# By the start of a config's `model_type`: the parsers of reasoning and of tool calls.
_PARSERS = {
    "qwen3_5": ("qwen3", "qwen3_coder"),
    "qwen3": ("qwen3", "hermes"),
    "gemma4": ("gemma4", "gemma4"),
}


class Room(NamedTuple):
    tokens: int
    streams: int


@dataclass(frozen=True)
class Option:
    request: Request
    fit: Fit

    @property
    def engine(self) -> dict[str, Any]:
        return self.fit.deployment.spec.engine

    def room(self, case: int) -> Room:
        """No more than the purpose asks for."""
        if not (tokens := min(self.fit.longest_safe(case), self.request.tokens)):
            return Room(0, 0)
        each = self.fit.layout.blocks_needed(min(TYPICAL_TOKENS, tokens))
        streams = (self.fit.blocks(case, tokens) - 1) // each
        return Room(tokens, min(streams, self.request.purpose.streams))

    def is_enough(self, case: int) -> bool:
        return self.room(case) == (self.request.tokens, self.request.purpose.streams)


def _cache_types(request: Request) -> tuple[str, ...]:
    shape = request.shape
    has_kernel = "sliding" not in shape.layer_kinds() and shape.attention()[2] in KERNEL_HEAD_SIZES
    return "auto", *(TURBOQUANT if has_kernel else [EIGHT_BITS])


def _shared(request: Request) -> dict[str, Any]:
    engine: dict[str, Any] = {}
    if request.cards.gpus > 1:
        engine["tensor_parallel_size"] = request.cards.gpus
    engine["max_num_seqs"] = request.purpose.streams
    if "gdn" in request.shape.layer_kinds():
        engine |= {"max_num_batched_tokens": HYBRID_STEP, "gdn_prefill_backend": "triton"}
    engine["enable_prefix_caching"] = request.purpose.shares_prefixes
    if isinstance(request.config.get("vision_config"), dict):
        engine["language_model_only"] = True
    family = str(request.shape.setting("model_type"))
    parsers = next((own for start, own in _PARSERS.items() if family.startswith(start)), None)
    # A synthetic model's tokenizer lacks the tags that a parser looks for.
    if parsers and request.model not in synthetic.MODELS:
        engine["reasoning_parser"], engine["tool_call_parser"] = parsers
        engine["enable_auto_tool_choice"] = True
    return engine


def in_order_of_preference(request: Request) -> Iterator[Option]:
    """A drafter is given up last."""
    shape = request.shape
    # Each draft wakes more experts, and no run here shows that to pay.
    can_draft = shape.has("mtp_num_hidden_layers") and not shape.has_experts
    for drafter in [{"speculative_config": MTP}] * (can_draft and request.purpose.speculates) + [
        {}
    ]:
        for cache_type in _cache_types(request):
            engine = {"kv_cache_dtype": cache_type, **drafter, **_shared(request)}
            yield Option(request, request.fit(engine))
