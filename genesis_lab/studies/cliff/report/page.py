"""The parts of a cliff's report that are words and tables."""

import shlex

import pandas as pd

from genesis_lab.report import blocks, failed_boots
from genesis_lab.report.blocks import Block, format_numbers, paragraph, table
from genesis_lab.report.provenance import caveats, join_with_and, provenance
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import options
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    KIND,
    MemorySettingResult,
    is_valid_result,
    probes_of,
    setting_results,
)
from genesis_lab.studies.cliff.report import findings
from genesis_lab.studies.cliff.report.findings import outcome, setting, status
from genesis_lab.workloads.ceilings import BOOT, CONCURRENT

NOTHING = "No boot has a result."


def setup(run: CliffRun) -> Block:
    experiment = run.experiment
    block = paragraph(experiment.title or "Memory cliff", "h3") + paragraph(provenance(run))
    if rests_on := caveats(run):
        block += paragraph(f"This run rests on {join_with_and(rests_on)}.")
    streams = f", in {experiment.streams} streams" * (CONCURRENT in experiment.ceilings)
    repeats = f", {experiment.repeats} times over" * (experiment.repeats > 1)
    block += paragraph(
        f"Ceilings: {join_with_and(list(experiment.ceilings))}{streams}. A probe asks for "
        f"{experiment.output_tokens} tokens{repeats}. Boots: {len(run.trials)}."
    )
    shared = options.arguments(options.merged({}, experiment.engine))
    return block + paragraph(shlex.join(shared), "pre") if shared else block


def answer(run: CliffRun) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def _with_numbers(rows: list[dict[str, object]], forms: dict[str, str], if_empty: str) -> Block:
    frame = pd.DataFrame(rows)
    for column in forms.keys() & set(frame.columns):
        frame[column] = format_numbers(frame[column].astype(float), forms[column])
    return table(frame, if_empty)


def edges(run: CliffRun) -> Block:
    rows: list[dict[str, object]] = []
    for ledge in setting_results(run.experiment, run.trials):
        for ceiling, edge in ({BOOT: ledge.admission} | ledge.edges).items():
            is_sought = ceiling in run.experiment.ceilings or not edge.low
            rows.append(
                {
                    "arm": ledge.arm,
                    "setting": setting(ledge),
                    "ceiling": ceiling,
                    "longest": edge.low,
                    "fails by": edge.high,
                    "how": outcome(edge.failure) if edge.failure else "-",
                    "edge": status(edge) if is_sought else "not sought",
                    "boots": len(dict(edge.sightings)),
                }
            )
    return _with_numbers(rows, {"longest": ",.0f", "fails by": ",.0f"}, NOTHING)


def trials_of(run: CliffRun, ledge: MemorySettingResult) -> list[Trial]:
    own = (t for t in run.trials if t.kind == KIND and t.arm == ledge.arm and is_valid_result(t))
    return [trial for trial in own if trial.result["setting"] == ledge.setting]


def probes(run: CliffRun) -> Block:
    rows: list[dict[str, object]] = [
        {
            "trial": trial.id,
            "setting": setting(ledge),
            "ceiling": probe.ceiling,
            "tokens": probe.tokens,
            "outcome": outcome(probe),
            "got to": probe.reached,
            "seconds": trial.boot_seconds if probe.ceiling == BOOT else probe.seconds,
            "from cache": probe.cached_tokens,
            "preemptions": probe.preemptions,
        }
        for ledge in setting_results(run.experiment, run.trials)
        for trial in trials_of(run, ledge)
        for probe in probes_of(trial)
    ]
    whole = dict.fromkeys(("tokens", "got to", "from cache", "preemptions"), ",.0f")
    return _with_numbers(rows, whole | {"seconds": ".1f"}, NOTHING)


def telling_trial(run: CliffRun, ledge: MemorySettingResult) -> Trial:
    """The last boot at the `max_model_len` that was probed, or else the last of all."""
    own = trials_of(run, ledge)
    return max(reversed(own), key=lambda t: probes_of(t)[0].tokens == ledge.max_model_len)


def memory(run: CliffRun) -> Block:
    columns = {
        "weights_gib": "weights (GiB)",
        "kept_gib": "kept free (GiB)",
        "cache_gib": "cache (GiB)",
    }
    rows: list[dict[str, object]] = []
    for ledge in setting_results(run.experiment, run.trials):
        trial = telling_trial(run, ledge)
        figures = trial.result.get("figures", {})
        rows.append(
            {
                "arm": ledge.arm,
                "setting": setting(ledge),
                "max_model_len": probes_of(trial)[0].tokens,
            }
            | {name: figures.get(key) for key, name in columns.items()}
            | {"cache (tokens)": figures.get("cache_tokens")}
        )
    whole = dict.fromkeys(("max_model_len", "cache (tokens)"), ",.0f")
    return _with_numbers(rows, dict.fromkeys(columns.values(), ".2f") | whole, NOTHING)


def receipts(run: CliffRun) -> Block:
    rows = [
        (
            trial.arm,
            patch,
            count - (0 if run.experiment.patch_info(patch).at_boot else at_boot[patch]),
            run.experiment.patch_info(patch).counts,
        )
        for trial in run.trials
        if (at_boot := trial.result.get("engaged_at_boot"))
        for patch, count in trial.result["engaged"].items()
        if run.experiment.patch_info(patch).at_boot or probes_of(trial)[1:]
    ]
    counts = pd.DataFrame(rows, columns=["arm", "patch", "count", "of"])
    summed = counts.groupby(["arm", "patch", "of"], as_index=False, sort=False)["count"].sum()
    return table(summed[counts.columns], "No patch was installed.")


def failures(run: CliffRun) -> Block:
    return table(
        failed_boots.failures(run, is_valid_result),
        "No boot failed for a reason other than memory.",
    )
