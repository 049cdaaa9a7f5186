"""What `genesis-lab explain` says was measured, for each patch."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from genesis_lab.catalogue.evidence import CACHES
from genesis_lab.report.provenance import caveat_sentence, join_with_and, provenance
from genesis_lab.studies.ablation.report import findings, quality
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.report import findings as tuning_findings
from scripts import memory_figures, recorded

# A patch's id, the record, its setting and its finding.
Found = tuple[str, str, str, str]
# The run, the arm, the patches that it speaks for, and the nearest correct arm without them.
# None stands for a run of one round, of which only the output counts.
ARMS = (
    ("quickstart", "P77", ("P77",), "stock"),
    ("turboquant-vs-bf16", "recommended, 3-bit cache", ("P40", "P67"), "stock, BF16 cache"),
    ("turboquant-output", "P65", ("P65",), "stock, eager"),
    ("turboquant-output", "P40+P67+P77", ("P77",), "P67"),
    ("turboquant-real-weights", "recommended, k8v4", ("P67",), None),
    ("cache-quality", "recommended, k8v4", ("P40",), None),
    ("turboquant-ampere", "GL2+PN14+P99", ("GL2", "PN14"), None),
    ("prefill-output-hybrid", "recommended", ("P38", "GL1", "PN59", "PN12"), None),
)
GRIDS = ("tune-attention", "tune-fp8", "tune-marlin", "tune-moe", "tune-gdn")


def _of_arm(name: str, arm: str, patches: tuple[str, ...], baseline: str | None) -> Iterator[Found]:
    run = recorded.ablation(name, baseline)
    setting = f"{provenance(run)} {caveat_sentence(run)}".strip()
    if baseline:
        finding = findings.by_arm(run)[arm]
    else:
        shown = dict.fromkeys([run.experiment.baseline_arm, arm])
        finding = " ".join(f"{each}: {quality.output(run, each)}" for each in shown)
    for patch_id in patches:
        yield patch_id, name, setting, finding


def _of_grid(name: str) -> Iterator[Found]:
    run = recorded.tuning(name)
    said = [tuning_findings.headline(run)]
    if any(result.rivals for result in tables.results(run)):
        said.append(tuning_findings.rivalry(run))
    for patch_id in run.plan.patches:
        yield patch_id, name, tuning_findings.provenance(run), ". ".join(said) + "."


def _of_benchmarks() -> Iterator[Found]:
    results, record = recorded.benchmark("around-attention")
    for row in results[results["work"].isin(["P99", "PN26"])].itertuples():
        finding = (
            f"A call takes {row.ours_us:,.0f} µs of host time, and {row.stock_us:,.0f} in stock."
        )
        yield row.work, "around-attention", f"One call, {record['where']}", finding
    results, record = recorded.benchmark("sparse-values")
    setting = f"Activations of {results['model'].iloc[0]}, {record['where']}"
    curve = recorded.sparse_curve()
    for patch_id, rows in (("PN26b", 1), ("P67c", 4)):
        point = curve.loc[rows, 0.001]
        finding = (
            f"At a threshold of 0.001 it skips {point.skipped:.0%} of the tiles, with a relative "
            f"error of {point.error:.1e}, at {point.speed:.2f}x the speed of the dense kernel."
        )
        yield patch_id, "sparse-values", setting, finding


def _of_memory() -> Iterator[Found]:
    run = recorded.cliff(memory_figures.MECHANISMS)
    setting = f"{provenance(run)} {caveat_sentence(run)}"
    for before, after in itertools.pairwise(memory_figures.caches(run)):
        finding = f"The cache grows from {before.gib:.2f} to {after.gib:.2f} GiB."
        yield after.added, memory_figures.MECHANISMS, setting, finding
    results, record = recorded.benchmark("step-memory")
    works = {"gdn": "PN59", "feed-forward, eager": "PN12", "feed-forward, compiled": "PN25"}
    for row in results.drop_duplicates("work").itertuples():
        finding = (
            f"At {row.rows:,} tokens it peaks at {row.ours['peak_mib']:.0f} MiB against stock's "
            f"{row.stock['peak_mib']:.0f}, and runs at {row.stock['us'] / row.ours['us']:.2f}x."
        )
        yield (
            works[row.work],
            "step-memory",
            f"One layer of the 27B shape, {record['where']}",
            finding,
        )


def _of_replies() -> Iterator[Found]:
    results, record = recorded.benchmark("parser-cases")
    setting = f"Written cases, streamed a token at a time, {record['where']}"
    for before, row in itertools.pairwise(results.itertuples()):
        finding = (
            f"{row.right} of {row.cases} faulty replies arrive right, against {before.right} with "
            f"{before.arm}."
        )
        yield row.arm, "parser-cases", setting, finding
    results, record = recorded.benchmark("acceptance-bias")
    exact, usual = results.iloc[0], results.set_index("threshold").loc[0.3]
    finding = (
        f"At 0.3, {usual.kept:.0%} of the drafts are kept, against {exact.kept:.0%}. Each token's "
        f"distribution moves by {usual.distance:.2f} in total variation."
    )
    setting = f"Drafting the likeliest token of {record['model']}, {record['where']}"
    yield "P82", "acceptance-bias", setting, finding


def _of_caches() -> Iterator[Found]:
    run, costs = recorded.ablation("cache-quality"), recorded.cache_costs()
    each = [f"{row.increase:.1%} for {row.Index}" for row in costs.loc["recommended"].itertuples()]
    model = run.experiment.model.rpartition("/")[2]
    finding = (
        f"Over a BF16 cache, the perplexity of {model} rises by {join_with_and(each)}. "
        "That model is small, and yours may lose less."
    )
    yield CACHES, "cache-quality", provenance(run), finding


def by_patch() -> dict[str, list[dict[str, str]]]:
    found = [f for arm in ARMS for f in _of_arm(*arm)]
    found += [f for name in GRIDS for f in _of_grid(name)]
    found += [*_of_replies(), *_of_caches()]
    entries = defaultdict(list)
    for patch_id, run, setting, finding in (*found, *_of_benchmarks(), *_of_memory()):
        entries[patch_id].append({"run": run, "setting": setting, "finding": finding})
    return dict(sorted(entries.items()))
