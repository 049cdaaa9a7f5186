"""P70, P71, P75 and PN8: settings that vLLM has, filled in as the speculative config is built."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import EngineFeatures, Patch, Tunable, number
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.speculation import speculation_settings_demo
from genesis_lab.patches.speculation.adaptive_ngram import NGRAM_METHODS

MIN_MATCH_TOKENS = 8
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
# The JSON of --speculative-config.
SpecConfigDict = dict[str, Any]


def _is_ngram(config: SpecConfigDict) -> bool:
    method = config.get("method") or str(config.get("model")).strip("[]")
    return method in NGRAM_METHODS


def raise_prompt_lookup_min(config: SpecConfigDict, _: Mapping[str, Any]) -> SpecConfigDict:
    """Returns the config under P70: no n-gram match is shorter than MIN_MATCH_TOKENS."""
    if not _is_ngram(config):
        return config
    lookup_min = max(config.get("prompt_lookup_min") or 0, MIN_MATCH_TOKENS)
    lookup_max = max(config.get("prompt_lookup_max") or 0, lookup_min)
    # Given only the maximum, vLLM matches at that length alone.
    if not config.get("prompt_lookup_min"):
        lookup_min = lookup_max
    return config | {"prompt_lookup_min": lookup_min, "prompt_lookup_max": lookup_max}


def use_block_verification(config: SpecConfigDict, _: Mapping[str, Any]) -> SpecConfigDict:
    """Returns the config under P71: block verification, unless it names another method."""
    return {"rejection_sample_method": "block"} | config


def use_suffix_decoding(config: SpecConfigDict, settings: Mapping[str, Any]) -> SpecConfigDict:
    """Returns the config under P75: suffix decoding in place of n-gram speculation."""
    if not _is_ngram(config):
        return config
    defaults = {key: settings[tunable.variable] for key, tunable in SUFFIX_SETTINGS.items()}
    user_settings = {
        key: value
        for key, value in config.items()
        if key != "model" and not key.startswith("prompt_lookup")
    }
    return defaults | user_settings | {"method": "suffix"}


def install(
    patch_id: str,
    rewrite: Callable[[SpecConfigDict, Mapping[str, Any]], SpecConfigDict],
    settings: Mapping[str, Any],
) -> None:
    """Passes the user's speculative config through `rewrite` before vLLM builds its own."""
    from vllm.engine.arg_utils import EngineArgs

    @around(EngineArgs, "create_speculative_config")
    def create_config(
        stock: Callable[..., Any], engine_args: EngineArgs, *args: Any, **kwargs: Any
    ) -> Any:
        user_config = engine_args.speculative_config or {}
        config = {key.replace("-", "_"): value for key, value in user_config.items()}
        for key in ("method", "model"):
            # Given twice, it is left for vLLM to refuse.
            if getattr(engine_args, f"spec_{key}") and key not in config:
                config[key] = getattr(engine_args, f"spec_{key}")
                setattr(engine_args, f"spec_{key}", None)
        if config:
            engine_args.speculative_config = rewrite(config, settings)
            if engine_args.speculative_config != config:
                engagement.count(patch_id)
        return stock(engine_args, *args, **kwargs)


def install_drafter_quantisation(_: Mapping[str, Any]) -> None:
    """Installs PN8, which gives a drafter the load-time quantisation of its target."""
    from vllm.engine.arg_utils import EngineArgs

    @around(EngineArgs, "create_speculative_config")
    def create_config(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        config = stock(*args, **kwargs)
        drafter = config and config.draft_model_config
        if drafter and not drafter.quantization:
            target = config.target_model_config
            if target.quantization and not target.model_arch_config.quantization_config:
                config.quantization = drafter.quantization = target.quantization
                drafter.quantization_config = target.quantization_config
                engagement.count("PN8")
        return config


def _is_quantised_with_separate_drafter(engine: EngineFeatures) -> bool:
    methods_without_drafter = (None, "mtp", "suffix", *NGRAM_METHODS)
    return (
        engine.quantization is not None and engine.speculative_method not in methods_without_drafter
    )


_HOOK = "vllm.engine.arg_utils:EngineArgs.create_speculative_config"
_SPEC_DECODE = "vllm.v1.worker.gpu.spec_decode"
_config_patch = functools.partial(
    Patch, counts="configs changed", at_boot=True, demo=speculation_settings_demo.show_ngram_config
)

PATCHES = (
    _config_patch(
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
        applies=lambda engine: engine.speculative_method in NGRAM_METHODS,
        install=functools.partial(install, "P70", raise_prompt_lookup_min),
        depends_on=(_HOOK, f"{_SPEC_DECODE}.ngram.config:NgramSpeculatorConfig.configure"),
        credit="Genesis; vllm#40875",
    ),
    _config_patch(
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
        install=functools.partial(install, "P71", use_block_verification),
        depends_on=(_HOOK, f"{_SPEC_DECODE}.rejection_sampler:RejectionSampler.__init__"),
        credit="Genesis; vllm#40819, arXiv 2403.10444",
        status="upstream",
        conflicts=("P82",),
    ),
    _config_patch(
        id="P75",
        name="ngram-to-suffix",
        flag="GENESIS_ENABLE_P75_SUFFIX_DECODING",
        purpose=(
            'vLLM now has suffix decoding. This replaces n-gram speculation with "method": '
            '"suffix", and fills in the suffix_decoding_* settings that you have left out.'
        ),
        applies_when="n-gram speculation is asked for",
        applies=lambda engine: engine.speculative_method in ("suffix", *NGRAM_METHODS),
        install=functools.partial(install, "P75", use_suffix_decoding),
        depends_on=(_HOOK, f"{_SPEC_DECODE}.suffix.config:SuffixSpeculatorConfig.configure"),
        credit="Genesis; vllm#25784, arXiv 2411.04975",
        status="upstream",
        tunables=tuple(SUFFIX_SETTINGS.values()),
    ),
    _config_patch(
        id="PN8",
        name="drafter-inherits-quantisation",
        flag="GENESIS_ENABLE_PN8_MTP_DRAFT_ONLINE_QUANT",
        purpose=(
            "When a model is quantised as it loads, a separate drafter stays in 16 bits. This "
            "quantises the drafter in the same way. MTP already inherits the method, and a "
            "checkpoint that was quantised beforehand has nothing to pass on."
        ),
        applies_when="a model quantised at load time has a separate drafter",
        applies=_is_quantised_with_separate_drafter,
        install=install_drafter_quantisation,
        depends_on=(
            _HOOK,
            f"{_SPEC_DECODE}.speculator_config:DraftModelSpeculatorConfig.configure",
            "vllm.model_executor.models.utils:get_draft_quant_config",
        ),
        credit="Genesis; vllm#40849",
        demo=speculation_settings_demo.show_drafter_config,
    ),
)
