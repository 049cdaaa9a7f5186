"""What release notes say of one run, whichever study it is of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from genesis_lab.analysis import ablation, any_run, tuning
from genesis_lab.report import (
    cliff_findings,
    cliff_map,
    curves,
    factor_forest,
    findings,
    tuning_findings,
)
from genesis_lab.report.cliff_findings import CliffRun
from genesis_lab.report.provenance import provenance, rests_on
from genesis_lab.runs.folder import Run
from genesis_lab.studies import ledge
from genesis_lab.tuning import folder as tuning_folder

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
    rows = ablation.verdicts(run).join(ablation.metrics(run), on=["workload", "arm"])
    speeds = rows["decode_tok_s"].where(rows["verdict"] != ablation.WRONG)
    numbers = rows.assign(
        subject=rows["arm"], measure="decode, " + rows["workload"], value=speeds, unit="tok/s"
    )
    return Summary(
        run.experiment.title,
        findings.headline(run),
        findings.sentences(run),
        f"{provenance(run)} {rests_on(run)}".strip(),
        numbers[COLUMNS],
        partial(factor_forest.or_by_arm, run),
    )


def _of_a_cliff(run: CliffRun) -> Summary:
    rows = [
        (found.arm, f"longest prompt, {cliff_findings.setting(found)}", found.longest, "tokens")
        for found in ledge.ledges(run.experiment, run.trials)
    ]
    return Summary(
        run.experiment.title,
        cliff_findings.headline(run),
        cliff_findings.sentences(run),
        f"{provenance(run)} {rests_on(run)}".strip(),
        pd.DataFrame(rows, columns=COLUMNS[:4]),
        partial(cliff_map.draw, run),
    )


def _of_a_tuning(run: tuning_folder.Run) -> Summary:
    rows = [
        (
            f"shape {tuning_findings.shape_name(run, result.shape)}",
            *("winner", tuning.score(result.winner), "µs"),
            result.speedups().get(tuning.DEFAULT),
        )
        for result in tuning.results(run)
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
