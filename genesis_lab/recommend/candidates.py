"""The settings worth trying, and what the memory model and the records say of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.recommend import caches, records
from genesis_lab.recommend.drafter import MTP_CONFIG
from genesis_lab.recommend.request import Request
from genesis_lab.server import synthetic
from genesis_lab.sizing.fit import HEAVY, LIGHT, LIKELY, Fit
from genesis_lab.workloads.purposes import TYPICAL_TOKENS

# Both as in the recorded runs.
HYBRID_BATCHED_TOKENS = 4128
SLIDING_BATCHED_TOKENS = 1024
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

    @property
    def kv_cache_dtype(self) -> str:
        return self.fit.deployment.spec.features.kv_cache_dtype

    @property
    def drafter(self) -> str | None:
        """The method of speculation, if there is one."""
        return self.fit.deployment.spec.features.speculative_method

    @property
    def cache_cost(self) -> records.CacheCost | None:
        """What its cache costs in perplexity, or None for a 16-bit cache."""
        cache_type = self.fit.deployment.cache_type
        return None if cache_type == caches.AUTO else records.cache_costs()[cache_type]

    @cached_property
    def longest_safe(self) -> tuple[int, ...]:
        """The longest context in the LIGHT, LIKELY and HEAVY case."""
        return tuple(map(self.fit.longest_safe, (LIGHT, LIKELY, HEAVY)))

    def capacity(self, case: int) -> Capacity:
        """Returns what fits in the LIGHT, LIKELY or HEAVY case, up to what the purpose asks for."""
        max_model_len = min(self.longest_safe[case], self.request.tokens)
        if not max_model_len:
            return Capacity(0, 0)
        blocks_per_seq = self.fit.layout.blocks_needed(min(TYPICAL_TOKENS, max_model_len))
        num_seqs = (self.fit.blocks(case, max_model_len) - 1) // blocks_per_seq
        return Capacity(max_model_len, min(num_seqs, self.request.purpose.max_num_seqs))

    def meets_request(self, case: int) -> bool:
        requested = Capacity(self.request.tokens, self.request.purpose.max_num_seqs)
        return self.capacity(case) == requested


def parser_settings(model: str, shape: ModelShape) -> dict[str, Any]:
    """Returns the parsers of reasoning and of tool calls, if the model's family is known."""
    prefix = next(filter(str(shape.setting("model_type")).startswith, _PARSERS_BY_MODEL_TYPE), None)
    # A synthetic model's tokenizer lacks the tags that a parser looks for.
    if not prefix or model in synthetic.MODELS:
        return {}
    reasoning, tools = _PARSERS_BY_MODEL_TYPE[prefix]
    return {
        "reasoning_parser": reasoning,
        "tool_call_parser": tools,
        "enable_auto_tool_choice": True,
    }


def _common_settings(request: Request) -> dict[str, Any]:
    """Returns the settings that every candidate shares."""
    engine: dict[str, Any] = {}
    if request.cards.gpus > 1:
        engine["tensor_parallel_size"] = request.cards.gpus
    engine["max_num_seqs"] = request.purpose.max_num_seqs
    layer_kinds = request.shape.layer_kinds()
    if "gdn" in layer_kinds:
        engine |= {"max_num_batched_tokens": HYBRID_BATCHED_TOKENS, "gdn_prefill_backend": "triton"}
    # Gemma needs a whole image in one step, which vLLM sees to only if it picks the step's size.
    elif "sliding" in layer_kinds and not request.images:
        engine["max_num_batched_tokens"] = SLIDING_BATCHED_TOKENS
    engine["enable_prefix_caching"] = request.purpose.shares_prefixes
    if request.has_vision_tower and not request.images:
        engine["language_model_only"] = True
    return engine | parser_settings(request.model, request.shape)


def _speculative_configs(request: Request) -> Iterator[dict[str, Any]]:
    if request.drafter:
        yield request.drafter.speculative_config
    if request.purpose.speculates and request.shape.has("mtp_num_hidden_layers"):
        yield MTP_CONFIG
    yield {}


def all_candidates(request: Request) -> list[Candidate]:
    """Returns each drafter with each cache that can run beside it. The last is the smallest."""
    common_settings = _common_settings(request)
    candidates = []
    for speculative_config in _speculative_configs(request):
        speculation = {"speculative_config": speculative_config} if speculative_config else {}
        for kv_cache_dtype in caches.kv_cache_dtypes(request, speculative_config.get("method")):
            engine = {"kv_cache_dtype": kv_cache_dtype, **speculation, **common_settings}
            candidates.append(Candidate(request, request.fit(engine)))
    return candidates
