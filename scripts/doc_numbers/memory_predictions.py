"""Passages that set the memory model's predictions beside what was measured."""

from collections.abc import Iterable, Iterator

from genesis_lab.server.command import GIB
from genesis_lab.sizing import weights
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import LIKELY, fit_on_gpu
from genesis_lab.studies.cliff import memory_settings
from scripts import memory_figures, recorded
from scripts.doc_numbers.passages import Passage, Sentence, Table

FIT = "docs/fit.md"
BLIND_CHECKS = {
    "35B, MTP, INT8 cache": "check, 35B",
    "Gemma 31B, INT8 cache": "check, Gemma",
    "27B, DFlash2": "second check, DFlash2",
    "27B with vision, MTP": "second check, vision",
}
# By the quantity's name in the record, the words of its row in the page.
_ERROR_ROWS = {
    "weights, share": "Weights | {rows} | {median_error:.1%} (median) | {in_interval} |",
    "cache, GiB": "GiB | {rows} | {median_error:.2f} GiB (median) | {in_interval} |",
    "tokens from the logged GiB, share": "its GiB | {rows} | {median_error:.1%} (median);",
    "boots or not, wrong": "it boots | {rows} | {num_wrong:.0f} wrong | {in_interval} |",
    "prompt survives or not, wrong": "survives | {rows} | {num_wrong:.0f} wrong | {in_interval} |",
}


def _cell(numbers: Iterable[int]) -> str:
    return "; ".join(f"{number:,}" for number in numbers)


def _longest_prompts() -> Sentence:
    run = recorded.cliff("cliff-27b")
    predicted = []
    measured = []
    for result in memory_settings.setting_results(run.experiment, run.trials):
        fit = fit_on_gpu(run.experiment.server_at(result.arm, result.setting, result.max_model_len))
        predicted.append(fit.longest_prompt(LIKELY, result.max_model_len or 0))
        measured.append(result.longest_prompt)
    return Sentence(
        f"Longest prompt, at those sizes | {_cell(predicted)} | {_cell(measured)} |", FIT
    )


def _cache_blocks() -> Sentence:
    run = recorded.cliff(memory_figures.MECHANISMS)
    max_model_len = run.experiment.engine["max_model_len"]
    predicted = []
    measured = []
    for trial in run.trials[:4]:
        fit = fit_on_gpu(run.experiment.servers[trial.arm])
        predicted.append(fit.blocks(LIKELY, max_model_len))
        measured.append(trial.result["figures"]["blocks"])
    return Sentence(f"GL1 and PN59 | {_cell(predicted)} | {_cell(measured)} |", FIT)


def _blind_checks() -> Table:
    boots = recorded.boot_memory()
    rows = []
    for label, arm in BLIND_CHECKS.items():
        fit, boot = boots[arm]
        length = fit.deployment.max_model_len
        blocks = fit.blocks(LIKELY, length)
        tokens = fit.layout.reported_tokens(blocks, length)
        error_gib = (blocks - boot["blocks"]) * fit.layout.block_bytes / GIB
        errors = f"{tokens / boot['cache_tokens'] - 1:+.1%}", f"{error_gib:+.2f}"
        rows.append((label, boot["card_gib"], f"{tokens:,}", f"{boot['cache_tokens']:,}", *errors))
    return Table("| Shape | Card (GiB)", rows, FIT)


def _published_outcomes() -> Iterator[Passage]:
    results, record = recorded.benchmark("fit-error")
    yield Sentence(f"compares it with {record['rows_used']} outcomes", FIT)
    text_only = results[~results["vision_tower"]].set_index("what")
    text_only = text_only.assign(num_wrong=text_only["mean_error"] * text_only["rows"])
    by_quantity = text_only.to_dict("index")
    for quantity, template in _ERROR_ROWS.items():
        yield Sentence(template.format(**by_quantity[quantity]), FIT)


def _embedding_table() -> Sentence:
    stock = recorded.cliff(memory_figures.MECHANISMS).experiment.servers["stock"]
    table_bytes = weights.bytes_by_part(Deployment.from_spec(stock))[weights.EMBEDDING]
    return Sentence(f"takes {table_bytes / GIB:.2f} GiB of the host's RAM", "docs/long-context.md")


def passages() -> Iterator[Passage]:
    yield _blind_checks()
    yield _longest_prompts()
    yield _cache_blocks()
    yield _embedding_table()
    yield from _published_outcomes()
