"""What the memory model says today, beside what was measured."""

from collections.abc import Iterator
from typing import Any

from genesis_lab.sizing.fit import LIKELY, fit_on_gpu
from genesis_lab.studies.cliff import memory_settings
from scripts import memory_figures, recorded, starting_points
from scripts.doc_numbers.passages import Passage, Sentence, Table

FIT, RECOMMEND = "docs/fit.md", "docs/recommend.md"


def _beside(pairs: list[tuple[int, int]]) -> str:
    sides = zip(*pairs, strict=True)
    return " | ".join("; ".join(f"{number:,}" for number in side) for side in sides)


def _own_runs() -> Iterator[Passage]:
    run, longest = recorded.cliff("cliff-27b"), []
    for one in memory_settings.setting_results(run.experiment, run.trials):
        fit = fit_on_gpu(run.experiment.server_at(one.arm, one.setting, one.max_model_len))
        longest.append((fit.longest_prompt(LIKELY, one.max_model_len or 0), one.longest))
    yield Sentence(f"Longest prompt, at those sizes | {_beside(longest)} |", FIT)

    run = recorded.cliff(memory_figures.MECHANISMS)
    length, servers = run.experiment.engine["max_model_len"], run.experiment.servers
    blocks = [
        (fit_on_gpu(servers[trial.arm]).blocks(LIKELY, length), trial.result["figures"]["blocks"])
        for trial in run.trials[:4]
    ]
    yield Sentence(f"GL1 and PN59 | {_beside(blocks)} |", FIT)


def _users_outcomes() -> Iterator[Passage]:
    results, record = recorded.benchmark("fit-error")
    yield Sentence(f"compares it with {record['rows_used']} outcomes", FIT)
    text_only = results[~results["vision_tower"]]
    for what, words in {
        "weights, share": "Weights | {0.rows} | {0.median_error:.1%} (median) | {0.in_interval} |",
        "cache, GiB": "GiB | {0.rows} | {0.median_error:.2f} GiB (median) | {0.in_interval} |",
        "tokens from the logged GiB, share": "its GiB | {0.rows} | {0.median_error:.1%} (median);",
        "boots or not, wrong": "it boots | {0.rows} | {1:.0f} wrong | {0.in_interval} |",
        "prompt survives or not, wrong": "survives | {0.rows} | {1:.0f} wrong | {0.in_interval} |",
    }.items():
        (row,) = text_only[text_only["what"] == what].itertuples()
        yield Sentence(words.format(row, row.mean_error * row.rows), FIT)


def _starting_point(name: str, advice: dict[str, Any]) -> tuple[str, ...]:
    if not advice["fits"]:
        return name, "", "", "Does not fit", advice["basis"]
    engine, at_worst = advice["engine"], advice["tokens_at_worst"]
    cache = f"`{engine['kv_cache_dtype']}`" + ", MTP" * ("speculative_config" in engine)
    worst = f"{at_worst:,}" if at_worst else "**Does not fit**"
    return f"`{name}`", cache, f"{engine['max_model_len']:,}", worst, advice["basis"]


def passages() -> Iterator[Passage]:
    yield from _own_runs()
    yield from _users_outcomes()
    points = (_starting_point(*point) for point in starting_points.points())
    yield Table("| Experiment | Cache", points, RECOMMEND)
