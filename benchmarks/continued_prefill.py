"""One attention layer of the 27B shape in continued prefill, through vLLM's own backend.

    python benchmarks/continued_prefill.py data/continued-prefill.json

Stock, then P38's two paths: in windows, and reading the compressed cache directly. Memory is what
the call allocates beyond its output, and the workspace that it needs.
"""

import functools
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from peak import peak_mib
from record import write_record
from triton.testing import do_bench
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.attention.backends import turboquant_attn
from vllm.v1.worker import workspace

from genesis_kernels.turboquant import reference
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import installer
from genesis_lab.patches.attention.turboquant import _parts
from genesis_lab.patches.attention.turboquant.decode_grid import TurboQuantAttention
from genesis_lab.server import synthetic
from genesis_lab.studies.tuning.workers import checking

PRESET = "turboquant_3bit_nc"
NUM_HEADS = 24
NUM_KV_HEADS = 4
HEAD_SIZE = 256
# (new tokens, context)
CELLS = [(4128, context) for context in (8256, 32768, 131072, 262144)]
CELLS += [(rows, 32768) for rows in (16, 32, 64, 128, 256, 2048, 8192)]
CHECKED_TOKENS = 4


@functools.cache
def make_kernel(query_len: int, context: int) -> TurboQuantAttention:
    shape = {"format": PRESET, "heads": NUM_HEADS, "kv_heads": NUM_KV_HEADS, "head_size": HEAD_SIZE}
    return TurboQuantAttention(shape | {"rows": query_len}, context, "cuda")


def measure(
    backend: type[turboquant_attn.TurboQuantAttentionBackend],
    config: VllmConfig,
    kernel: TurboQuantAttention,
    kv_cache: torch.Tensor,
) -> dict[str, float]:
    """Returns the time, memory and error of the backend's forward call over the kernel's batch."""
    device = torch.device("cuda")
    query_len = kernel.query_len
    manager = workspace.WorkspaceManager(device)
    workspace._manager = manager
    config.model_config.max_model_len = kernel.context
    config.scheduler_config.max_num_batched_tokens = query_len
    spec = SimpleNamespace(block_size=64, num_kv_heads=NUM_KV_HEADS, head_size=HEAD_SIZE)
    backend.get_builder_cls()(spec, ["layer"], config, device)
    impl = backend.get_impl_cls()(
        NUM_HEADS, HEAD_SIZE, kernel.scale, NUM_KV_HEADS, kv_cache_dtype=PRESET
    )
    layer = SimpleNamespace()
    impl._ensure_on_device(layer, device)
    layer._tq_centroids = kernel.centroids

    # The new tokens are what the cache holds for them, so that every path has the same answer.
    slots = kernel.stock_cache[kernel.block_table[0].long()].flatten(0, 1)
    new_slots = slots[kernel.seq_len - query_len : kernel.seq_len]
    key, value = reference.dequantise(new_slots, kernel.layout, kernel.centroids)
    key = key.bfloat16()
    value = value.bfloat16()
    metadata = turboquant_attn.TurboQuantMetadata(
        seq_lens=kernel.seq_lens,
        # A placeholder: the forward call stores nothing.
        slot_mapping=kernel.query_start_loc,
        block_table=kernel.block_table,
        query_start_loc=kernel.query_start_loc,
        num_actual_tokens=query_len,
        max_query_len=query_len,
        max_seq_len=kernel.seq_len,
        is_prefill=True,
        query_start_loc_cpu=kernel.query_start_loc.cpu(),
        seq_lens_cpu=kernel.seq_lens.cpu(),
    )
    out = torch.empty_like(kernel.query)
    layer_cache = kv_cache.transpose(1, 2)

    def forward() -> None:
        impl.forward(layer, kernel.query, key, value, layer_cache, metadata, out)

    allocated_mib = peak_mib(forward)
    workspace_mib = manager._current_workspaces[0].numel() / 2**20
    expected = reference.paged_attention(
        query=kernel.query[-CHECKED_TOKENS:],
        kv_cache=kernel.stock_cache,
        block_table=kernel.block_table,
        query_start_loc=torch.tensor([0, CHECKED_TOKENS]),
        seq_lens=kernel.seq_lens,
        layout=kernel.layout,
        centroids=kernel.centroids,
        scale=kernel.scale,
    )
    return {
        "ms": round(do_bench(forward, warmup=0, rep=150, return_mode="median"), 3),
        "allocated_mib": allocated_mib,
        "workspace_mib": round(workspace_mib, 1),
        "error": float(f"{checking.worst_row_error(out[-CHECKED_TOKENS:], expected):.3g}"),
    }


@torch.inference_mode()
def main(target: Path) -> None:
    from genesis_lab.patches.attention.turboquant._backend import Backend
    from genesis_lab.patches.attention.turboquant._continued_prefill import WindowedPrefill

    model = str(synthetic.folder(synthetic.SHAPE_27B))
    config = EngineArgs(model=model, kv_cache_dtype=PRESET, max_num_seqs=1).create_engine_config()
    results: list[dict[str, Any]] = [{"rows": rows, "context": context} for rows, context in CELLS]
    with set_current_vllm_config(config):
        for result in results:
            kernel = make_kernel(result["rows"], result["context"])
            stock = turboquant_attn.TurboQuantAttentionBackend
            result["stock"] = measure(stock, config, kernel, kernel.stock_cache)
        installer.install(resolve({**os.environ, "GENESIS_PATCHES": "P38"}))
        prefill = _parts.installed.prefill
        assert isinstance(prefill, WindowedPrefill)
        for result in results:
            kernel = make_kernel(result["rows"], result["context"])
            for path, direct_rows in (("windows", 0), ("direct", kernel.query_len)):
                prefill.max_direct_query_len = direct_rows
                result[path] = measure(Backend, config, kernel, kernel.our_cache)
            print(result)
    write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
