"""GL3: attention over BF16, FP16, FP8 and INT8 caches, on stock's own pages."""

import logging
from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import EngineFeatures, Patch, Tunable, switch
from genesis_lab.catalogue.loaded_model import LoadedModel, is_instance
from genesis_lab.overlay import warm_up
from genesis_lab.patches.attention.paged._formats import CACHE_DTYPES

ON_CPU_VARIABLE = "GENESIS_GL3_ON_CPU"
LAYER_MODULE = "vllm.model_executor.layers.attention.attention"
OUR_IMPL = "genesis_lab.patches.attention.paged._backend:AttentionImpl"

logger = logging.getLogger("vllm.genesis_lab")


def _warm_up(vllm_config: Any) -> None:
    from genesis_lab.patches.attention.paged import _warm_up

    _warm_up.warm_up(vllm_config)


def install(tunables: Mapping[str, Any]) -> None:
    from genesis_lab.patches.attention.paged import _beside_turboquant, _selection

    _selection.install(runs_on_cpu=tunables[ON_CPU_VARIABLE])
    _beside_turboquant.install()
    warm_up.register(_warm_up)


def applies(engine: EngineFeatures) -> bool:
    # A model without GDN layers keeps some layers out of a TurboQuant cache.
    is_beside_turboquant = not engine.has_gdn or engine.speculative_method == "dflash"
    has_our_pages = engine.kv_cache_dtype in CACHE_DTYPES
    return engine.on_gpu and (is_beside_turboquant if engine.turboquant else has_our_pages)


def why_inapplicable(loaded: LoadedModel) -> str | None:
    """Returns why no layer is ours. If only some are not, the log says why."""
    from genesis_lab.patches.attention.paged._selection import reasons

    layers = loaded.layers(f"{LAYER_MODULE}:Attention")
    num_ours = sum(is_instance(layer.impl, OUR_IMPL) for layer in layers)
    if not num_ours:
        return "; ".join(reasons) or "the model has no attention layer of vLLM's plain kind"
    if reasons:
        message = "genesis-lab: GL3 serves %d of %d attention layers. For the rest, %s."
        logger.info(message, num_ours, len(layers), "; ".join(reasons))
    return None


GL3 = Patch(
    id="GL3",
    name="fast-attention",
    flag="GENESIS_ENABLE_GL3",
    purpose=(
        "On consumer cards stock's kernels verify drafts without splitting the context, or gain "
        "no speed from an 8-bit cache. This reads stock's BF16, FP16, FP8 and INT8 pages in one "
        "kernel that shares the GPU by length. It also lets Gemma run with FP8 on SM 8.6, and "
        "TurboQuant with Gemma 4 and DFlash."
    ),
    applies_when="a consumer GPU has a BF16, FP16, FP8 or INT8 cache, and no backend is named",
    applies=applies,
    why_inapplicable=why_inapplicable,
    install=install,
    counts="attention calls",
    depends_on=(
        f"{LAYER_MODULE}:Attention.__init__",
        f"{LAYER_MODULE}:Attention.get_kv_cache_config",
        f"{LAYER_MODULE}:get_attn_backend",
        "vllm.model_executor.models.config:Gemma4Config.verify_and_update_config",
        "vllm.engine.arg_utils:EngineArgs.create_engine_config",
        "vllm.platforms.interface:Platform._align_hybrid_block_size",
        "vllm.v1.attention.backend:max_decode_query_len",
        "vllm.v1.attention.backends.triton_attn:TritonAttentionBackend",
        "vllm.v1.attention.backends.utils:compute_mm_prefix_range_tensor",
        "vllm.v1.core.kv_cache_planning:unify_kv_cache_spec_page_size",
        warm_up.INITIALIZE_CACHE,
    ),
    credit="Flash-Decoding; FlashInfer's balancing of work by length",
    preset="recommended",
    tunables=(
        Tunable(
            ON_CPU_VARIABLE,
            "0",
            "serves without a GPU too, in Triton's interpreter, which is too slow but for tests",
            switch,
        ),
    ),
)

PATCHES = (GL3,)
