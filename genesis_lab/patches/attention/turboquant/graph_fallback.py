"""P65: keep stock's TurboQuant verification out of full CUDA graphs."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around


def install(_: Mapping[str, Any]) -> None:
    from vllm.config.compilation import CompilationConfig, CUDAGraphMode
    from vllm.v1.attention.backend import AttentionCGSupport, max_decode_query_len
    from vllm.v1.attention.backends.turboquant_attn import (
        TurboQuantMetadata,
        TurboQuantMetadataBuilder,
    )

    TurboQuantMetadataBuilder._cudagraph_support = AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE

    @around(CompilationConfig, "resolve_cudagraph_mode_and_sizes")
    def keep_piecewise_graphs(
        stock: Callable[..., Any], config: CompilationConfig, *args: Any, **kwargs: Any
    ) -> CUDAGraphMode:
        # On an uncompiled model, such as Qwen3.6, vLLM's downgrade would drop all graphs.
        had_piecewise_graphs = config.use_breakable_cudagraph and (
            config.cudagraph_mode is not None and config.cudagraph_mode.has_piecewise_cudagraphs()
        )
        if stock(config, *args, **kwargs) == CUDAGraphMode.NONE and had_piecewise_graphs:
            config.cudagraph_mode = CUDAGraphMode.PIECEWISE
        return config.cudagraph_mode

    @around(TurboQuantMetadataBuilder, "build")
    def use_device_seq_lens(
        stock: Callable[..., Any], builder: TurboQuantMetadataBuilder, *args: Any, **kwargs: Any
    ) -> TurboQuantMetadata:
        metadata = stock(builder, *args, **kwargs)
        query_lens = metadata.query_start_loc_cpu.diff()
        is_verify = (query_lens > 1) & (query_lens <= max_decode_query_len(builder.vllm_config))
        if is_verify.any():
            # Async scheduling counts rejected drafts into the host's lengths, which would let a
            # token attend to the drafts after it.
            metadata.seq_lens_cpu = metadata.seq_lens.cpu()
            engagement.count("P65")
        return metadata


PATCHES = (
    Patch(
        id="P65",
        name="tq-spec-graph-downgrade",
        flag="GENESIS_ENABLE_P65_TURBOQUANT_SPEC_CG_DOWNGRADE",
        purpose=(
            "Stock's TurboQuant verification gives wrong output inside a full CUDA graph. This "
            "runs it between piecewise graphs, with lengths read back from the device. It is "
            "correct and slow: the fallback for models that P67 cannot serve."
        ),
        applies_when="the cache is TurboQuant and speculation is on",
        applies=lambda engine: engine.turboquant and engine.speculative_method is not None,
        install=install,
        counts="verification steps outside a full graph",
        depends_on=(
            "vllm.config.compilation:CompilationConfig.resolve_cudagraph_mode_and_sizes",
            "vllm.v1.attention.backends.turboquant_attn:TurboQuantMetadataBuilder.build",
            "vllm.v1.attention.backends.turboquant_attn:TurboQuantAttentionImpl._prefill_attention",
        ),
        credit="Genesis; vllm#40880, vllm#52475, vllm#53406",
        conflicts=("P67",),
    ),
)
