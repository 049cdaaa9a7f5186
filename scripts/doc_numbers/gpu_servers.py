"""Passages from servers of the 27B shape on a GPU."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.cliff import memory_settings
from genesis_lab.studies.cliff.trials import probes_of
from scripts import recorded
from scripts.doc_numbers.formatting import with_interval
from scripts.doc_numbers.passages import Passage, Sentence, Table

# Patterns of the kernels' names as they were recorded.
_KERNEL_GROUPS = {
    "Attention": "flash::|attend_split|merge_splits|rotate_query",
    "Storing keys and values": "reshape_and_cache|_store_token",
    "Matrix products": "cutlass::gemm|nvjet|splitKreduce",
}


def _full_context() -> Iterator[Passage]:
    ours = recorded.cliff("cliff-27b-recommended")
    boot, prompt = probes_of(ours.trials[0])
    yield Sentence(f"a ballast leaves {ours.experiment.card_gib} GiB")
    yield Sentence(
        f"at `max_model_len` {boot.tokens:,}, one server twice answered a {prompt.tokens:,}-token "
        f"prompt with {ours.experiment.output_tokens} tokens. The second time, its TTFT was "
        f"{prompt.first_token_seconds:.0f} s."
    )
    yield Sentence(f"with {recorded.cliff('cliff-27b-tight').experiment.card_gib} GiB, GL4")
    stock_longest = max(
        result.longest_prompt
        for run in map(recorded.cliff, ("cliff-27b", "cliff-27b-best"))
        for result in memory_settings.setting_results(run.experiment, run.trials)
    )
    yield Sentence(f"stock's best of all: {stock_longest:,} tokens")


def _prefill() -> Table:
    run = recorded.ablation("prefill-27b")
    ttft = decisions.metrics(run)["ttft_s"]
    rows = [
        (
            f"{workload.prompt_tokens:,}",
            f"{ttft[workload.name, 'stock']:#.3g}",
            f"{ttft[workload.name, 'recommended']:#.3g}",
        )
        for workload in run.experiment.workloads
    ]
    return Table("| Prompt tokens | Stock TTFT", rows)


def _decode() -> Iterator[Passage]:
    run = recorded.ablation("turboquant-vs-bf16")
    stock_arm, our_arm = run.experiment.servers
    workloads = run.experiment.workloads
    speeds = decisions.metrics(run)["decode_tok_s"]
    verdicts = decisions.verdicts(run).dropna(subset="ratio").set_index("workload")
    rows = []
    for workload in workloads:
        verdict = verdicts.loc[workload.name]
        rows.append(
            (
                f"{workload.prompt_tokens:,}",
                f"{speeds[workload.name, stock_arm]:.0f}",
                f"{speeds[workload.name, our_arm]:.0f}",
                with_interval(verdict.ratio, verdict.low, verdict.high),
            )
        )
    yield Table("| Prompt tokens | Stock, BF16 cache", rows)
    yield Sentence(f"synthetic acceptance length of {run.experiment.synthetic_acceptance}")

    shortest = workloads[0]
    requests = tables.requests(run)
    requests = requests[requests["workload"] == shortest.name]
    by_round = decisions.geometric_means(requests, ["round", "arm"])["decode_tok_s"].unstack()
    round_ratios = [f"{ratio:.3f}" for ratio in by_round[our_arm] / by_round[stock_arm]]
    yield Sentence(
        f"At {shortest.prompt_tokens:,} tokens, the rounds gave {join_with_and(round_ratios)}."
    )


def _stock_decode() -> Sentence:
    """Only stock's arm is quoted: the run's other arm has a kernel that does not ship."""
    speeds = decisions.metrics(recorded.ablation("turboquant-27b"))["decode_tok_s"]
    piecewise = [f"{speed:.0f}" for speed in speeds[:, "stock, piecewise"]]
    return Sentence(f"decodes {join_with_and(piecewise)} tokens per second")


def _profiled_step() -> Iterator[Passage]:
    results, record = recorded.benchmark("served-step")
    columns = {}
    for arm in results.itertuples():
        kernel_us = pd.Series({name: time for name, (_, time) in arm.kernels.items()})
        column = {
            label: kernel_us[kernel_us.index.str.contains(pattern)].sum()
            for label, pattern in _KERNEL_GROUPS.items()
        }
        column["All other kernels"] = kernel_us.sum() - sum(column.values())
        column["The whole step"] = arm.step_us
        columns[arm.arm] = column
    yield Sentence(f"after a prompt of {record['prompt_tokens']:,} tokens")
    yield Table("| Kernels | BF16 cache", pd.DataFrame(columns).map("{:,.0f}".format).itertuples())


def _compiles() -> Iterator[Passage]:
    results, record = recorded.benchmark("serving-compiles")
    ours = results.set_index("arm").loc["recommended"]
    batches = record["batches"][: ours.batches_served]
    streams = [len(batch) for batch in batches]
    lengths = [length for batch in batches for length in batch]
    yield Sentence(
        f"served {len(batches)} batches of {min(streams)} to {max(streams)} streams, with prompts "
        f"of {min(lengths):,} to {max(lengths):,} tokens"
    )
    yield Sentence(
        f"logged {sum(ours.our_compiles.values())} compiles of our kernels, and "
        f"{sum(ours.vllm_compiles.values())} of its own"
    )
    yield Sentence(f"(kernel.md#warm-up) took {ours.warm_up_s:.0f} s")


def passages() -> Iterator[Passage]:
    yield from _full_context()
    yield _prefill()
    yield from _decode()
    yield _stock_decode()
    yield from _profiled_step()
    yield from _compiles()
