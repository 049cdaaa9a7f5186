"""The declaration of `optimize`."""

from functools import partial

import pandas as pd

from genesis_lab import shipped
from genesis_lab.report.summary import NUMBER_COLUMNS, Summary
from genesis_lab.studies.optimize import best_arm
from genesis_lab.studies.optimize.report import findings, trade_offs
from genesis_lab.studies.optimize.report.frames import FRAMES
from genesis_lab.studies.optimize.report.results import Results
from genesis_lab.studies.optimize.report.sections import Optimize
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.studies.optimize.search import SEARCH
from genesis_lab.studies.study import Study

_VERDICTS = {"higher": "faster", "lower": "slower"}


def _summarise(run: OptimizeRun) -> Summary:
    results = Results(run)
    gains = results.gains(results.yours)
    rows = []
    for config, found in results.configs.items():
        row = {"subject": found.name, "measure": "output with prefill", "unit": "tok/s"}
        numbers = gains[config]._asdict() if config in gains else {}
        verdict = found.fault.kind.value if found.fault else numbers.get("verdict", "")
        rows.append(
            row | numbers | {"value": found.speed, "verdict": _VERDICTS.get(verdict, verdict)}
        )
    return Summary(
        run.experiment.title,
        findings.headline(results),
        findings.sentences(results),
        findings.method(results),
        pd.DataFrame(rows, columns=NUMBER_COLUMNS),
        partial(trade_offs.draw, results),
    )


def _lines_to_paste(sections: Optimize) -> str:
    lines = sections.to_paste().text.splitlines()[:-1]
    return "\n".join(["", "To paste into a thread:", "", *lines])


STUDY = Study(
    search=SEARCH,
    notebook=shipped.NOTEBOOKS / "optimize.ipynb",
    summarise=_summarise,
    frames=FRAMES,
    sections=Optimize,
    parameters=(
        "context",
        "requests_at_once",
        "images",
        "purpose",
        "prompts",
        "quality",
        "hours",
        "pin",
        "add",
    ),
    launch_parameters=("start", "service"),
    recording=shipped.RECORDED_OPTIMIZE,
    best_arm=best_arm.choose,
    after_command=_lines_to_paste,
)
