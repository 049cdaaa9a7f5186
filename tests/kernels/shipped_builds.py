"""In a worker with no GPU: the builds behind the launches that ship with the package."""

import torch

from genesis_kernels.turboquant import attention
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.store import store
from genesis_kernels.turboquant.store_fp8 import store_fp8
from genesis_lab.bench import builds
from genesis_lab.catalogue.registry import all_kernels


def of_a_launch(architecture, kernel, shape, settings):
    builds.pretend(architecture)
    work = all_kernels()[kernel](shape, 256, "meta")
    with builds.listed() as found:
        work.run(work.draw(), work.default() | settings)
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
            launch = attention.Launch(programs_per_multiprocessor=splits * shape["kv_heads"])
            batch = work.query, cache, work.table, work.starts, work.lengths
            options = {"max_query_length": shape["rows"], "launch": launch, "sparsity": sparsity}
            attention.attend(*batch, **known, scale=0.5, **options)
    return found
