"""Passages from servers on a CPU."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.studies.ablation import decisions, tables
from scripts import recorded
from scripts.doc_numbers.formatting import with_interval
from scripts.doc_numbers.passages import Passage, Sentence, Table


def _quickstart() -> Sentence:
    stock = tables.workloads(recorded.ablation("quickstart")).query("arm == 'stock'")
    accepted, steps = stock[["accepted", "drafts"]].mean()
    return Sentence(f"stock accepts {accepted:.0f} draft tokens in {steps:.0f} steps")


def _identical_arms() -> Sentence:
    run = recorded.ablation("identical-arms")
    (verdict,) = decisions.verdicts(run).dropna(subset="ratio").itertuples()
    return Sentence(
        f"in {run.experiment.rounds} rounds, and gives a ratio of "
        f"{with_interval(verdict.ratio, verdict.low, verdict.high)}"
    )


def _mean_and_deviation(values: pd.Series, decimals: int) -> str:
    return f"{values.mean():.{decimals}f} ± {values.std():.{decimals}f}"


def _client_agreement() -> Iterator[Passage]:
    results, _ = recorded.benchmark("harness")
    turns = results[results["work"] == "agreement"]
    clients = [pd.DataFrame(list(turns[client])) for client in ("ours", "vllm")]
    tpot = [_mean_and_deviation(client["token_ms"], decimals=1) for client in clients]
    ttft = [_mean_and_deviation(client["first_token_ms"], decimals=0) for client in clients]
    yield Sentence(f"take {len(turns)} turns each")
    yield Table(
        "| Mean ± standard deviation",
        [("Time per output token (ms)", *tpot), ("TTFT (ms)", *ttft)],
    )


def passages() -> Iterator[Passage]:
    yield _quickstart()
    yield _identical_arms()
    yield from _client_agreement()
