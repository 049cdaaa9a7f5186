"""In a worker with no GPU: the builds behind the launches that ship with the package."""

import torch

from genesis_kernels.swiglu import in_place
from genesis_kernels.turboquant import attention, prefix
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.store import store
from genesis_kernels.turboquant.store_fp8 import store_fp8
from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.studies.tuning.workers import builds


def of_a_launch(architecture, kernel, shape, settings):
    builds.pretend(architecture)
    work = all_kernels()[kernel](shape, 256, "meta")
    with builds.listed() as found:
        work.run(work.draw(), work.default() | settings)
    return found


def of_a_step_of_prefill(architecture, shape):
    """A window of continued prefill, and the activation in place."""
    builds.pretend(architecture)
    work = all_kernels()["tq-attention"](shape, 256, "meta")
    rows, heads, size = work.query.shape
    log_weight = torch.empty(heads, rows, device="meta")
    shapes = prefix.scratch_shapes(rows, heads, shape["kv_heads"], size, 64)
    with builds.listed() as found:
        prefix.add_prefix(
            *(work.query, work.query.clone(), log_weight, work.draw(), work.table[0], 192),
            layout=work.layout,
            centroids=work.centroids,
            attend=lambda *_: log_weight,
            scratch=[work.query.new_empty(each) for each in shapes],
        )
        in_place.silu_and_mul_(work.query.new_empty(rows, 2 * 17408))
    return found


def of_the_rest(architecture, shape):
    """What has no knobs: the stores, the expansion, sparse values, and each size of merge."""
    builds.pretend(architecture)
    work = all_kernels()["tq-attention"](shape, 256, "meta")
    cache, known = work.draw(), {"layout": work.layout, "centroids": work.centroids}
    head, slots = work.query[:, : shape["kv_heads"]].clone(), work.table[0, : shape["rows"]].long()
    room = torch.empty(shape["kv_heads"], 256, shape["head_size"], device="meta").half()
    sparsity = attention.Sparsity(attention.TileCounts(torch.device("meta")))
    with builds.listed() as found:
        store(head, head, cache, slots, **known)
        if not work.layout.coded_keys:
            store_fp8(head, head, cache, slots)
        expand(cache, work.table[0], room, room, **known)
        for splits, _ in attention.MERGE_TILES:
            launch = attention.LaunchConfig(programs_per_multiprocessor=splits * shape["kv_heads"])
            batch = work.query, cache, work.table, work.starts, work.lengths
            options = {"max_query_length": shape["rows"], "launch": launch, "sparsity": sparsity}
            attention.paged_attention(*batch, **known, scale=0.5, **options)
    return found
