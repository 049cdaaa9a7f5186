"""Rebuilds `figures/` and the evidence that `genesis-lab explain` shows, from `data/`."""

import json
from collections import defaultdict
from pathlib import Path

from genesis_lab.report import findings, forest
from genesis_lab.runs.folder import Run, open_run

ROOT = Path(__file__).parents[1]
EVIDENCE = ROOT / "genesis_lab" / "catalogue" / "evidence.json"
# Runs whose own baseline is wrong, and the arm to compare speed with instead.
CORRECT_BASELINES = {"turboquant-output": "P65"}


def recorded_runs() -> dict[str, Run]:
    folders = sorted(header.parent for header in ROOT.glob("data/*/run.json"))
    return {f.name: open_run(f, baseline=CORRECT_BASELINES.get(f.name)) for f in folders}


def evidence() -> dict[str, list[dict[str, str]]]:
    entries = defaultdict(list)
    for name, run in recorded_runs().items():
        setting = findings.provenance(run)
        if caveats := findings.caveats(run):
            setting += f" Rests on {findings.listed(caveats)}."
        for arm, finding in findings.by_arm(run).items():
            for patch_id in run.experiment.servers[arm].plan.settings:
                entries[patch_id].append({"run": name, "setting": setting, "finding": finding})
    return dict(sorted(entries.items()))


def main() -> None:
    EVIDENCE.write_text(json.dumps(evidence(), indent=1) + "\n")
    for name, run in recorded_runs().items():
        if len(run.experiment.servers) > 1:
            forest.save(forest.draw(run), ROOT / "figures" / name)


if __name__ == "__main__":
    main()
