"""From the runs on a CPU, and from the simulated sweeps."""

import json
from collections.abc import Iterator

import pandas as pd

from genesis_lab.studies.ablation import decisions, tables
from scripts import recorded
from scripts.doc_numbers.passages import Passage, Sentence, Table

_METHODS = {
    "effects": "Ours",
    "pooled": "A t-test on all requests, pooled and uncorrected",
    "one_boot_pooled": "The same on one boot an arm",
}


def _runs() -> Iterator[Passage]:
    stock = tables.workloads(recorded.ablation("quickstart")).query("arm == 'stock'")
    accepted, drafts = stock[["accepted", "drafts"]].mean()
    yield Sentence(f"Stock has {accepted:.0f} drafts accepted in {drafts:.0f} steps")
    (same,) = decisions.verdicts(recorded.ablation("identical-arms")).dropna().itertuples()
    yield Sentence(f"`identical-arms` gives {same.ratio:.2f} ({same.low:.2f} to {same.high:.2f})")


def _harness() -> Iterator[Passage]:
    results = recorded.benchmark("harness")[0].set_index("work")
    own, whole = results.loc["overhead", ["harness_seconds", "seconds"]]
    yield Sentence(f"The harness took {own:.1f} s of its {whole:.0f}, or {own / whole:.1%}.")
    tools = [pd.DataFrame(list(results.loc["agreement", tool])) for tool in ("ours", "vllm")]
    rows = (("Time an output token (ms)", "token_ms", 1), ("First token (ms)", "first_token_ms", 0))
    yield Table(
        "| Mean, and standard deviation",
        (
            (name, *(f"{t[key].mean():.{places}f} ± {t[key].std():.{places}f}" for t in tools))
            for name, key, places in rows
        ),
    )
    (large,) = recorded.benchmark("large-run")[0].itertuples()
    yield Sentence(
        f"a run of {large.trials:,} trials and makes every part of its report in "
        f"{large.seconds:.1f} s and {large.peak_mib:.0f} MiB."
    )


def _simulations() -> Iterator[Passage]:
    record = json.loads((recorded.DATA / "verdict-errors.json").read_text())
    share = {
        name: f"{value:.1%}".replace("100.0", "100") for name, value in record["shares"].items()
    }
    yield Sentence(f"{record['sweeps']:,} seeded simulated sweeps")
    yield Table(
        "| Method | Any false alarm",
        ((name, share[f"{key}_alarm"], share[f"{key}_finds"]) for key, name in _METHODS.items()),
    )
    for sentence in (
        "covered the truth in {effects_covers} of",
        "and nothing else, in {screen_right}.",
        "missed the truth in {early_misses_none} of",
        "gain it missed in {early_misses_gain},",
        "correction missed in {peeking_misses_none} and {peeking_misses_gain}.",
    ):
        yield Sentence(sentence.format(**share))
    yield Sentence(f"stopped after {record['shares']['early_rounds_gain']:.1f} rounds")


def passages() -> Iterator[Passage]:
    for section in (_runs, _harness, _simulations):
        yield from section()
