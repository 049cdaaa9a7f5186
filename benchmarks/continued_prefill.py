"""One attention layer of the 27B shape going on with a prompt, through vLLM's own backend.

    python benchmarks/continued_prefill.py data/continued-prefill.json

Stock, then P38's two ways: in windows, and reading the compressed cache directly. Memory is what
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
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.attention.backends import turboquant_attn
from vllm.v1.worker import workspace

from genesis_kernels.turboquant import reference
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import installer
from genesis_lab.patches.attention.turboquant import prefill
from genesis_lab.patches.attention.turboquant.decode_grid import TurboQuantAttention
from genesis_lab.server import synthetic
from genesis_lab.studies.tuning.workers import checking

PRESET, HEADS, KV_HEADS, SIZE = "turboquant_3bit_nc", 24, 4, 256
# (new tokens, context)
CELLS = [(4128, context) for context in (8256, 32768, 131072, 262144)]
CELLS += [(rows, 32768) for rows in (16, 32, 64, 128, 256, 2048, 8192)]
CHECKED_ROWS = 4


@functools.cache
def work_of(rows: int, context: int) -> Any:
    shape = {"format": PRESET, "heads": HEADS, "kv_heads": KV_HEADS, "head_size": SIZE}
    return TurboQuantAttention(shape | {"rows": rows}, context, "cuda")


def measured(backend: Any, config: Any, rows: int, context: int, pages: str) -> dict[str, float]:
    work, device = work_of(rows, context), torch.device("cuda")
    workspace._manager = manager = workspace.WorkspaceManager(device)
    config.model_config.max_model_len, config.scheduler_config.max_num_batched_tokens = (
        context,
        rows,
    )
    spec = SimpleNamespace(block_size=64, num_kv_heads=KV_HEADS, head_size=SIZE)
    backend.get_builder_cls()(spec, ["layer"], config, device)
    attention = backend.get_impl_cls()(HEADS, SIZE, work.scale, KV_HEADS, kv_cache_dtype=PRESET)
    attention._ensure_on_device(layer := SimpleNamespace(), device)
    layer._tq_centroids = work.centroids

    # The new tokens are what the cache holds for them, so that every way has the same answer.
    slots = work.stocks[work.table[0].long()].flatten(0, 1)[work.length - rows : work.length]
    key, value = (x.bfloat16() for x in reference.dequantise(slots, work.layout, work.centroids))
    sizes = {"num_actual_tokens": rows, "max_query_len": rows, "max_seq_len": work.length}
    batch = turboquant_attn.TurboQuantMetadata(
        *(work.lengths, work.starts, work.table, work.starts),
        **sizes,
        is_prefill=True,
        query_start_loc_cpu=work.starts.cpu(),
        seq_lens_cpu=work.lengths.cpu(),
    )
    out, cache = torch.empty_like(work.query), getattr(work, pages).transpose(1, 2)

    def call() -> None:
        attention.forward(layer, work.query, key, value, cache, batch, out)

    allocated, reserved = peak_mib(call), manager._current_workspaces[0].numel() / 2**20
    last = work.query[-CHECKED_ROWS:], work.stocks, work.table, torch.tensor([0, CHECKED_ROWS])
    known = {"layout": work.layout, "centroids": work.centroids, "scale": work.scale}
    right = reference.paged_attention(*last, work.lengths, **known)
    return {
        "ms": round(do_bench(call, warmup=0, rep=150, return_mode="median"), 3),
        "allocated_mib": allocated,
        "workspace_mib": round(reserved, 1),
        "error": float(f"{checking.worst_row_error(out[-CHECKED_ROWS:], right):.3g}"),
    }


@torch.inference_mode()
def main(target: Path) -> None:
    from genesis_lab.patches.attention.turboquant._backend import Backend

    model = str(synthetic.folder(synthetic.SHAPE_27B))
    config = EngineArgs(model=model, kv_cache_dtype=PRESET, max_num_seqs=1).create_engine_config()
    results: list[dict[str, Any]] = [{"rows": rows, "context": context} for rows, context in CELLS]
    with set_current_vllm_config(config):
        for cell, result in zip(CELLS, results, strict=True):
            stock = turboquant_attn.TurboQuantAttentionBackend
            result["stock"] = measured(stock, config, *cell, pages="stocks")
        installer.install(resolve({**os.environ, "GENESIS_PATCHES": "P38"}))
        for cell, result in zip(CELLS, results, strict=True):
            for way, direct_rows in (("windows", 0), ("direct", cell[0])):
                prefill.settings[prefill.DIRECT_ROWS.variable] = direct_rows
                result[way] = measured(Backend, config, *cell, pages="ours")
            print(result)
    write_record(target, results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
