"""What the command line and release notes say of a tuning run."""

from functools import partial

import pandas as pd

from genesis_lab.report.summary import NUMBER_COLUMNS, Summary
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import curves, findings


def summarise(run: TuningRun) -> Summary:
    rows = [
        {
            "subject": f"shape {findings.shape_label(run, result.shape)}",
            "measure": "winner",
            "value": tables.geomean_us(result.winner),
            "unit": "µs",
            "ratio": result.speedups().get(tables.DEFAULT),
        }
        for result in tables.results(run)
    ]
    return Summary(
        question=run.experiment.title,
        headline=findings.headline(run),
        sentences=findings.sentences(run),
        method=findings.provenance(run),
        numbers=pd.DataFrame(rows, columns=NUMBER_COLUMNS[:5]),
        draw=partial(curves.times, run),
    )
