"""Makes a level of each kind of choice: what it changes, and what is expected of it."""

import math
from typing import Any

from genesis_lab.catalogue.presets import FAST, RECOMMENDED
from genesis_lab.runs.servers import sweep
from genesis_lab.server import models, precision
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.studies.optimize import wishes
from genesis_lab.studies.optimize.experiment import OptimizeExperiment
from genesis_lab.studies.optimize.planning.space import Level
from genesis_lab.studies.optimize.wishes import NONE, UNSET

CACHE, STATE, STEP = "kv_cache_dtype", "mamba_ssm_cache_dtype", "max_num_batched_tokens"
# From the most precise down, each with the rise in perplexity, in percent, that a user must allow
# before it is tried. These are rules of thumb: the winner's own cost is measured.
MIN_QUALITY_BY_CACHE = {
    "auto": 0.0,
    "int8_per_token_head": 0.01,
    "fp8": 0.01,
    "fp8_e5m2": 0.01,
    "turboquant_k8v4": 1.0,
    "turboquant_4bit_nc": 2.0,
    "turboquant_k3v4_nc": 5.0,
    "turboquant_3bit_nc": 5.0,
}
_SAME_CACHES = {"bfloat16": "auto", "float16": "auto", "fp8_e4m3": "fp8"}
# In log speed. They only decide what is tried first.
RECOMMENDED_GAIN, FAST_GAIN, HALF_STATE_GAIN, NO_DRAFTER_GAIN = 0.2, 0.25, 0.015, -0.3
# How far `fast`, or one more patch, lies from `recommended`, where a doubled depth is 1.
PRESET_DISTANCE = 0.3
# The keys of a speculative config that hold for any drafter.
_KEYS_OF_ANY_DRAFTER = ("rejection_sample_method", "synthetic_acceptance_length")


def cache_rank(cache_type: str) -> float:
    """Returns a larger number for a lossier cache. One that is not known here comes last."""
    ranks = {name: rank for rank, name in enumerate(MIN_QUALITY_BY_CACHE)}
    return ranks.get(_SAME_CACHES.get(cache_type, cache_type), math.inf)


def patches(experiment: OptimizeExperiment, label: str) -> Level:
    """Returns the level that has just these patches, which `+` joins."""
    words = [] if label == NONE else label.split("+")
    changes = {"patches": words}
    own_lossy = set(precision.lossy_patches(experiment.yours))
    is_lossy = bool(set(precision.lossy_patches(experiment.server_with(changes))) - own_lossy)
    if not {RECOMMENDED, FAST} & set(words):
        return Level(label, changes, is_lossy=is_lossy)
    position = PRESET_DISTANCE * ((FAST in words) - (len(words) - 1))
    gain = FAST_GAIN if FAST in words else RECOMMENDED_GAIN
    return Level(label, changes, "presets", position, is_lossy, gain)


def own_drafter(own: Deployment) -> str:
    method = own.spec.features.speculative_method
    return f"{method}:{own.drafts}" if method else NONE


def drafter(own: Deployment, label: str) -> Level:
    if label == NONE:
        has_model = own.spec.features.has_drafter or own.model.has("mtp_num_hidden_layers")
        gain = NO_DRAFTER_GAIN if has_model else 0
        return Level(label, {"engine": {"speculative_config": None}}, expected_gain=gain)
    keys: dict[str, Any]
    if label == own_drafter(own):
        # Its depth may be left to the drafter's own config.
        keys = {"method": label.partition(":")[0], "num_speculative_tokens": own.drafts or 1}
    else:
        keys = wishes.speculative_config(label)
    if "model" in keys:
        models.check(keys["model"])
    method, drafts = keys["method"], keys["num_speculative_tokens"]
    if method == own.spec.features.speculative_method:
        keys = {key: value for key, value in keys.items() if key != "method"}
    else:
        stale = (key for key in own.spec.speculation if key not in _KEYS_OF_ANY_DRAFTER)
        keys = dict.fromkeys(stale) | keys
    family = f"{method} {keys.get('model') or ''}"
    return Level(label, {"engine": {"speculative_config": keys}}, family, math.log2(drafts))


def own_setting(own: Deployment, name: str) -> Any:
    """Returns the user's value of an option or a variable, or vLLM's where that is known."""
    defaults = {CACHE: "auto", STEP: own.max_num_batched_tokens}
    settings = dict(sweep.flattened(own.spec.engine)) | dict(
        sweep.flattened(own.spec.env, sweep.ENV_PREFIX)
    )
    value = settings.get(name, defaults.get(name))
    return UNSET if value is None else value


def _is_lossy(own: Deployment, name: str, value: Any) -> bool:
    if value == own_setting(own, name):
        return False
    if name == CACHE:
        return value != UNSET and cache_rank(value) > cache_rank(own.cache_type)
    is_about_precision = name in (*precision.CACHE_OPTIONS, *precision.ARITHMETIC_OPTIONS)
    return is_about_precision and value not in (UNSET, "auto", "float32", False)


def setting(own: Deployment, name: str, value: Any) -> Level:
    """Returns the level at which an option or a variable has this value."""
    unset = "" if name.startswith(sweep.ENV_PREFIX) else None
    arm = sweep.arm_at(name, unset if value == UNSET else value)
    changes = {"env": arm.env} if arm.env else {"engine": arm.engine}
    label, is_lossy = sweep.level_label(value), _is_lossy(own, name, value)
    if type(value) in (int, float) and value > 0:
        return Level(label, changes, name, math.log2(value), is_lossy)
    gain = HALF_STATE_GAIN if (name, value) == (STATE, "float16") else 0
    return Level(label, changes, is_lossy=is_lossy, expected_gain=gain)
