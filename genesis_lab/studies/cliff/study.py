"""The cliff's declaration."""

from genesis_lab import shipped
from genesis_lab.report import server_frames
from genesis_lab.studies.cliff import best_arm, compare
from genesis_lab.studies.cliff.report import frames, summary
from genesis_lab.studies.cliff.report.sections import Cliff
from genesis_lab.studies.cliff.search import SEARCH
from genesis_lab.studies.study import Study

STUDY = Study(
    search=SEARCH,
    notebook=shipped.NOTEBOOKS / "cliff.ipynb",
    summarise=summary.summarise,
    frames=(
        frames.MEMORY_SETTINGS,
        frames.EDGES,
        frames.PROBES,
        frames.PATCH_COUNTS,
        server_frames.BOOTS,
        server_frames.REAL_USE,
    ),
    sections=Cliff,
    parameters=("model", "patches", "utilisation", "cache_gib", "target"),
    recording=shipped.RECORDED_CLIFF,
    compare=compare.changes,
    best_arm=best_arm.choose,
)
