"""Builds `evidence.json`: what the records in `data/` found about each patch."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from genesis_lab.catalogue.evidence import CACHES
from genesis_lab.report.provenance import caveat_sentence, join_with_and, provenance
from genesis_lab.studies.ablation.report import findings, quality
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.report import findings as tuning_findings
from scripts import memory_figures, recorded


@dataclass(frozen=True)
class Finding:
    patch_id: str
    # The name of the run or benchmark in `data/`.
    run: str
    setting: str
    text: str


@dataclass(frozen=True)
class CitedArm:
    """An arm of a recorded ablation, and the patches that it is evidence for."""

    run: str
    arm: str
    patch_ids: tuple[str, ...]
    # The nearest correct arm without the patches. None cites the output alone, which is all that
    # counts in a run of one round.
    speed_baseline: str | None = None
    # The arm that shows the fault which the patches mend, if the baseline does not.
    faulty_arm: str | None = None
    # A limit of the record that its header does not hold.
    caveat: str = ""


CITED_ARMS = (
    CitedArm("quickstart", "P77", ("P77",), speed_baseline="stock"),
    CitedArm(
        "turboquant-vs-bf16",
        "recommended, 3-bit cache",
        ("P40", "P67"),
        speed_baseline="stock, BF16 cache",
    ),
    CitedArm(
        "turboquant-output", "P65", ("P65",), speed_baseline="stock, eager", faulty_arm="stock"
    ),
    CitedArm(
        "turboquant-output",
        "P67",
        ("P67",),
        faulty_arm="stock",
        caveat="It ran an older version of P67's kernel.",
    ),
    CitedArm("turboquant-real-weights", "P65, k8v4", ("P65",), faulty_arm="stock, k8v4"),
    CitedArm("turboquant-real-weights", "recommended, k8v4", ("P67",), faulty_arm="stock, k8v4"),
    CitedArm("cache-quality", "recommended, k8v4", ("P40",)),
    CitedArm("turboquant-ampere", "GL2+PN14+P99", ("GL2", "PN14")),
    CitedArm("prefill-output-dense", "recommended", ("P38", "GL1", "PN12")),
    CitedArm("prefill-output-hybrid", "recommended", ("PN59",)),
    CitedArm("drafts-output-hybrid", "BF16 cache", ("GL9", "GL10")),
    CitedArm("context-drafts-output", "drafter and GL8", ("GL8",)),
    CitedArm("context-drafts-output-hybrid", "GL13", ("GL13",)),
)
TUNING_RUNS = ("tune-attention", "tune-fp8", "tune-marlin", "tune-moe")


def _ablation_findings(cited: CitedArm) -> Iterator[Finding]:
    run = recorded.ablation(cited.run, cited.speed_baseline)
    setting = " ".join(filter(None, [provenance(run), caveat_sentence(run), cited.caveat]))

    def output_verdict(arm: str) -> str:
        return f"{arm}: {quality.output_sentence(run, arm)}"

    sentences = []
    if cited.faulty_arm:
        sentences.append(output_verdict(cited.faulty_arm))
    elif not cited.speed_baseline and cited.arm != run.experiment.baseline_arm:
        sentences.append(output_verdict(run.experiment.baseline_arm))
    if cited.speed_baseline:
        sentences.append(findings.arm_paragraphs(run)[cited.arm])
    else:
        sentences.append(output_verdict(cited.arm))
    for patch_id in cited.patch_ids:
        yield Finding(patch_id, cited.run, setting, " ".join(sentences))


def _tuning_findings(name: str) -> Iterator[Finding]:
    run = recorded.tuning(name)
    sentences = [tuning_findings.headline(run)]
    if any(result.rivals for result in tables.results(run)):
        sentences.append(tuning_findings.speedup_over_rivals(run))
    for patch_id in run.plan.patches:
        yield Finding(patch_id, name, tuning_findings.provenance(run), ". ".join(sentences) + ".")


def _parser_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("parser-cases")
    setting = f"Written cases, streamed a token at a time, {record['where']}"
    for before, after in itertools.pairwise(results.itertuples()):
        text = (
            f"{after.right} of {after.cases} faulty replies arrive right, against {before.right} "
            f"with {before.arm}."
        )
        yield Finding(after.arm, "parser-cases", setting, text)


def _acceptance_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("acceptance-bias")
    exact = results.iloc[0]
    relaxed = results.set_index("threshold").loc[0.3]
    text = (
        f"At 0.3, {relaxed.kept:.0%} of the drafts are kept, against {exact.kept:.0%}. Each "
        f"token's distribution moves by {relaxed.distance:.2f} in total variation."
    )
    setting = f"Drafting the likeliest token of {record['model']}, {record['where']}"
    yield Finding("P82", "acceptance-bias", setting, text)


def _perplexity_findings() -> Iterator[Finding]:
    run = recorded.ablation("cache-quality")
    costs = recorded.cache_costs().loc["recommended"]
    increases = [f"{row.increase:.1%} for {row.Index}" for row in costs.itertuples()]
    model = run.experiment.model.rpartition("/")[2]
    text = (
        f"Over a BF16 cache, the perplexity of {model} rises by {join_with_and(increases)}. "
        "That model is small, and yours may lose less."
    )
    yield Finding(CACHES, "cache-quality", provenance(run), text)


def _host_time_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("around-attention")
    for row in results[results["work"].isin(["P99", "PN26"])].itertuples():
        text = f"A call takes {row.ours_us:,.0f} µs of host time, and {row.stock_us:,.0f} in stock."
        yield Finding(row.work, "around-attention", f"One call, {record['where']}", text)


def _sparse_value_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("sparse-values")
    setting = f"Activations of {results['model'].iloc[0]}, {record['where']}"
    curve = recorded.sparse_curve()
    for patch_id, query_rows in (("PN26b", 1), ("P67c", 4)):
        point = curve.loc[query_rows, 0.001]
        text = (
            f"At a threshold of 0.001 it skips {point.skipped:.0%} of the tiles, with a relative "
            f"error of {point.error:.1e}, at {point.speed:.2f}x the speed of the dense kernel."
        )
        yield Finding(patch_id, "sparse-values", setting, text)


def _cache_size_findings() -> Iterator[Finding]:
    run = recorded.cliff(memory_figures.MECHANISMS)
    setting = f"{provenance(run)} {caveat_sentence(run)}"
    for before, after in itertools.pairwise(memory_figures.caches(run)):
        text = f"The cache grows from {before.gib:.2f} to {after.gib:.2f} GiB."
        yield Finding(after.added, memory_figures.MECHANISMS, setting, text)


def _step_memory_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("step-memory")
    setting = f"One layer of the 27B shape, {record['where']}"
    patch_ids = {"gdn": "PN59", "feed-forward, eager": "PN12", "feed-forward, compiled": "PN25"}
    for row in results.drop_duplicates("work").itertuples():
        text = (
            f"At {row.rows:,} tokens it peaks at {row.ours['peak_mib']:.0f} MiB against stock's "
            f"{row.stock['peak_mib']:.0f}, and runs at {row.stock['us'] / row.ours['us']:.2f}x."
        )
        yield Finding(patch_ids[row.work], "step-memory", setting, text)


def _continued_prefill_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("continued-prefill")
    longest = results.loc[results["context"].idxmax()]
    stock_mib = longest.stock["allocated_mib"] + longest.stock["workspace_mib"]
    patched_mib = longest.windows["allocated_mib"] + longest.windows["workspace_mib"]
    text = (
        f"With {longest.rows:,} new tokens in a context of {longest.context:,}, it takes "
        f"{patched_mib:,.0f} MiB beyond the output, against stock's {stock_mib:,.0f}."
    )
    yield Finding("P38", "continued-prefill", f"One attention layer, {record['where']}", text)


def _decode_speed_findings() -> Iterator[Finding]:
    _, record = recorded.benchmark("decode-speed")
    speeds = recorded.decode_speeds().xs("greedy", level=1)
    mtp, dflash2 = (
        speeds[f"{case}, recommended"] / speeds[f"{case}, stock"] for case in ("27B", "DFlash2")
    )
    text = (
        f"Under `recommended` without GL12, the 27B shape decodes {mtp:.2f}x as fast as stock with "
        f"MTP, and {dflash2:.2f}x with DFlash2."
    )
    setting = f"Dummy weights, synthetic acceptance and one boot per arm, {record['where']}"
    for patch_id in ("GL4", "GL5", "GL6"):
        yield Finding(patch_id, "decode-speed", setting, text)


def _attention_speed_findings() -> Iterator[Finding]:
    _, record = recorded.benchmark("attention-speed")
    speeds = recorded.attention_speeds()["tok_s"].xs(32768, level=1)
    dflash2, moe, int8 = (
        speeds[f"{case}, GL3"] / speeds[f"{case}, stock"] for case in ("DFlash2", "35B", "INT8")
    )
    text = (
        f"Alone, at 32K tokens, it decodes {dflash2:.2f}x as fast as stock on the 27B shape with "
        f"DFlash2, {int8:.2f}x with MTP and an INT8 cache, and {moe:.2f}x on the 35B shape."
    )
    setting = f"Dummy weights, synthetic acceptance and one boot per arm, {record['where']}"
    yield Finding("GL3", "attention-speed", setting, text)


def _head_kernel_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("head-kernels")
    us = results["us"].iloc[0]
    setting = f"One row at the 27B's shape, as SM 8.6 code, {record['where']}"
    for patch_id, work in (("GL4", "draft head"), ("GL5", "greedy")):
        text = f"It takes {us[work]:,.0f} µs, and the full head {us['full head']:,.0f}."
        yield Finding(patch_id, "head-kernels", setting, text)


def _small_kernel_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("small-kernels")
    setting = f"One call with 4 rows, {record['where']}"
    for patch_id, works in results[results["rows"] == 4].groupby("patch"):
        text = " ".join(
            f"{row.work}: {row.ours_us:.1f} µs, against stock's {row.stock_us:.1f}."
            for row in works.itertuples()
        )
        yield Finding(str(patch_id), "small-kernels", setting, text)


def _draft_loss_findings() -> Iterator[Finding]:
    _, record = recorded.benchmark("draft-acceptance")
    lengths = recorded.acceptance_lengths()
    setting = f"SmolLM2-135M drafting for SmolLM2-360M, {record['where']}"
    for patch_id, arm in (("GL4", "GL4"), ("GL6", "recommended")):
        loss = (1 - lengths[arm] / lengths["stock"]).max()
        text = f"With {arm}, the acceptance length falls by up to {loss:.1%}."
        yield Finding(patch_id, "draft-acceptance", setting, text)


def _shortlist_findings() -> Iterator[Finding]:
    results, record = recorded.benchmark("shortlist-exactness")
    greedy = results[results["top_k"] == 1]
    text = (
        f"Of {greedy.positions.sum():,} positions, {greedy.differs_beyond_rounding.sum()} had "
        "another token than the full head's, ties within rounding aside."
    )
    yield Finding("GL5", "shortlist-exactness", f"Two sizes of SmolLM2, {record['where']}", text)


def _int8_prefill_findings() -> Iterator[Finding]:
    _, record = recorded.benchmark("first-token")
    seconds = recorded.first_token_seconds()["27B"]
    at_4k, at_32k, at_100k = seconds["stock"] / seconds["fast"][seconds["stock"].index]
    text = (
        f"Under `fast`, the 27B shape's first token comes {at_4k:.2f}x as soon as stock's at 4K "
        f"tokens, {at_32k:.2f}x at 32K and {at_100k:.2f}x at 100K."
    )
    setting = f"Random weights, SM 8.6 code and one boot per arm, {record['where']}"
    yield Finding("GL7", "first-token", setting, text)

    _, record = recorded.benchmark("int8-quality")
    largest = recorded.int8_costs().groupby("arm").increase.max()
    text = (
        f"Perplexity rises by at most {largest['fast']:.2%} over Marlin, where plain INT8 "
        f"activations cost up to {largest['plain INT8']:.1%}."
    )
    yield Finding("GL7", "int8-quality", f"Two sizes of SmolLM2 in INT4, {record['where']}", text)


def _context_draft_findings() -> Iterator[Finding]:
    _, record = recorded.benchmark("context-drafts")
    speeds = recorded.context_drafts().tok_s.unstack()
    ratios = speeds["drafter and GL8"] / speeds["drafter"]
    text = (
        f"Against the drafter alone it copies a file {ratios['copy']:.1f}x as fast, follows an "
        f"edit {ratios['edit, replayed']:.1f}x, and writes prose {ratios['prose']:.2f}x."
    )
    setting = f"SmolLM2-135M drafting for SmolLM2-360M, {record['where']}"
    yield Finding("GL8", "context-drafts", setting, text)

    arms, record = recorded.benchmark("context-step")
    mib = arms.set_index("arm").state_bytes / 2**20
    text = (
        f"A sequence's GDN states take {mib['27B, with']:,.0f} MiB with 15 drafts, against "
        f"stock's {mib['27B, without']:,.0f} with 3."
    )
    setting = f"The 27B shape with prefix caching, {record['where']}"
    yield Finding("GL13", "context-step", setting, text)


def _all_findings() -> Iterator[Finding]:
    for cited in CITED_ARMS:
        yield from _ablation_findings(cited)
    for name in TUNING_RUNS:
        yield from _tuning_findings(name)
    yield from _parser_findings()
    yield from _acceptance_findings()
    yield from _perplexity_findings()
    yield from _host_time_findings()
    yield from _sparse_value_findings()
    yield from _cache_size_findings()
    yield from _step_memory_findings()
    yield from _continued_prefill_findings()
    yield from _attention_speed_findings()
    yield from _decode_speed_findings()
    yield from _head_kernel_findings()
    yield from _small_kernel_findings()
    yield from _draft_loss_findings()
    yield from _shortlist_findings()
    yield from _int8_prefill_findings()
    yield from _context_draft_findings()


def by_patch() -> dict[str, list[dict[str, str]]]:
    """Returns the content of `evidence.json`: each patch's findings, by its id."""
    entries = defaultdict(list)
    for finding in _all_findings():
        entry = {"run": finding.run, "setting": finding.setting, "finding": finding.text}
        entries[finding.patch_id].append(entry)
    return dict(sorted(entries.items()))
