"""The cliff's declaration."""

from functools import partial

import pandas as pd

from genesis_lab import shipped
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding
from genesis_lab.report import server_frames
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.summary import NUMBER_COLUMNS, Summary
from genesis_lab.studies.cliff import compare, memory_settings, search
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.report import cliff_map, findings
from genesis_lab.studies.cliff.report.sections import Cliff
from genesis_lab.studies.study import BestArm, Study


def _summarise(run: CliffRun) -> Summary:
    rows = [
        (found.arm, f"longest prompt, {findings.setting(found)}", found.longest, "tokens")
        for found in memory_settings.setting_results(run.experiment, run.trials)
    ]
    return Summary(
        run.experiment.title,
        findings.headline(run),
        findings.sentences(run),
        f"{provenance(run)} {caveat_sentence(run)}".strip(),
        pd.DataFrame(rows, columns=NUMBER_COLUMNS[:4]),
        partial(cliff_map.draw, run),
    )


def _best_arm(run: CliffRun, named: str | None) -> BestArm:
    arm = named and run.experiment.arm_named(named)
    each = memory_settings.best_of_each_arm(
        memory_settings.setting_results(run.experiment, run.trials)
    )
    # Of equals the later arm, which in an import is the recommended one.
    own = [found for found in reversed(each) if not arm or found.arm == arm]
    if not own:
        raise InputError(f"{arm or 'no arm'} has {'no' if arm else 'a'} setting that serves.")
    best = max(own, key=lambda found: found.longest)
    note = f"The arm is {best.arm}, at the setting that takes prompts of {best.longest:,} tokens."
    return BestArm(best.arm, search.best_server(best), [Finding("note", note)])


STUDY = Study(
    search=search.SEARCH,
    notebook=shipped.NOTEBOOKS / "cliff.ipynb",
    summarise=_summarise,
    frames=(server_frames.BOOTS, server_frames.REAL_USE),
    sections=Cliff,
    parameters=("model", "patches", "utilisation", "cache_gib", "target"),
    recording=shipped.RECORDED_CLIFF,
    compare=compare.changes,
    best_arm=_best_arm,
)
