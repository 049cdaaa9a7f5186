"""Passages from the recorded runs of `optimize`, and from its made-up landscapes."""

import statistics
from collections.abc import Iterator

from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.report.results import (
    Results,
    decode_speed,
    first_token_rate,
    first_token_seconds,
)
from scripts import recorded
from scripts.doc_numbers.formatting import with_interval
from scripts.doc_numbers.passages import README, Passage, Sentence, Table

_CASES = {
    "garbled": "Garbled output",
    "subtle": "Subtly wrong output",
    "subtle, twice the boots": "The same, with twice the boots",
    "no gain": "No config is faster",
    "Optuna": "Garbled output, by Optuna alone",
}


def _contender_row(results: Results, label: str, config: Config) -> tuple[str, ...]:
    timed = [boot["workloads"][0] for other, boot in results.rounds() if other == config]
    gain, found = results.gains(results.yours).get(config), results.configs[config]
    return (
        label,
        f"{found.speed:.0f}",
        with_interval(gain.ratio, gain.low, gain.high) if gain else "",
        f"{statistics.mean(filter(None, map(decode_speed, timed))):.0f}",
        f"{statistics.mean(map(first_token_seconds, timed)):.2f}",
        f"{found.cache_tokens:,}",
    )


def _on_the_27b() -> Iterator[Passage]:
    results = Results(recorded.optimize("optimize-27b"))
    run, winner, simple = results.run, results.winner, results.simple
    assert winner and simple
    contenders = {"Stock": results.yours, "With `recommended`": simple, "The winner": winner}
    rows = [_contender_row(results, label, config) for label, config in contenders.items()]
    yield Table("| Config | Output with prefill", rows)
    context = f"{run.journal.needs.context:,}"
    yield Sentence(f"It needs {context} tokens of context, and allows {run.experiment.quality:g}%")
    yield Sentence(f"A step keeps {run.experiment.synthetic_acceptance} tokens whatever")
    yield Sentence(f"The run had {len(run.trials)} boots")
    ratio, low, high, _ = results.gains(simple)[winner]
    yield Sentence(f"It is {with_interval(ratio, low, high)} times as fast as the row before")
    yield Sentence(f"tried {len(results.configs) - 1} of {run.journal.space.size} configs")

    gains = results.gains(results.yours)
    decode, first_token = (
        results.workload_gains(0, measure)[winner].ratio
        for measure in (decode_speed, first_token_rate)
    )
    for text in (
        f"which holds {results.configs[results.yours].cache_tokens:,} tokens",
        f"a turn is {gains[simple].ratio:.2f} times as fast as stock's",
        f"a context of {context} tokens is served",
        f"it is {gains[winner].ratio:.2f} times as fast:** decode is {decode:.2f} times as fast, "
        f"and the first token comes {first_token:.2f} times as soon",
    ):
        yield Sentence(text, README)


def _on_landscapes() -> Iterator[Passage]:
    results, record = recorded.benchmark("landscapes")
    yield Sentence(
        f"Each of {results['landscapes'].iloc[0]} seeded landscapes has {record['configs']} "
        f"configs, boot noise of up to {record['max_noise']:.0%}, two families of configs that "
        f"die, and a family that is {record['wrong_speedup']} times as fast"
    )
    yield Sentence(f"gets {record['max_boots']} boots, ten")
    yield Sentence(f"| Case | Within {record['tolerance']:.0%} of the best")
    columns = ["near_best", "near_best_in_budget", "wrong_picks", "false_gains"]
    shares = results.set_index("case")[columns].div(results["landscapes"].iloc[0])
    rows = [(_CASES[case], *(f"{share:.1%}" for share in row)) for case, row in shares.iterrows()]
    yield Table("| Case | Within", rows)


def passages() -> Iterator[Passage]:
    yield from _on_the_27b()
    yield from _on_landscapes()
