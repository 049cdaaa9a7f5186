"""Plants a fault in the decode steps of our TurboQuant attention. Prefill stays right.

A worker imports this for its `worker_extension_cls`, and PLANTED_FAULT says what to break:

    length:N    in N layers, each request is one token shorter than it is
    page:N      in N layers, the block with a request's question holds another request's tokens
    scale:X     in every layer, the keys of one KV head are X times too large
"""

import os
from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.models.utils import extract_layer_index

from genesis_lab.overlay.hooks import around
from genesis_lab.patches.attention.turboquant import _backend, _tuned_attention

FAULT, AMOUNT = os.environ["PLANTED_FAULT"].split(":")
# SmolLM2's compressed layers. vLLM leaves the first and last two as they are.
LAYERS = range(2, 28)
# Past the system prompt, which all requests share.
STALE_POSITION = 40
_current_layer = -1


class Extension:
    """Adds nothing to the worker: importing this module is what plants the fault."""


def _is_faulty(layer: int) -> bool:
    """Returns whether the layer is one of the faulty ones, which are spread evenly."""
    count = int(AMOUNT)
    return layer in {LAYERS[int((n + 0.5) * len(LAYERS) / count)] for n in range(count)}


@around(_backend.AttentionImpl, "forward")
def _record_layer(
    forward: Callable[..., Any],
    impl: _backend.AttentionImpl,
    layer: torch.nn.Module,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    global _current_layer
    _current_layer = extract_layer_index(layer.layer_name)
    return forward(impl, layer, *args, **kwargs)


@around(_tuned_attention, "attend")
def _attend_wrongly(
    attend: Callable[..., Any],
    query: torch.Tensor,
    kv_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_start_loc: torch.Tensor,
    seq_lens: torch.Tensor,
    **options: Any,
) -> torch.Tensor:
    if not options.get("step_kind"):
        return attend(query, kv_cache, block_table, query_start_loc, seq_lens, **options)
    if FAULT == "scale":
        query = query.clone()
        query[:, : query.shape[1] // kv_cache.shape[2]] *= float(AMOUNT)
    elif FAULT == "length" and _is_faulty(_current_layer):
        # Not the dummy requests of a graph's capture, which have no token to spare.
        seq_lens = torch.where(seq_lens > options["max_query_len"], seq_lens - 1, seq_lens)
    elif FAULT == "page" and _is_faulty(_current_layer):
        block_table = block_table.clone()
        block = STALE_POSITION // kv_cache.shape[1]
        block_table[:, block] = block_table[:, block].roll(1)
    return attend(query, kv_cache, block_table, query_start_loc, seq_lens, **options)
