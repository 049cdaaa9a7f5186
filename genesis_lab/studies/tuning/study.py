"""The tuning study's declaration."""

from genesis_lab import shipped
from genesis_lab.studies.study import Study
from genesis_lab.studies.tuning import compare, frames
from genesis_lab.studies.tuning.report import findings, sections, summary
from genesis_lab.studies.tuning.search import SEARCH

STUDY = Study(
    search=SEARCH,
    notebook=shipped.NOTEBOOKS / "tuning.ipynb",
    summarise=summary.summarise,
    frames=frames.FRAMES,
    sections=sections.open_sections,
    parameters=("kernel", "model", "tensor_parallel", "formats", "rows", "architecture"),
    report_parameters={"install": sections.parse_install},
    recording=shipped.RECORDED_TUNING,
    compare=compare.changes,
    after_command=sections.Tuning.table,
    hardware=findings.hardware,
    caveats=findings.caveats,
)
