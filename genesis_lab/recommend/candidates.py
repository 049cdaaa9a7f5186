"""The settings worth trying, and what the memory model predicts of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from genesis_lab.recommend.request import TYPICAL_TOKENS, Request
from genesis_lab.server import synthetic
from genesis_lab.sizing.fit import Fit

# From the most precise down.
TURBOQUANT_DTYPES = ("turboquant_k8v4", "turboquant_4bit_nc", "turboquant_3bit_nc")
KERNEL_HEAD_SIZES = (64, 128, 256)
# Ampere cannot store FP8 through the Triton backend, which serves the other shapes.
INT8_DTYPE = "int8_per_token_head"
# Both as in the recorded runs.
HYBRID_BATCHED_TOKENS = 4128
MTP_CONFIG = {"method": "mtp", "num_speculative_tokens": 3}
# By the start of a config's `model_type`: the parsers of reasoning and of tool calls.
_PARSERS_BY_MODEL_TYPE = {
    "qwen3_5": ("qwen3", "qwen3_coder"),
    "qwen3": ("qwen3", "hermes"),
    "gemma4": ("gemma4", "gemma4"),
}


class Capacity(NamedTuple):
    max_model_len: int
    max_num_seqs: int


@dataclass(frozen=True)
class Candidate:
    """One candidate set of vLLM settings, with its memory model."""

    request: Request
    fit: Fit

    @property
    def engine(self) -> dict[str, Any]:
        return self.fit.deployment.spec.engine

    def capacity(self, case: int) -> Capacity:
        """Returns what fits in the LIGHT, LIKELY or HEAVY case, up to what the purpose asks for."""
        max_model_len = min(self.fit.longest_safe(case), self.request.tokens)
        if not max_model_len:
            return Capacity(0, 0)
        blocks_per_seq = self.fit.layout.blocks_needed(min(TYPICAL_TOKENS, max_model_len))
        num_seqs = (self.fit.blocks(case, max_model_len) - 1) // blocks_per_seq
        return Capacity(max_model_len, min(num_seqs, self.request.purpose.max_num_seqs))

    def meets_request(self, case: int) -> bool:
        requested = Capacity(self.request.tokens, self.request.purpose.max_num_seqs)
        return self.capacity(case) == requested


def _kv_cache_dtypes(request: Request) -> tuple[str, ...]:
    """Returns the KV cache dtypes that suit the model, the most precise first."""
    shape = request.shape
    if "sliding" not in shape.layer_kinds():
        _, _, head_size = shape.attention()
        if head_size in KERNEL_HEAD_SIZES:
            return "auto", *TURBOQUANT_DTYPES
    return "auto", INT8_DTYPE


def _common_settings(request: Request) -> dict[str, Any]:
    """Returns the settings that every candidate shares."""
    engine: dict[str, Any] = {}
    if request.cards.gpus > 1:
        engine["tensor_parallel_size"] = request.cards.gpus
    engine["max_num_seqs"] = request.purpose.max_num_seqs
    if "gdn" in request.shape.layer_kinds():
        engine |= {"max_num_batched_tokens": HYBRID_BATCHED_TOKENS, "gdn_prefill_backend": "triton"}
    engine["enable_prefix_caching"] = request.purpose.shares_prefixes
    if isinstance(request.config.get("vision_config"), dict):
        engine["language_model_only"] = True
    model_type = str(request.shape.setting("model_type"))
    prefix = next(filter(model_type.startswith, _PARSERS_BY_MODEL_TYPE), None)
    # A synthetic model's tokenizer lacks the tags that a parser looks for.
    if prefix and request.model not in synthetic.MODELS:
        engine["reasoning_parser"], engine["tool_call_parser"] = _PARSERS_BY_MODEL_TYPE[prefix]
        engine["enable_auto_tool_choice"] = True
    return engine


def ranked_candidates(request: Request) -> Iterator[Candidate]:
    """Yields the candidates, best first. KV cache precision is given up before speculation."""
    shape = request.shape
    # Each draft wakes more experts, and no run here shows that to pay.
    can_draft = shape.has("mtp_num_hidden_layers") and not shape.has_experts
    speculation_choices: list[dict[str, Any]] = [{}]
    if can_draft and request.purpose.speculates:
        speculation_choices.insert(0, {"speculative_config": MTP_CONFIG})
    for speculation in speculation_choices:
        for kv_cache_dtype in _kv_cache_dtypes(request):
            engine = {"kv_cache_dtype": kv_cache_dtype, **speculation, **_common_settings(request)}
            yield Candidate(request, request.fit(engine))
