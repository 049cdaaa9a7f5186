"""From the runs of servers on a GPU."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import decisions, output_check, tables
from genesis_lab.studies.cliff import memory_settings
from scripts import recorded
from scripts.doc_numbers.passages import README, Passage, Sentence, Table

# Words in the names of a step's kernels.
_KERNELS = {
    "Attention, 19 calls": "flash::|attend_split|merge_splits|rotate_query",
    "Storing keys and values": "reshape_and_cache|_store_token",
    "Matrix products": "cutlass::gemm|nvjet|splitKreduce",
}


def _context() -> Iterator[Passage]:
    ours = recorded.cliff("cliff-27b-recommended")
    boot, prompt = memory_settings.probes_of(ours.trials[0])
    yield Sentence(
        f"at `max_model_len` {boot.tokens:,}, one server answered a {prompt.tokens:,}-token prompt "
        f"with {ours.experiment.output_tokens} tokens, twice. The second first token took "
        f"{prompt.first_token_seconds:.0f} s."
    )
    stock = map(recorded.cliff, ("cliff-27b", "cliff-27b-best"))
    best = max(
        one.longest
        for run in stock
        for one in memory_settings.setting_results(run.experiment, run.trials)
    )
    yield Sentence(f"whole {boot.tokens:,}-token context fits in", README)
    yield Sentence(f"stock serves {best:,} tokens at best", README)

    prefill = recorded.ablation("prefill-27b")
    short, long = (
        decisions.metrics(prefill)["ttft_s"][w.name] for w in prefill.experiment.workloads
    )
    yield Sentence(
        f"takes {long['recommended']:.1f} s under `recommended` and {long['stock']:.1f} s in "
        f"stock. At 4,096 tokens it is {short['recommended']:.2f} s and {short['stock']:.2f} s."
    )


def _decode() -> Iterator[Passage]:
    run = recorded.ablation("turboquant-vs-bf16")
    speeds = decisions.metrics(run)["decode_tok_s"]
    ratios = decisions.verdicts(run).dropna(subset="ratio").set_index("workload")
    yield Table(
        "| Prompt tokens | Stock, BF16 cache",
        (
            (
                f"{workload.prompt_tokens:,}",
                *(f"{speeds[workload.name, arm]:.0f}" for arm in run.experiment.servers),
                "{ratio:.2f} ({low:.2f} to {high:.2f})".format(**ratios.loc[workload.name]),
            )
            for workload in run.experiment.workloads
        ),
    )
    yield Sentence(f"{join_with_and([f'{r:.2f}' for r in ratios['ratio']])} times at 4K,", README)
    first = tables.requests(run).query("workload == @ratios.index[0]")
    rounds = decisions.geometric_means(first, ["round", "arm"])["decode_tok_s"].unstack()
    stock, ours = (rounds[arm] for arm in run.experiment.servers)
    yield Sentence(f"the rounds gave {join_with_and([f'{r:.3f}' for r in ours / stock])}.")
    older = decisions.metrics(recorded.ablation("turboquant-27b"))["decode_tok_s"]
    piecewise = [f"{speed:.0f}" for speed in older[:, "stock, piecewise"]]
    yield Sentence(f"(piecewise graphs) decodes {join_with_and(piecewise)} tok/s.")


def _step() -> Iterator[Passage]:
    columns = []
    for arm in recorded.benchmark("served-step")[0].itertuples():
        times = pd.Series({name: time for name, (_, time) in arm.kernels.items()})
        kinds = [times[times.index.str.contains(words)].sum() for words in _KERNELS.values()]
        columns.append([f"{us:,.0f}" for us in (*kinds, times.sum() - sum(kinds), arm.step_us)])
    rest = "All other kernels", "The step, with overlap and with gaps that tracing stretches"
    yield Table("| | BF16 cache | 3-bit cache", zip([*_KERNELS, *rest], *columns, strict=True))


def _output() -> Iterator[Passage]:
    def checks(name: str) -> pd.DataFrame:
        return decisions.outputs(recorded.ablation(name))

    def cells(arms: pd.DataFrame, arm: str) -> tuple[str, str]:
        return f"{arms.agreement[arm]:.3f}", f"{arms.regret_nats[arm]:.4f}"

    dense, hybrid = (checks(f"prefill-output-{kind}").iloc[0] for kind in ("dense", "hybrid"))
    yield Sentence(
        f"agrees with {dense.agreement:.3f} and {hybrid.agreement:.3f} of "
        f"{hybrid.scored_tokens:,} tokens"
    )
    old, new, ampere, (sync,) = (
        *(checks(f"turboquant-{name}") for name in ("output", "recommended", "ampere")),
        checks("turboquant-output-sync").itertuples(),
    )
    graphs = {"stock, eager": "None (eager)", "P65": "Piecewise"}
    yield Table(
        "| Arm | CUDA graphs",
        ((a.split(",")[0], graphs.get(a, "Default (full)"), *cells(old, a)) for a in old.index),
    )
    yield Table(
        "| Arm | Agreement",
        [
            ("`recommended`, 3-bit", *cells(new, "3-bit")),
            ("`recommended`, `k8v4`", *cells(new, "k8v4")),
            ("SM 8.6's code: stock, which clips keys", *cells(ampere, "stock")),
            ("SM 8.6's code: GL2, PN14 and P99", *cells(ampere, "GL2+PN14+P99")),
            ("SM 8.6's code: `recommended`", *cells(ampere, "recommended")),
        ],
    )
    run = recorded.ablation("turboquant-output", "P67")
    first_round = [trial for trial in run.trials if trial.round in (1, None)]
    eager = output_check.by_arm(run.experiment, first_round)["stock, eager"].overall
    yield Sentence(
        f"agrees on {sync.agreement:.3f} of {sync.scored_tokens:,} tokens, against "
        f"{eager.agreement:.3f} on"
    )
    added = decisions.verdicts(run).set_index("arm").loc["P40+P67+P77"]
    yield Sentence(f"P67 ran at {added.ratio:.2f} ({added.low:.2f} to {added.high:.2f}) of")


def _compiles() -> Iterator[Passage]:
    results, _ = recorded.benchmark("serving-compiles")
    ours = results.set_index("arm").loc["recommended"]
    yield Sentence(f"served {ours.batches_served} batches of 1 to")
    yield Sentence(
        f"logged {sum(ours.our_compiles.values())} compiles of our kernels, and "
        f"{sum(ours.vllm_compiles.values())} of its own"
    )
    yield Sentence(f"(kernel.md#warm-up) took {ours.warm_up_s:.0f} s")


def passages() -> Iterator[Passage]:
    for section in (_context, _decode, _step, _output, _compiles):
        yield from section()
