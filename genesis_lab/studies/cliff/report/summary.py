"""What the command line and release notes say of a cliff study."""

from functools import partial

import pandas as pd

from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.summary import Summary
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import setting_results
from genesis_lab.studies.cliff.report import cliff_map, findings
from genesis_lab.studies.cliff.report.labels import setting_label


def summarise(run: CliffRun) -> Summary:
    rows = [
        (result.arm, f"longest prompt, {setting_label(result)}", result.longest_prompt, "tokens")
        for result in setting_results(run.experiment, run.trials)
    ]
    return Summary(
        question=run.experiment.title,
        headline=findings.headline(run),
        sentences=findings.sentences(run),
        method=f"{provenance(run)} {caveat_sentence(run)}".strip(),
        numbers=pd.DataFrame(rows, columns=["subject", "measure", "value", "unit"]),
        draw=partial(cliff_map.draw, run),
    )
