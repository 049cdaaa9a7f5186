"""The ablation's declaration."""

from functools import partial

from genesis_lab import shipped
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.summary import NUMBER_COLUMNS, Summary
from genesis_lab.studies.ablation import best_arm, compare, decisions
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.frames import FRAMES
from genesis_lab.studies.ablation.report import factor_forest, findings
from genesis_lab.studies.ablation.report.sections import Ablation
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.studies.study import Study


def _summarise(run: AblationRun) -> Summary:
    rows = decisions.verdicts_with_metrics(run)
    speeds = rows["decode_tok_s"].where(rows["verdict"] != decisions.WRONG)
    numbers = rows.assign(
        subject=rows["arm"], measure="decode, " + rows["workload"], value=speeds, unit="tok/s"
    )
    return Summary(
        run.experiment.title,
        findings.headline(run),
        findings.sentences(run),
        f"{provenance(run)} {caveat_sentence(run)}".strip(),
        numbers[NUMBER_COLUMNS],
        partial(factor_forest.draw_by_factor_or_arm, run),
    )


STUDY = Study(
    search=SEARCH,
    notebook=shipped.NOTEBOOKS / "ablation.ipynb",
    summarise=_summarise,
    frames=FRAMES,
    sections=Ablation,
    parameters=("model", "patches", "rounds"),
    replay_parameters=("baseline",),
    default_experiment="quickstart",
    recording=shipped.RECORDED_QUICKSTART,
    compare=compare.changes,
    best_arm=best_arm.choose,
)
