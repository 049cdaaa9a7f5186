"""Whether a launch has room for a patch that takes memory."""

import torch
from vllm.distributed import get_tp_group
from vllm.distributed.utils import all_reduce_int
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.worker import extensible_kv_cache
from vllm.v1.worker.gpu_worker import Worker

from genesis_lab.patches.layers import _reserves

GIB = 2**30
# With less than this free after loading, a copy could make the profile run itself fail.
MIN_FREE_BYTES = 3 * GIB // 2


def on_every_rank(condition: bool) -> bool:
    """Returns whether the condition holds on all tensor-parallel ranks, so that they act alike."""
    return bool(all_reduce_int(get_tp_group().cpu_group, int(condition)))


def free_bytes(device: torch.device) -> int:
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info(device)[0])


def needed_cache_bytes(worker: Worker) -> int:
    """Returns the smallest cache with which this worker boots."""
    config = worker.vllm_config
    groups = planning.get_global_kv_cache_groups(config, [worker.get_kv_cache_layer_configs()])
    if not groups:
        return 0
    builder = planning.get_kv_cache_config_builder(config)
    block_bytes = planning._pool_bytes_per_block_from_builder(builder, config, groups)
    if blocks := config.cache_config.num_gpu_blocks_override:
        return int(blocks * block_bytes)
    # One block is never handed out.
    return int(planning._max_memory_usage_bytes_from_groups(builder, config, groups) + block_bytes)


def _profiled_peak_bytes(worker: Worker) -> int:
    if worker.cache_config.kv_cache_memory_bytes:
        # vLLM then makes the profile run without measuring it.
        return int(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
    return int(worker.peak_activation_memory - worker.cudagraph_memory_estimate)


def _unprofiled_graphs_bytes(worker: Worker) -> float:
    """Returns what CUDA graphs will take, if vLLM's provisional cache size has left them out."""
    if worker.cudagraph_memory_estimate or not worker.compilation_config.cudagraph_mode:
        return 0
    return _reserves.for_graphs(int(worker.scheduler_config.max_num_seqs))


def spare_bytes(worker: Worker, cache_bytes: int) -> float:
    """Returns a low estimate of the memory that the launch could lose and still boot.

    `cache_bytes` is what vLLM has found for the cache.
    """
    cache_config = worker.cache_config
    peak_bytes = _profiled_peak_bytes(worker)
    later_bytes = _reserves.for_steps(peak_bytes)
    if cache_config.kv_cache_memory_bytes:
        return free_bytes(worker.device) - cache_bytes - later_bytes - _reserves.MOST_GRAPHS_BYTES
    spare: float = cache_bytes - needed_cache_bytes(worker)
    if not cache_config.enable_extensible_kv_cache:
        return spare
    # vLLM measures the final size later, when CUDA graphs already hold the copy's address.
    margin = max(
        extensible_kv_cache.KV_CACHE_MARGIN_FLOOR_BYTES,
        extensible_kv_cache.KV_CACHE_MARGIN_FRACTION * peak_bytes,
    )
    spare -= _unprofiled_graphs_bytes(worker)
    unrequested = worker.init_snapshot.free_memory - worker.requested_memory
    return float(spare - (later_bytes - peak_bytes) - max(margin - unrequested, 0))
