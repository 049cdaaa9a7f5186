"""Passages from the records of GL8 and GL13."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.studies.ablation import decisions
from scripts import recorded
from scripts.doc_numbers.formatting import min_to_max
from scripts.doc_numbers.passages import README, Passage, Sentence, Table

MIB = 2**20
LONG_BLOCK = 15
OURS = "drafter and GL8"
NGRAM_ON_27B = "DFlash2, n-gram in its place"


def _real_weights() -> Iterator[Passage]:
    counts = recorded.context_drafts()
    speeds = counts.tok_s
    rows = [
        (
            load,
            *(f"{speeds[load, arm]:,.0f}" for arm in ("no speculation", "drafter", OURS)),
            f"{speeds[load, OURS] / speeds[load, 'drafter']:.2f}",
            f"{counts.copied[load, OURS] / counts.accepted[load, OURS]:.0%}",
        )
        for load in counts.index.unique("load")
    ]
    yield Table("| Load (tok/s", rows)
    edit = speeds["edit, replayed"]
    yield Sentence(f"edits a file {edit[OURS] / edit['drafter']:.1f} times as fast", README)

    rows = [
        (
            arm,
            *(f"{speeds[load, arm]:,.0f}" for load in ("copy", "edit, replayed", "prose")),
            f"{copy.tokens / copy.steps:.1f}",
            f"{copy.step_ms:.1f}",
        )
        for arm, copy in counts.loc["copy"].iterrows()
        if "GL8" in arm or "n-gram" in arm
    ]
    yield Table("| Against n-gram", rows)
    copy = speeds["copy"]
    yield Sentence(
        f"GL8 copies {copy[OURS] / copy['n-gram, 15 drafts']:.2f} times as fast as n-gram with 15 "
        f"drafts, but only {copy[OURS] / copy['n-gram, 31 drafts']:.2f} times as fast as with 31"
    )


def long_step_ms(counts: pd.DataFrame) -> float:
    """Returns the time of a step with 15 drafts, from an arm's mix of short and long steps."""
    short, mixed = counts.loc["new text"], counts.loc["edited copy"]
    depth = short.drafted / short.steps
    long_share = (mixed.drafted / mixed.steps - depth) / (LONG_BLOCK - depth)
    return float(short.step_ms + (mixed.step_ms - short.step_ms) / long_share)


def _steps() -> Iterator[Passage]:
    counts = recorded.context_steps()
    ms = counts.step_ms
    rows = []
    for case in ("27B", "DFlash2", "35B"):
        without, ours = ms[f"{case}, without"], ms[f"{case}, with"]
        long_ms = long_step_ms(counts.loc[f"{case}, with"])
        short_steps = (
            f"{ours[load]:.2f} ({without[load]:.2f})"
            for load in ("new text", "new text, full batch")
        )
        rows.append((case, *short_steps, f"{long_ms:.2f}", f"{long_ms / ours['new text']:.2f}"))
    yield Table("| A step (ms)", rows)
    plain = ms["27B, no speculation"]
    yield Sentence(
        f"Without speculation, the 27B's step takes {plain['new text']:.2f} ms, and "
        f"{plain['new text, full batch']:.2f} in a full batch"
    )
    copy = counts.tok_s.xs("edited copy", level="load")
    yield Sentence(
        f"MTP and GL8 follow the edited copy at {copy['27B, with']:,.0f} tok/s, and stock's n-gram "
        f"with 15 drafts at {copy[NGRAM_ON_27B]:,.0f}"
    )
    loss = 1 - ms["35B, without", "new text"] / ms["35B, with", "new text"]
    yield Sentence(f"One stream of new text on the 35B was {loss:.1%} slower")


def _memory() -> Iterator[Passage]:
    arms, _ = recorded.benchmark("context-step")
    mib = arms.set_index("arm").state_bytes / MIB
    names = ("27B, no speculation", "27B, without", "DFlash2, without", NGRAM_ON_27B, "27B, with")
    yield Table("| Stock, no drafts", [[f"{mib[name]:,.0f}" for name in names]])

    boots, _ = recorded.benchmark("context-memory")
    without, ours = (boots[boots.arm.str.endswith(end)] for end in (", without", ", with"))
    pairs = list(zip(without.itertuples(), ours.itertuples(), strict=True))
    rows = [
        (
            before.engine["max_num_seqs"],
            f"{before.cache_tokens:,}",
            f"{after.cache_tokens:,}",
            f"{before.free_after_gib - after.free_after_gib:.2f}",
        )
        for before, after in pairs
    ]
    yield Table("| `max_num_seqs` | Cache without", rows)
    gain = min(after.cache_tokens / before.cache_tokens - 1 for before, after in pairs)
    yield Sentence(f"its cache holds {gain:.0%} more tokens", README)


def _kernels() -> Iterator[Passage]:
    results, _ = recorded.benchmark("context-kernels")
    lookups = results[results.tokens == results.tokens.max()]
    ours, from_host = (
        min_to_max(lookups[column], "{:.1f}".format) for column in ("ours_us", "from_host_us")
    )
    stock = f"{lookups.stock_us.max():.1f}"
    yield Sentence(
        f"At {lookups.tokens.iloc[0]:,.0f} tokens a lookup takes {ours} µs, or {from_host} from "
        f"host memory. Stock's, which matches at most 5 tokens, takes {stock}"
    )
    rows = [
        [f"{value:,.0f}" for value in (row.requests, row.rows, row.stock_us, row.verify_us)]
        + [f"{row.commit_us:,.0f}"]
        for row in results[results.patch == "GL13"].itertuples()
    ]
    yield Table("| Requests | Rows each", rows)


def _output() -> Table:
    rows = []
    for model, name in (("SmolLM2", "output"), ("Tiny hybrid", "output-hybrid")):
        for arm, check in decisions.outputs(recorded.ablation(f"context-drafts-{name}")).iterrows():
            rows.append((model, arm, check.output, f"{check.distance:.4f}", f"{check.limit:.4f}"))
    return Table("| Model | Arm | Output check", rows)


def passages() -> Iterator[Passage]:
    yield from _real_weights()
    yield from _steps()
    yield from _memory()
    yield from _kernels()
    yield _output()
