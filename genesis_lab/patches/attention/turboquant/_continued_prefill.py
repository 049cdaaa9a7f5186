"""P38's prefill: every request over its own rows, and then over what it has in the cache."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from vllm.v1.attention.backends import turboquant_attn as stock
from vllm.v1.attention.backends.utils import get_num_attention_heads_from_layers
from vllm.v1.worker import workspace

from genesis_kernels.turboquant import prefix, reference
from genesis_lab.overlay import engagement
from genesis_lab.patches.attention.turboquant import prefill

# By KV heads and head size, as the builders reserved them.
_windows: dict[tuple[int, int], int] = {}


def _scratch(rows: int, heads: int, sizes: tuple[int, int], dtype: torch.dtype) -> Any:
    shapes = prefix.scratch_shapes(rows, heads, *sizes, _windows[sizes])
    return workspace.current_workspace_manager().get_simultaneous(*((s, dtype) for s in shapes))


def reserve(config: Any, spec: Any, layer_names: list[str]) -> None:
    """In vLLM's shared workspace, before it sizes the cache."""
    model, sizes = config.model_config, (spec.num_kv_heads, spec.head_size)
    _windows[sizes] = prefill.window_tokens(*sizes, model.max_model_len)
    heads = get_num_attention_heads_from_layers(config, layer_names)
    heads = heads or model.get_num_attention_heads(config.parallel_config)
    if workspace.is_workspace_manager_initialized():
        _scratch(config.scheduler_config.max_num_batched_tokens, heads, sizes, model.dtype)


def _bounds(length: int, like: torch.Tensor) -> torch.Tensor:
    """[0, length], made on the device: a copy from the host would wait for it."""
    return torch.arange(0, length + 1, length, dtype=torch.int32, device=like.device)


@dataclass(frozen=True)
class Prefill:
    scale: float
    flash_version: int | None
    # The layout and the centroids, as the kernels take them.
    known: dict[str, Any]
    # The decode kernel, which reads the compressed cache directly.
    attend_directly: Callable[..., Any]

    def __call__(self, *tensors: torch.Tensor, cache: torch.Tensor, batch: Any) -> None:
        query, key, value, out = tensors
        starts = batch.query_start_loc_cpu.tolist()
        lengths = (batch.seq_lens if batch.seq_lens_cpu is None else batch.seq_lens_cpu).tolist()
        log_weight = self._own_rows(query, key, value, out, batch)
        for i, (first, end) in enumerate(itertools.pairwise(starts)):
            rows, own = end - first, slice(first, end)
            if rows <= 0 or lengths[i] <= rows:
                continue
            if rows <= prefill.settings[prefill.DIRECT_ROWS.variable]:
                self.attend_directly(
                    *(query[own], cache, batch.block_table[i:], _bounds(rows, query)),
                    batch.seq_lens[i : i + 1],
                    **self.known,
                    scale=self.scale,
                    max_query_length=rows,
                    out=out[own],
                )
            else:
                prefix.add_prefix(
                    *(query[own], out[own], log_weight[:, own], cache, batch.block_table[i]),
                    lengths[i] - rows,
                    **self.known,
                    attend=self.window,
                    scratch=_scratch(rows, query.shape[1], key.shape[1:], query.dtype),
                )
            engagement.count("P38")

    def _own_rows(self, *step: Any) -> Any:
        *tensors, batch = step
        if stock._HAS_FLASH_ATTN:
            bounds = batch.query_start_loc, batch.max_query_len
            return self._flash(tensors, bounds, bounds, causal=True)
        each = zip(*(x.split(batch.query_start_loc_cpu.diff().tolist()) for x in tensors))  # noqa: B905
        return torch.cat([reference.plain(*one, scale=self.scale, causal=True) for one in each], 1)

    def window(self, *tensors: torch.Tensor) -> Any:
        if not stock._HAS_FLASH_ATTN:
            return reference.plain(*tensors, scale=self.scale, causal=False)
        of_query, of_keys = ((_bounds(len(x), x), len(x)) for x in tensors[:2])
        return self._flash(tensors, of_query, of_keys, causal=False)

    def _flash(self, tensors: Any, of_query: Any, of_keys: Any, causal: bool) -> Any:
        query, keys, values, out = tensors
        version = {} if self.flash_version is None else {"fa_version": self.flash_version}
        _, log_weight = stock.flash_attn_varlen_func(
            *(query, keys, values),
            cu_seqlens_q=of_query[0],
            max_seqlen_q=of_query[1],
            cu_seqlens_k=of_keys[0],
            max_seqlen_k=of_keys[1],
            softmax_scale=self.scale,
            causal=causal,
            out=out,
            return_softmax_lse=True,
            # Splits would each need a float32 copy of the output.
            num_splits=1,
            **version,
        )
        return log_weight
