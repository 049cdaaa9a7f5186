"""The tuning study's declaration."""

from functools import partial

import pandas as pd

from genesis_lab import shipped
from genesis_lab.catalogue.declaration import switch
from genesis_lab.errors import InputError
from genesis_lab.report.summary import NUMBER_COLUMNS, Summary
from genesis_lab.studies.study import Study
from genesis_lab.studies.tuning import compare, tables
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import curves, findings
from genesis_lab.studies.tuning.report.sections import Tuning
from genesis_lab.studies.tuning.search import SEARCH


def _summarise(run: TuningRun) -> Summary:
    rows = [
        (
            f"shape {findings.shape_name(run, result.shape)}",
            *("winner", tables.score(result.winner), "µs"),
            result.speedups().get(tables.DEFAULT),
        )
        for result in tables.results(run)
    ]
    return Summary(
        run.experiment.title,
        findings.headline(run),
        findings.sentences(run),
        findings.provenance(run),
        pd.DataFrame(rows, columns=NUMBER_COLUMNS[:5]),
        partial(curves.times, run),
    )


def _parse_install(install: object) -> bool:
    try:
        return switch(str(install))
    except ValueError as error:
        raise InputError(f"install={install!r}: {error}.") from None


STUDY = Study(
    search=SEARCH,
    notebook=shipped.NOTEBOOKS / "tuning.ipynb",
    summarise=_summarise,
    sections=Tuning,
    parameters=("kernel", "model", "tensor_parallel", "formats", "rows", "architecture"),
    report_parameters={"install": _parse_install},
    recording=shipped.RECORDED_TUNING,
    compare=compare.changes,
    after_command=Tuning.table,
    hardware=lambda run: run.card["name"] or f"a CPU ({run.rig['cpu']})",
    caveats=lambda run: [],
)
