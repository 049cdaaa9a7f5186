"""The probes of real use and the soak, in the report of any study."""

from typing import Any

import pandas as pd

from genesis_lab.report.blocks import Block, table
from genesis_lab.report.provenance import caveats, listed
from genesis_lab.runs.folder import Run
from genesis_lab.studies.real_use import FAILED, KIND, SKIPPED
from genesis_lab.workloads import soak

PASSED = "passed"


def _probe(probe: dict[str, Any], is_meaningless: bool) -> tuple[str, str]:
    if probe["outcome"] in (FAILED, SKIPPED):
        return probe["outcome"], probe["cause"]
    size = f"{probe['prompt_tokens']:,} tokens"
    if probe["is_empty"]:
        return FAILED, f"{size}, and an empty answer"
    if is_meaningless or probe["is_right"] is None:
        return "served", f"{size}; the answer was not checked"
    return PASSED if probe["is_right"] else "wrong answer", size


def _soak(result: dict[str, Any]) -> tuple[str, str]:
    cycles = [soak.Cycle(**cycle) for cycle in result["cycles"]]
    if faults := soak.faults(cycles, result["cause"]):
        return FAILED, "; ".join(faults)
    return PASSED, (
        f"{len(cycles)} cycles in {cycles[-1].seconds / 60:.1f} min: memory grew by "
        f"{soak.growth_mib(cycles):.0f} MiB, and speed ended at {soak.speed_share(cycles):.0%}"
    )


def results(run: Run[Any]) -> pd.DataFrame:
    """Of each arm's latest trial."""
    is_meaningless = any(c.endswith("weights") or "acceptance" in c for c in caveats(run))
    rows = []
    for arm, trial in {t.arm: t for t in run.trials if t.kind == KIND and t.ok}.items():
        rows += [(arm, p["name"], *_probe(p, is_meaningless)) for p in trial.result["probes"]]
        rows += [(arm, "soak", *_soak(trial.result["soak"]))] if "soak" in trial.result else []
    return pd.DataFrame(rows, columns=["arm", "probe", "result", "detail"])


def section(run: Run[Any]) -> Block:
    asked = run.experiment.probes or run.experiment.soak_minutes
    why = "None has run." if asked else "The experiment has no `probes` and no `soak_minutes`."
    return table(results(run), why)


def sentences(run: Run[Any]) -> list[str]:
    found = []
    for arm, own in results(run).groupby("arm", sort=False):
        kinds = own.groupby("result", sort=False)["probe"]
        parts = (f"{result.capitalize()}: {listed(list(names))}." for result, names in kinds)
        found.append(f"Real use of {arm}. {' '.join(parts)}")
    return found
