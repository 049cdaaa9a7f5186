"""Rebuilds `figures/` and the evidence that `genesis-lab explain` shows, from `data/`."""

import json
from collections import defaultdict
from pathlib import Path

from genesis_lab.report import findings, forest, style
from genesis_lab.runs.folder import Run, open_run

ROOT = Path(__file__).parents[1]
EVIDENCE = ROOT / "genesis_lab" / "catalogue" / "evidence.json"
# Stock's output is wrong in this run, so its figure compares speed with P65.
FIGURE_BASELINES = {"turboquant-output": "P65"}
# As evidence, each of its arms stands beside the nearest correct arm without its patches.
EVIDENCE_BASELINES = {
    "turboquant-output": {"P65": "stock, eager", "P67": "P65", "P40+P67+P77": "P67"}
}


def recorded_runs() -> dict[str, Run]:
    folders = sorted(header.parent for header in ROOT.glob("data/*/run.json"))
    return {f.name: open_run(f, baseline=FIGURE_BASELINES.get(f.name)) for f in folders}


def evidence() -> dict[str, list[dict[str, str]]]:
    entries = defaultdict(list)
    for name, run in recorded_runs().items():
        setting = findings.provenance(run)
        if caveats := findings.caveats(run):
            setting += f" Rests on {findings.listed(caveats)}."
        servers = run.experiment.servers
        for arm, server in servers.items():
            baseline = EVIDENCE_BASELINES.get(name, {}).get(arm, run.experiment.baseline_arm)
            added = server.plan.settings.keys() - servers[baseline].plan.settings.keys()
            if not added:
                continue
            finding = findings.by_arm(open_run(run.folder, baseline=baseline))[arm]
            for patch_id in added:
                entries[patch_id].append({"run": name, "setting": setting, "finding": finding})
    return dict(sorted(entries.items()))


def main() -> None:
    EVIDENCE.write_text(json.dumps(evidence(), indent=1) + "\n")
    for name, run in recorded_runs().items():
        if len(run.experiment.servers) > 1:
            style.save(forest.draw(run), ROOT / "figures" / name)


if __name__ == "__main__":
    main()
