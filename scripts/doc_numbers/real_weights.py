"""Passages from the runs of a real model on a GPU."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import decisions, perplexity
from genesis_lab.studies.ablation.report import quality
from scripts import recorded
from scripts.doc_numbers.passages import README, Passage, Sentence, Table

_VERDICTS = {decisions.PASSED: "Passed", decisions.FAILED: "**Failed**"}
_NO_FAULT = "none"
_FAULT_LABELS = {
    _NO_FAULT: "None",
    "length": "Length short by one, in {} layers",
    "page": "A stale block, in {} layers",
    "scale": "One head's keys {} times too large",
}


def _speculation() -> Iterator[Passage]:
    run = recorded.ablation("turboquant-real-weights")
    checks = decisions.outputs(run).join(decisions.recall(run))
    rows = [
        (
            check.Index,
            f"{check.recalled} of {check.hidden}",
            f"{check.agreement:.3f}",
            f"{check.distance:.3f}",
            f"{check.stock_distance:.3f}",
            f"{check.limit:.3f}",
            _VERDICTS[check.output],
        )
        for check in checks.itertuples()
    ]
    yield Table("| Arm | Needles", rows)
    lowest_agreement = checks.loc[["recommended, 3-bit", "P65, 3-bit"], "agreement"].min()
    yield Sentence(f"on as few as {lowest_agreement:.0%} of their tokens")
    stock = checks.loc["stock, k8v4"]
    ours = checks.loc["recommended, k8v4"]
    yield Sentence(f"one boot and {stock.scored_tokens:,} scored tokens per arm")
    yield Sentence(
        f"recalls {stock.recalled} of {stock.hidden} hidden passphrases. Under `recommended` it "
        f"recalls {ours.recalled},",
        README,
    )
    runs = run, recorded.ablation("int8-prefill-output")
    longest = max(w.prompt_tokens or 0 for each in runs for w in each.experiment.workloads)
    yield Sentence(f"prompts of up to {longest:,} tokens", README)


def _cache_costs() -> Iterator[Passage]:
    costs = recorded.cache_costs()
    increases = {
        cost.Index: quality.format_increase(cost.increase, cost.low, cost.high)
        for cost in costs.itertuples()
    }
    rows = [
        (f"`{dtype}`", increases["stock", dtype], increases["recommended", dtype])
        for dtype in costs.loc["stock"].index
    ]
    yield Table("| Cache | Stock | `recommended`", rows)
    run = recorded.ablation("cache-quality")
    bf16 = perplexity.costs(run).iloc[0]
    yield Sentence(f"text's {bf16.tokens:,} tokens have a perplexity of {bf16.perplexity:.2f}")
    checks = decisions.outputs(run)
    yield Sentence(
        f"Of the {len(checks)} arms, two of which have a BF16 cache, "
        f"{sum(checks['output'] == decisions.PASSED)} pass the output check, on "
        f"{checks['scored_tokens'].min():,} tokens each"
    )
    phrases = [
        f"{cost.increase:.1%} with `{cost.Index.removeprefix('turboquant_')}`"
        for cost in costs.loc["recommended"].itertuples()
    ]
    yield Sentence(f"rises by {join_with_and(phrases)}", README)


def _fault_cell(check: pd.Series, fault: str) -> str:
    if check.output == decisions.FAILED:
        verdict = "caught"
    elif fault == _NO_FAULT:
        verdict = "passed"
    else:
        verdict = "**missed**"
    return f"{check.distance:.3f} ({check.limit:.3f}), {verdict}"


def _planted_faults() -> Iterator[Passage]:
    checks = recorded.planted_faults()
    rows = []
    for fault in checks.index.unique("fault"):
        kind, _, amount = fault.partition(":")
        k8v4 = _fault_cell(checks.loc["turboquant_k8v4", fault], fault)
        three_bit = _fault_cell(checks.loc["turboquant_3bit_nc", fault], fault)
        rows.append((_FAULT_LABELS[kind].format(amount), k8v4, three_bit))
    yield Table("| Fault |", rows)
    yield Sentence(f"one boot and {checks['scored_tokens'].min():,} scored tokens. A cell")
    controls = checks.xs(_NO_FAULT, level="fault")
    margins = controls["limit"] - controls["stock_distance"]
    yield Sentence(
        f"add about {margins['turboquant_k8v4']:.3f} nats per token with `k8v4`, and "
        f"{margins['turboquant_3bit_nc']:.3f} with"
    )


def passages() -> Iterator[Passage]:
    yield from _speculation()
    yield from _cache_costs()
    yield from _planted_faults()
