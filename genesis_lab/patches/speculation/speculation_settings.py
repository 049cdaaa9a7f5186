"""P70, P71, P75 and PN8: settings that vLLM has, filled in as the speculative config is built."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import EngineFeatures, Patch, Tunable, number
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.speculation import speculation_settings_demo
from genesis_lab.patches.speculation.adaptive_ngram import METHODS

SHORTEST_MATCH = 8
SUFFIX_SETTINGS = {
    "suffix_decoding_max_tree_depth": Tunable(
        "GENESIS_P75_TREE_DEPTH", "24", "the longest match and draft", number(int, 1, 1024)
    ),
    "suffix_decoding_max_spec_factor": Tunable(
        "GENESIS_P75_SPEC_FACTOR", "2.0", "drafts for each matched token", number(float, 0, 64)
    ),
    "suffix_decoding_min_token_prob": Tunable(
        "GENESIS_P75_MIN_PROB", "0.10", "the least likely draft", number(float, 0, 1)
    ),
    "suffix_decoding_max_cached_requests": Tunable(
        "GENESIS_P75_CACHE_REQS", "10000", "past replies to match in", number(int, 0, 10**8)
    ),
}
Config = dict[str, Any]


def _is_ngram(config: Config) -> bool:
    return (config.get("method") or str(config.get("model")).strip("[]")) in METHODS


def raise_floor(config: Config, _: Mapping[str, Any]) -> Config:
    if not _is_ngram(config):
        return config
    shortest = max(config.get("prompt_lookup_min") or 0, SHORTEST_MATCH)
    longest = max(config.get("prompt_lookup_max") or 0, shortest)
    # Given only the longest, vLLM matches at that length alone.
    shortest = shortest if config.get("prompt_lookup_min") else longest
    return config | {"prompt_lookup_min": shortest, "prompt_lookup_max": longest}


def verify_blocks(config: Config, _: Mapping[str, Any]) -> Config:
    return {"rejection_sample_method": "block"} | config


def use_suffixes(config: Config, settings: Mapping[str, Any]) -> Config:
    if not _is_ngram(config):
        return config
    kept = {k: v for k, v in config.items() if k != "model" and not k.startswith("prompt_lookup")}
    ours = {key: settings[tunable.variable] for key, tunable in SUFFIX_SETTINGS.items()}
    return ours | kept | {"method": "suffix"}


def install(
    patch_id: str,
    change: Callable[[Config, Mapping[str, Any]], Config],
    settings: Mapping[str, Any],
) -> None:
    from vllm.engine.arg_utils import EngineArgs

    @around(EngineArgs, "create_speculative_config")
    def create(stock: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
        config = {k.replace("-", "_"): v for k, v in (arguments.speculative_config or {}).items()}
        for key in ("method", "model"):
            # Given twice, it is left for vLLM to refuse.
            if getattr(arguments, f"spec_{key}") and key not in config:
                config[key] = getattr(arguments, f"spec_{key}")
                setattr(arguments, f"spec_{key}", None)
        if config:
            arguments.speculative_config = change(config, settings)
            if arguments.speculative_config != config:
                engagement.count(patch_id)
        return stock(arguments, *args, **kwargs)


def install_inheritance(_: Mapping[str, Any]) -> None:
    from vllm.engine.arg_utils import EngineArgs

    @around(EngineArgs, "create_speculative_config")
    def create(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        config = stock(*args, **kwargs)
        drafter = config and config.draft_model_config
        if drafter and not drafter.quantization:
            target = config.target_model_config
            if target.quantization and not target.model_arch_config.quantization_config:
                config.quantization = drafter.quantization = target.quantization
                drafter.quantization_config = target.quantization_config
                engagement.count("PN8")
        return config


def _has_own_weights(engine: EngineFeatures) -> bool:
    others = (None, "mtp", "suffix", *METHODS)
    return engine.quantization is not None and engine.speculative_method not in others


_HOOK = "vllm.engine.arg_utils:EngineArgs.create_speculative_config"
_CONFIGS = "vllm.v1.worker.gpu.spec_decode"
_setting = functools.partial(
    Patch, counts="configs changed", at_boot=True, demo=speculation_settings_demo.ngram_config
)

PATCHES = (
    _setting(
        id="P70",
        name="strict-ngram-floor",
        flag="GENESIS_ENABLE_P70_AUTO_STRICT_NGRAM",
        purpose=(
            "A short n-gram match drafts pieces of the tool schema, which are then rejected. This "
            "raises prompt_lookup_min to 8, and prompt_lookup_max with it. Genesis used it against "
            "garbled calls, but a draft cannot change a sound server's output: with a TurboQuant "
            "cache the cure is `recommended`."
        ),
        applies_when="n-gram speculation is on",
        applies=lambda engine: engine.speculative_method in METHODS,
        install=functools.partial(install, "P70", raise_floor),
        depends_on=(_HOOK, f"{_CONFIGS}.ngram.config:NgramSpeculatorConfig.configure"),
        credit="Genesis; vllm#40875",
    ),
    _setting(
        id="P71",
        name="block-verification",
        flag="GENESIS_ENABLE_P71_BLOCK_VERIFY",
        purpose=(
            "vLLM can now verify a draft as one block, which is unbiased and accepts no fewer "
            'tokens. This sets "rejection_sample_method": "block" in the speculative config, '
            "unless you have chosen a method."
        ),
        applies_when="speculation is on",
        applies=lambda engine: engine.speculative_method is not None,
        install=functools.partial(install, "P71", verify_blocks),
        depends_on=(_HOOK, f"{_CONFIGS}.rejection_sampler:RejectionSampler.__init__"),
        credit="Genesis; vllm#40819, arXiv 2403.10444",
        status="upstream",
        conflicts=("P82",),
    ),
    _setting(
        id="P75",
        name="ngram-to-suffix",
        flag="GENESIS_ENABLE_P75_SUFFIX_DECODING",
        purpose=(
            'vLLM now has suffix decoding. This replaces n-gram speculation with "method": '
            '"suffix", and fills in the suffix_decoding_* settings that you have left out.'
        ),
        applies_when="n-gram speculation is asked for",
        applies=lambda engine: engine.speculative_method in ("suffix", *METHODS),
        install=functools.partial(install, "P75", use_suffixes),
        depends_on=(_HOOK, f"{_CONFIGS}.suffix.config:SuffixSpeculatorConfig.configure"),
        credit="Genesis; vllm#25784, arXiv 2411.04975",
        status="upstream",
        tunables=tuple(SUFFIX_SETTINGS.values()),
    ),
    _setting(
        id="PN8",
        name="drafter-inherits-quantisation",
        flag="GENESIS_ENABLE_PN8_MTP_DRAFT_ONLINE_QUANT",
        purpose=(
            "When a model is quantised as it loads, a separate drafter stays in 16 bits. This "
            "quantises the drafter in the same way. MTP already inherits the method, and a "
            "checkpoint that was quantised beforehand has nothing to pass on."
        ),
        applies_when="a model quantised at load time has a separate drafter",
        applies=_has_own_weights,
        install=install_inheritance,
        depends_on=(
            _HOOK,
            f"{_CONFIGS}.speculator_config:DraftModelSpeculatorConfig.configure",
            "vllm.model_executor.models.utils:get_draft_quant_config",
        ),
        credit="Genesis; vllm#40849",
        demo=speculation_settings_demo.drafter_config,
    ),
)
