"""Passages from the output checks of a tiny model with random weights, on a GPU."""

from collections.abc import Iterator

from genesis_lab.runs.checks import output_check
from genesis_lab.studies.ablation import decisions
from scripts import recorded
from scripts.doc_numbers.passages import Passage, Sentence, Table

# By run and arm. The P67 arms of `turboquant-output` have a kernel that does not ship.
_SPECULATION_LABELS = {
    ("turboquant-output", "stock"): "Stock, default (full) graphs, `k8v4`",
    ("turboquant-output", "stock, eager"): "Stock, eager, `k8v4`",
    ("turboquant-output", "P65"): "P65, piecewise graphs, `k8v4`",
    ("turboquant-recommended", "k8v4"): "P40, P67, GL2 and PN26, full graphs, `k8v4`",
    ("turboquant-recommended", "3-bit"): "P40, P67, GL2 and PN26, full graphs, 3-bit",
}
_AMPERE_LABELS = {
    ("turboquant-ampere", "stock"): "Stock, which clips keys",
    ("turboquant-ampere", "GL2+PN14+P99"): "GL2, PN14 and P99",
    ("turboquant-ampere", "recommended"): "P40, P67, GL2 and PN26",
}
_HYBRID_LABELS = {
    ("prefill-output-hybrid", "recommended"): "3-bit cache",
    ("drafts-output-hybrid", "BF16 cache"): "MTP, BF16 cache",
    ("drafts-output-hybrid", "FP8 cache"): "MTP, FP8 cache on Triton attention",
}


def _rows(labels: dict[tuple[str, str], str]) -> Iterator[tuple[str, ...]]:
    for (name, arm), label in labels.items():
        check = decisions.outputs(recorded.ablation(name)).loc[arm]
        yield (
            label,
            f"`{name}`",
            f"{check.scored_tokens:,}",
            f"{check.agreement:.3f}",
            f"{check.regret_nats:.4f}",
        )


def _async_scheduling() -> Sentence:
    (sync,) = decisions.outputs(recorded.ablation("turboquant-output-sync")).itertuples()
    run = recorded.ablation("turboquant-output")
    # The first round has the prompts of the other run. Scoring trials are in no round.
    first_round = [trial for trial in run.trials if trial.round in (1, None)]
    with_async = output_check.check_arms(run.experiment, first_round)["stock, eager"].overall
    return Sentence(
        f"agrees on {sync.agreement:.3f} of {sync.scored_tokens:,} tokens, against "
        f"{with_async.agreement:.3f} on"
    )


def _continued_prefill() -> Sentence:
    (check,) = decisions.outputs(recorded.ablation("prefill-output-dense")).itertuples()
    return Sentence(f"agrees with {check.agreement:.3f} of {check.scored_tokens:,} tokens")


def passages() -> Iterator[Passage]:
    yield Table("| Server | Run", _rows(_SPECULATION_LABELS))
    yield Table("| Server on SM 8.6's code", _rows(_AMPERE_LABELS))
    yield Table("| Hybrid server", _rows(_HYBRID_LABELS))
    yield _async_scheduling()
    yield _continued_prefill()
