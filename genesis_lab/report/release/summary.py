"""What release notes say of one run, whichever study it is of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.runs.folder import Run
from genesis_lab.studies import any_run
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.report import factor_forest, findings
from genesis_lab.studies.cliff import memory_settings
from genesis_lab.studies.cliff.report import cliff_map
from genesis_lab.studies.cliff.report import findings as cliff_findings
from genesis_lab.studies.cliff.report.findings import CliffRun
from genesis_lab.studies.tuning import folder as tuning_folder
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.report import curves
from genesis_lab.studies.tuning.report import findings as tuning_findings

COLUMNS = ["subject", "measure", "value", "unit", "ratio", "low", "high", "verdict"]


@dataclass(frozen=True)
class Summary:
    question: str
    headline: str
    sentences: list[str]
    method: str
    numbers: pd.DataFrame
    draw: Callable[[], Figure | None]


def _of_an_ablation(run: Run) -> Summary:
    rows = decisions.verdicts(run).join(decisions.metrics(run), on=["workload", "arm"])
    speeds = rows["decode_tok_s"].where(rows["verdict"] != decisions.WRONG)
    numbers = rows.assign(
        subject=rows["arm"], measure="decode, " + rows["workload"], value=speeds, unit="tok/s"
    )
    return Summary(
        run.experiment.title,
        findings.headline(run),
        findings.sentences(run),
        f"{provenance(run)} {caveat_sentence(run)}".strip(),
        numbers[COLUMNS],
        partial(factor_forest.or_by_arm, run),
    )


def _of_a_cliff(run: CliffRun) -> Summary:
    rows = [
        (found.arm, f"longest prompt, {cliff_findings.setting(found)}", found.longest, "tokens")
        for found in memory_settings.setting_results(run.experiment, run.trials)
    ]
    return Summary(
        run.experiment.title,
        cliff_findings.headline(run),
        cliff_findings.sentences(run),
        f"{provenance(run)} {caveat_sentence(run)}".strip(),
        pd.DataFrame(rows, columns=COLUMNS[:4]),
        partial(cliff_map.draw, run),
    )


def _of_a_tuning(run: tuning_folder.TuningRun) -> Summary:
    rows = [
        (
            f"shape {tuning_findings.shape_name(run, result.shape)}",
            *("winner", tables.score(result.winner), "µs"),
            result.speedups().get(tables.DEFAULT),
        )
        for result in tables.results(run)
    ]
    return Summary(
        run.experiment["title"],
        tuning_findings.headline(run),
        tuning_findings.sentences(run),
        tuning_findings.provenance(run),
        pd.DataFrame(rows, columns=COLUMNS[:5]),
        partial(curves.times, run),
    )


_STUDIES: dict[str, Callable[..., Summary]] = {
    "ablation": _of_an_ablation,
    "cliff": _of_a_cliff,
    "tuning": _of_a_tuning,
}


def of(run: any_run.AnyRun) -> Summary:
    with any_run.blamed_on(run.folder):
        return _STUDIES[any_run.study_of(run)](run)
