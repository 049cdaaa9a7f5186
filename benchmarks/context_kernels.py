"""GL8's lookup and GL13's kernels beside stock's, the latter at the 27B's shape.

python benchmarks/context_kernels.py data/context-kernels.json
"""

import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from record import write_record
from vllm import _custom_ops
from vllm.v1.worker.gpu.buffer_utils import UvaBuffer
from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator

from genesis_kernels.gdn.commit import Committer
from genesis_kernels.gdn.pages import Pages, note_dtypes, note_shapes
from genesis_kernels.gdn.verify import GatedNorm, Gates, verify
from genesis_kernels.lookup.search import Lookup
from genesis_lab.studies.tuning.workers import timing

VOCAB_SIZE = 248320
NUM_DRAFTS = 15
GDN_LAYERS = 48
KEY_HEADS, VALUE_HEADS, HEAD_SIZE = 16, 48, 128
STATE_SHAPE = (VALUE_HEADS, HEAD_SIZE, HEAD_SIZE)


def median_us(*calls: Callable[[], object]) -> list[float]:
    def run(call: Callable[[], object], _: None) -> tuple[()]:
        call()
        return ()

    replays = [timing.GraphReplay(functools.partial(run, call), [None] * 8) for call in calls]
    return [statistics.median(times) for times in timing.time_interleaved(replays, rounds=9)]


def draw_text(kind: str, length: int) -> torch.Tensor:
    """Returns tokens with the frequencies of words, or one token, which matches everywhere."""
    if kind == "one token":
        return torch.ones(length, dtype=torch.int32)
    text = torch.multinomial(1 / torch.arange(1, VOCAB_SIZE), length, replacement=True).int()
    text[-64:] = text[1000:1064]
    return text


def stock_lookup(texts: torch.Tensor, lengths: torch.Tensor, rows: torch.Tensor) -> Any:
    """Returns a call of stock's n-gram lookup on the GPU, for matches of 2 to 5 tokens."""
    config = SimpleNamespace(
        speculative_config=SimpleNamespace(
            prompt_lookup_min=2, prompt_lookup_max=5, num_speculative_tokens=NUM_DRAFTS
        ),
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        model_config=SimpleNamespace(max_model_len=texts.shape[1]),
    )
    requests = SimpleNamespace(
        all_token_ids=SimpleNamespace(gpu=texts), total_len=SimpleNamespace(gpu=lengths)
    )
    speculator = NgramGPUSpeculator(config, lengths.device, requests)
    unread = ["attn_metadata", "slot_mappings", "last_hidden_states", "aux_hidden_states"]
    unread += ["num_rejected", "next_prefill_tokens", "temperature", "seeds"]
    return functools.partial(
        speculator.propose,
        SimpleNamespace(num_reqs=1, idx_mapping=rows),
        num_sampled=torch.ones_like(lengths),
        last_sampled=torch.ones_like(rows),
        **dict.fromkeys(unread),
    )


def time_lookup(kind: str, length: int) -> dict[str, float]:
    on_host = UvaBuffer((1, length), torch.int32)
    on_host.cpu[0] = draw_text(kind, length)
    on_gpu = on_host.cpu.cuda()
    lengths = on_gpu.new_tensor([length])
    rows = torch.zeros(1, dtype=torch.int64, device="cuda")
    lookup = Lookup(1, NUM_DRAFTS, VOCAB_SIZE, rows.device)
    times = median_us(
        stock_lookup(on_gpu, lengths, rows),
        functools.partial(lookup, on_gpu, lengths, rows, length),
        functools.partial(lookup, on_host.uva(), lengths, rows, length),
    )
    return dict(zip(("stock_us", "ours_us", "from_host_us"), times, strict=True))


def draw_layers(num_pages: int) -> list[Pages]:
    """Returns each layer's pages. As in vLLM, their parts lie equally far apart in all layers."""
    shapes = (STATE_SHAPE, *note_shapes(KEY_HEADS, STATE_SHAPE, 1 + NUM_DRAFTS))
    dtypes = (torch.float32, *note_dtypes(torch.bfloat16))
    layouts = list(zip(shapes, dtypes, strict=True))
    sizes = [torch.Size(shape).numel() * dtype.itemsize for shape, dtype in layouts]
    layers = []
    for raw in torch.zeros(GDN_LAYERS, num_pages, sum(sizes), dtype=torch.uint8, device="cuda"):
        parts = zip(raw.split(sizes, dim=1), layouts, strict=True)
        layers.append(Pages(*(part.view(dtype).view(-1, *shape) for part, (shape, dtype) in parts)))
        layers[-1].states.normal_(0, 0.3)
    return layers


def time_gdn(num_requests: int, block_rows: int) -> dict[str, float]:
    """Returns the time of all GDN layers of a step that accepts every draft."""
    num_rows = num_requests * block_rows
    draw = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    widths = [KEY_HEADS * HEAD_SIZE] * 2 + [VALUE_HEADS * HEAD_SIZE]
    qkv = draw(num_rows, sum(widths))
    query, key, value = qkv.split(widths, dim=1)
    a, b = draw(num_rows, 2 * VALUE_HEADS).chunk(2, dim=1)
    gates = Gates(a, b, draw(VALUE_HEADS).float(), draw(VALUE_HEADS))
    norm = GatedNorm(draw(num_rows, VALUE_HEADS, HEAD_SIZE), draw(HEAD_SIZE), 1e-6, "silu")
    out = torch.empty_like(norm.gate)
    integers = torch.arange(1 + num_rows, dtype=torch.int32, device="cuda")
    query_start_loc = integers[::block_rows].clone()
    num_accepted = integers.new_full([num_requests], block_rows)
    stock_pages = integers[1:].view(num_requests, block_rows).clone()
    our_pages = integers[1 : 1 + num_requests].clone()
    layers = draw_layers(1 + num_rows)
    commit = Committer([(pages, our_pages[:, None]) for pages in layers])

    def stock() -> None:
        step = stock_pages, query_start_loc, num_accepted
        for pages in layers:
            _custom_ops.fused_gdn_decode_post_conv_mtp(
                qkv, *gates[:4], *step, pages.states, norm.gate, norm.weight, out
            )

    def ours() -> None:
        for pages in layers:
            verify(query, key, value, gates, pages, our_pages, query_start_loc, out, norm)

    commit_all = functools.partial(commit, integers[:num_requests], our_pages.bool(), num_accepted)
    times = median_us(stock, ours, commit_all)
    return dict(zip(("stock_us", "verify_us", "commit_us"), times, strict=True))


def measure() -> Iterator[dict[str, Any]]:
    for kind in ("words", "one token"):
        for length in (4096, 32768, 262144):
            yield {"patch": "GL8", "text": kind, "tokens": length} | time_lookup(kind, length)
    for num_requests, rows in ((1, 4), (1, 8), (1, 16), (8, 4), (4, 16)):
        times = time_gdn(num_requests, rows)
        yield {"patch": "GL13", "requests": num_requests, "rows": rows} | times


if __name__ == "__main__":
    torch.manual_seed(0)
    write_record(Path(sys.argv[1]), list(measure()), gdn_layers=GDN_LAYERS)
