"""P40, P67 and P67b: decode and verification over a TurboQuant cache in our Triton kernel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, optional
from genesis_lab.catalogue.traffic import needs_drafts, needs_plain_decode
from genesis_lab.overlay import tuned, warm_up
from genesis_lab.patches.attention.turboquant import _page_layout, _parts

NUM_SPLITS_VARIABLE = "GENESIS_P67_NUM_KV_SPLITS"
STOCK_BACKEND = "vllm.v1.attention.backends.turboquant_attn"


def use_our_backend(patch_id: str, fallback_flag: str | None = None) -> None:
    """Switches a TurboQuant cache to our backend and page layout, and warms its kernels up.

    A patch that calls this also registers a decode or a verification part.

    fallback_flag: what to set in place of this patch, to keep stock's pages
    """
    from genesis_lab.patches.attention.turboquant import _backend, _warm_up

    _backend.enable()
    _page_layout.register(
        _page_layout.LayoutChange(
            patch_id,
            _page_layout.SUB_BLOCKS,
            applies_to=lambda cache_dtype: cache_dtype.startswith("turboquant_"),
            # Our backend has its own store, whose FP8 keys are e4m3 already.
            supersedes=(_page_layout.E4M3_SLOTS,),
            fallback_flag=fallback_flag,
        )
    )
    warm_up.register(_warm_up.warm_up)


def _install_p40(_: Mapping[str, Any]) -> None:
    use_our_backend("P40")
    _parts.installed.register_decode(_parts.DecodePart("P40"))


def _install_p67(tunables: Mapping[str, Any]) -> None:
    if tunables.get(NUM_SPLITS_VARIABLE):
        tuned.overrides["tq-verify"] = {"splits": tunables[NUM_SPLITS_VARIABLE]}
    use_our_backend("P67", fallback_flag="GENESIS_ENABLE_P65")
    _parts.installed.register_verify(_parts.DecodePart("P67"))


P40 = Patch(
    id="P40",
    name="tq-grouped-decode",
    flag="GENESIS_ENABLE_P40",
    purpose=(
        "Stock decode unpacks each cached token once for every query head. This unpacks it once "
        "for the whole GQA group, and multiplies on tensor cores. It also stores in one launch, "
        "and orders the bytes of a page for them."
    ),
    applies_when="the cache is TurboQuant",
    applies=lambda engine: engine.turboquant,
    why_unreached=needs_plain_decode,
    install=_install_p40,
    counts="attention calls with one query token per request",
    depends_on=(
        f"{STOCK_BACKEND}:TurboQuantAttentionImpl.forward",
        f"{STOCK_BACKEND}:TurboQuantAttentionImpl._ensure_on_device",
        f"{STOCK_BACKEND}:TurboQuantMetadataBuilder.build",
        "vllm.v1.attention.ops.triton_turboquant_decode:_use_fp8_e4b15",
        f"{STOCK_BACKEND}:TurboQuantAttentionImpl._store_kv",
        f"{STOCK_BACKEND}:triton_turboquant_decode_attention",
        f"{STOCK_BACKEND}:_tq_full_dequant_kv",
        f"{STOCK_BACKEND}:_CONTINUATION_DECODE_THRESHOLD",
        f"{STOCK_BACKEND}:TurboQuantAttentionImpl.do_kv_cache_update",
        "vllm.v1.attention.backend:max_decode_query_len",
        warm_up.INITIALIZE_CACHE,
        *_page_layout.DEPENDS_ON,
    ),
    check_depends_on=(_page_layout.NIXL_HASH,),
    credit="Genesis; vllm#40792",
    preset="recommended",
)

P67 = replace(
    P40,
    id="P67",
    name="tq-multi-query-kernel",
    flag="GENESIS_ENABLE_P67_TQ_MULTI_QUERY_KERNEL",
    purpose=(
        "Stock verifies drafts in a Python loop over host-side lengths, so a full CUDA graph "
        "never reads the cache and the output is wrong. This verifies them in one kernel that "
        "reads lengths on the device, which is right under full graphs and much faster. It "
        "brings P40's pages, so single-token steps use the kernel too."
    ),
    applies_when="the cache is TurboQuant and speculation is on",
    applies=lambda engine: engine.turboquant and engine.speculative_method is not None,
    why_unreached=needs_drafts,
    install=_install_p67,
    counts="attention calls with several query tokens per request; without P40, with one too",
    credit="Genesis; vllm#40880, vllm#40914, vllm#53410",
    conflicts=("P65",),
    tunables=(
        Tunable(
            NUM_SPLITS_VARIABLE,
            "",
            "the splits that verification cuts a context into; by default, enough to fill the GPU",
            optional(number(int, 1, 512)),
        ),
    ),
)

P67B = replace(
    P67,
    id="P67b",
    name="tq-verify-routing",
    purpose=(
        "Sends verification batches to P67's kernel ahead of the prefill branch. Neither half is "
        "safe under full graphs without the other, so the two ids are one switch."
    ),
    alias_of="P67",
)

PATCHES = (P40, P67, P67B)
