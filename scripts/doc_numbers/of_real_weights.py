"""From the runs of a real model on a GPU."""

from collections.abc import Iterator

from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import decisions, perplexity
from genesis_lab.studies.ablation.report import quality
from scripts import recorded
from scripts.doc_numbers.passages import README, Passage, Sentence, Table

_VERDICTS = {decisions.PASSED: "Right", decisions.FAILED: "**Wrong**"}
_FAULTS = {
    "none": "None",
    "length": "A length one short, in {} layers",
    "page": "A stale page, in {} layers",
    "scale": "One head's keys {} times too large",
}


def _speculation() -> Iterator[Passage]:
    run = recorded.ablation("turboquant-real-weights")
    checks = decisions.outputs(run).join(decisions.recall(run))
    yield Table(
        "| Arm | Needles",
        (
            (
                arm.Index,
                f"{arm.recalled} of {arm.hidden}",
                *(f"{x:.3f}" for x in (arm.agreement, arm.distance, arm.stock_distance, arm.limit)),
                _VERDICTS[arm.output],
            )
            for arm in checks.itertuples()
        ),
    )
    stock, ours = checks.loc["stock, k8v4"], checks.loc["recommended, k8v4"]
    yield Sentence(f"one boot and {stock.scored_tokens:,} scored tokens an arm")
    yield Sentence(
        f"recalls {stock.recalled} of {stock.hidden} hidden passphrases, and {ours.recalled} under",
        README,
    )


def _costs() -> Iterator[Passage]:
    costs = recorded.cache_costs()
    presets = costs.loc["stock"].index
    yield Table(
        "| Cache | Stock | `recommended`",
        (
            (
                f"`{preset}`",
                *(
                    quality.share(*costs.loc[(patches, preset), ["increase", "low", "high"]])
                    for patches in ("stock", "recommended")
                ),
            )
            for preset in presets
        ),
    )
    plain = perplexity.costs(recorded.ablation("cache-quality")).iloc[0]
    yield Sentence(f"text's {plain.tokens:,} tokens have a perplexity of {plain.perplexity:.2f}")
    each = [
        f"{cost.increase:.1%} with `{cost.Index.removeprefix('turboquant_')}`"
        for cost in costs.loc["recommended"].itertuples()
    ]
    yield Sentence(f"rises by {join_with_and(each)}", README)


def _planted_faults() -> Iterator[Passage]:
    checks, rows = recorded.planted_faults(), []
    for fault in checks.index.unique("fault"):
        kind, _, size = fault.partition(":")
        cells = []
        for cache in ("turboquant_k8v4", "turboquant_3bit_nc"):
            check = checks.loc[cache, fault]
            is_caught = check.output == decisions.FAILED
            verdict = "caught" if is_caught else "**missed**" if size else "passed"
            cells.append(f"{check.distance:.3f} ({check.limit:.3f}), {verdict}")
        rows.append((_FAULTS[kind].format(size), *cells))
    yield Table("| Fault |", rows)
    right = checks.xs("none", level="fault")
    gaps = right["limit"] - right["stock_distance"]
    yield Sentence(
        f"add about {gaps['turboquant_k8v4']:.3f} nats a token with `k8v4`, and "
        f"{gaps['turboquant_3bit_nc']:.3f} with"
    )


def passages() -> Iterator[Passage]:
    for section in (_speculation, _costs, _planted_faults):
        yield from section()
