"""Plants a fault in the decode steps of our TurboQuant attention. Prefill stays right.

A worker imports this for its `worker_extension_cls`, and PLANTED_FAULT says what to break:

    length:N    in N layers, each request is one token shorter than it is
    page:N      in N layers, the page with a request's question holds another request's tokens
    scale:X     in every layer, the keys of one KV head are X times too large
"""

import os
from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.models.utils import extract_layer_index

from genesis_lab.overlay.hooks import around
from genesis_lab.patches.attention.turboquant import _backend as backend

KIND, SIZE = os.environ["PLANTED_FAULT"].split(":")
# SmolLM2's compressed layers. vLLM leaves the first and last two as they are.
LAYERS = range(2, 28)
# Past the system prompt, which all requests share.
STALE_POSITION = 40
_layer = -1


class Extension:
    """Adds nothing to the worker: importing this module is what plants the fault."""


def _is_faulty(layer: int) -> bool:
    """The faulty layers are spread evenly."""
    count = int(SIZE)
    return layer in {LAYERS[int((n + 0.5) * len(LAYERS) / count)] for n in range(count)}


@around(backend.Attention, "forward")
def _note_layer(forward: Callable[..., Any], impl: Any, layer: Any, *args: Any, **kw: Any) -> Any:
    global _layer
    _layer = extract_layer_index(layer.layer_name)
    return forward(impl, layer, *args, **kw)


@around(backend, "tuned_attend")
def _attend_wrongly(attend: Callable[..., Any], *tensors: torch.Tensor, **options: Any) -> Any:
    query, kv_cache, block_table, query_start_loc, seq_lens = tensors
    if not options.get("step"):
        return attend(*tensors, **options)
    if KIND == "scale":
        query = query.clone()
        query[:, : query.shape[1] // kv_cache.shape[2]] *= float(SIZE)
    elif KIND == "length" and _is_faulty(_layer):
        # Not the dummy requests of a graph's capture, which have no token to spare.
        seq_lens = torch.where(seq_lens > options["max_query_length"], seq_lens - 1, seq_lens)
    elif KIND == "page" and _is_faulty(_layer):
        block_table, page = block_table.clone(), STALE_POSITION // kv_cache.shape[1]
        block_table[:, page] = block_table[:, page].roll(1)
    return attend(query, kv_cache, block_table, query_start_loc, seq_lens, **options)
