"""Lists the Triton builds behind the launches that ship. It runs in a worker with no GPU."""

import torch

from genesis_kernels.attention import split
from genesis_kernels.attention.launch import LaunchConfig
from genesis_kernels.attention.sparsity import Sparsity, TileCounts
from genesis_kernels.gdn.commit import Boundaries, Committer
from genesis_kernels.gdn.convolution import convolve_drafts_
from genesis_kernels.gdn.pages import Pages, note_dtypes, note_shapes
from genesis_kernels.gdn.verify import GatedNorm, Gates, verify
from genesis_kernels.head import ops, rough
from genesis_kernels.int8.marlin import MarlinWeight
from genesis_kernels.int8.ops import Int8Layer, Tiles
from genesis_kernels.lookup.search import Lookup
from genesis_kernels.narrow import product
from genesis_kernels.norm.residual import add_rms_norm
from genesis_kernels.swiglu import in_place
from genesis_kernels.top_k import tournament
from genesis_kernels.turboquant import attention, prefix
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.store import store
from genesis_kernels.turboquant.store_fp8 import store_fp8
from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.studies.tuning.workers import builds

CONTEXT = 256


def tunable_kernel_builds(architecture, kernel_name, shape, settings):
    builds.set_target_architecture(architecture)
    kernel = all_kernels()[kernel_name](shape, CONTEXT, "meta")
    with builds.record_builds() as listed:
        kernel.run(kernel.draw(), kernel.default() | settings)
    return listed


def prefill_step_builds(architecture, shape):
    """Returns the builds of a window of continued prefill, and of the in-place activation."""
    builds.set_target_architecture(architecture)
    kernel = all_kernels()["tq-attention"](shape, CONTEXT, "meta")
    query = kernel.query
    num_tokens, num_heads, head_size = query.shape
    lse = torch.empty(num_heads, num_tokens, device="meta")
    shapes = prefix.scratch_shapes(num_tokens, num_heads, shape["kv_heads"], head_size, 64)
    with builds.record_builds() as listed:
        prefix.add_prefix(
            query,
            out=query.clone(),
            lse=lse,
            kv_cache=kernel.draw(),
            block_ids=kernel.block_table[0],
            prefix_len=192,
            layout=kernel.layout,
            centroids=kernel.centroids,
            attend=lambda *_: lse,
            scratch=[query.new_empty(scratch_shape) for scratch_shape in shapes],
        )
        in_place.silu_and_mul_(query.new_empty(num_tokens, 2 * 17408))
    return listed


def untuned_builds(architecture, shape):
    """Returns the builds of the stores, the expansion, sparse values, and each size of merge."""
    builds.set_target_architecture(architecture)
    kernel = all_kernels()["tq-attention"](shape, CONTEXT, "meta")
    num_kv_heads = shape["kv_heads"]
    layout = kernel.layout
    kv_cache = kernel.draw()
    block_ids = kernel.block_table[0]
    key = kernel.query[:, :num_kv_heads].clone()
    slot_mapping = block_ids[: shape["rows"]].long()
    expanded = torch.empty(num_kv_heads, CONTEXT, shape["head_size"], device="meta").half()
    sparsity = Sparsity(TileCounts(torch.device("meta")))
    with builds.record_builds() as listed:
        store(key, key, kv_cache, slot_mapping, layout=layout, centroids=kernel.centroids)
        if not layout.coded_keys:
            store_fp8(key, key, kv_cache, slot_mapping)
        expand(kv_cache, block_ids, expanded, expanded, layout=layout, centroids=kernel.centroids)
        for num_splits, *_ in split.MERGE_TILES:
            kernel.call(
                attention.paged_attention,
                kv_cache,
                max_query_len=shape["rows"],
                launch=LaunchConfig(programs_per_multiprocessor=num_splits * num_kv_heads),
                sparsity=sparsity,
            )
    return listed


def head_builds(architecture, num_tokens, hidden_size):
    """Returns the builds of the cheap heads."""
    builds.set_target_architecture(architecture)
    weight = torch.empty(num_tokens, hidden_size, dtype=torch.bfloat16, device="meta")
    head = rough.quantise(weight)
    hot = rough.HotTokens(num_tokens, 0.25, weight.device)
    with builds.record_builds() as listed:
        for num_rows in ops.ROW_TILES:
            hidden = weight.new_empty(num_rows, hidden_size)
            logits = weight.new_empty(num_rows, num_tokens)
            ops.score(logits, head, hidden)
        ops.score(logits, head, hidden, ids=hot.ids)
        ids, cutoffs = ops.shortlist(logits, logits, weight, hidden)
        doubts = rough.Doubts(num_rows, weight.device)
        ops.widen(logits, logits, weight, hidden, ids, cutoffs[:, -1], doubts)
        ops.follow(hot, logits, hot.ids[0], 0)
    return listed


def small_kernel_builds(architecture, num_rows):
    """Returns the builds of the small kernels of the 27B's decode step."""
    builds.set_target_architecture(architecture)
    hidden = torch.empty(num_rows, 5120, dtype=torch.bfloat16, device="meta")
    integers = hidden.new_empty(num_rows, dtype=torch.int32)
    with builds.record_builds() as listed:
        in_place.silu_and_mul_(hidden.new_empty(num_rows, 2 * 17408))
        product.linear(hidden, hidden.new_empty(96, 5120))
        add_rms_norm(hidden, hidden, hidden[0], 1e-6)
        convolve_drafts_(
            hidden.new_empty(num_rows, 10240),
            hidden.new_empty(2, num_rows + 2, 10240).transpose(1, 2),
            hidden.new_empty(10240, 4),
            state_indices=integers[:1],
            num_accepted=integers[:1],
            query_start_loc=integers[:2],
            max_query_len=num_rows,
        )
        logits = hidden.new_empty(num_rows, 248320, dtype=torch.float32)
        tournament.cut_(logits, integers, integers.float(), max_k=20)
    return listed


def long_block_builds(architecture, state_dtype):
    """Returns the builds of the lookup, and of the 27B's GDN layer with one state."""
    builds.set_target_architecture(architecture)
    value = torch.empty(16, 48, 128, dtype=torch.bfloat16, device="meta")
    key, gate = value.new_empty(16, 16 * 128), value.new_empty(16, 48)
    integers = value.new_empty(2, dtype=torch.int32)
    shapes = (48, 128, 128), *note_shapes(16, (48, 128, 128), 16)
    dtypes = getattr(torch, state_dtype), *note_dtypes(value.dtype)
    parts = zip(shapes, dtypes, strict=True)
    pages = Pages(*(value.new_empty(2, *shape, dtype=dtype) for shape, dtype in parts))
    gates = Gates(gate, gate, gate[0].float(), gate[0])
    with builds.record_builds() as listed:
        for norm in (None, GatedNorm(value, value[0, 0], 1e-6, "silu")):
            verify(key, key, value.flatten(1), gates, pages, integers[:1], integers, value, norm)
        commit = Committer([(pages, integers[:, None])])
        for boundaries in (None, Boundaries(1024, integers, integers)):
            commit(integers, integers.bool(), integers, boundaries)
        texts = integers.new_empty(2, 262144)
        Lookup(2, 31, 248320, value.device)(texts, integers, integers, 262144)
    return listed


def int8_builds(architecture, outputs, inputs, group_size, has_zero_points):
    """Returns the builds of one layer of INT8 prefill."""
    builds.set_target_architecture(architecture)
    x = torch.empty(4128, inputs, dtype=torch.bfloat16, device="meta")
    scales = x.new_empty(inputs // group_size, outputs)
    codes = x.new_empty(inputs // 16, 2 * outputs, dtype=torch.int32)
    zero_points = codes.new_empty(len(scales), outputs // 8) if has_zero_points else None
    with builds.record_builds() as listed:
        layer = Int8Layer(MarlinWeight(codes, scales, zero_points))
        layer.linear(x, Tiles(), is_gated=outputs > inputs)
    return listed
