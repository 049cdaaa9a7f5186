"""The config of a run to take away: its winner, or the user's own if nothing won."""

from genesis_lab.errors import InputError, unknown
from genesis_lab.findings import Finding
from genesis_lab.studies.optimize.checks import NOT_CHECKED
from genesis_lab.studies.optimize.report import findings, words
from genesis_lab.studies.optimize.report.results import Results
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.studies.study import BestArm


def _named(results: Results, name: str) -> BestArm:
    by_name = {found.name: found for found in results.configs.values()}
    found = by_name.get(name.lower()) or by_name.get(f"config {name}")
    if found is None:
        raise unknown("config", name, by_name)
    notes = []
    if found.fault:
        cause = words.shortened(found.fault.detail)
        notes.append(Finding("error", f"{found.name} failed ({found.fault.kind}): {cause}."))
    elif found.config not in (results.winner, results.yours):
        notes.append(Finding("warning", f"{found.name} is not the winner, and lacks its checks."))
    return BestArm(found.name, results.run.server_of(found.config), notes)


def choose(run: OptimizeRun, name: str | None) -> BestArm:
    results = Results(run)
    if name:
        return _named(results, name)
    if results.ending is None:
        raise InputError("its search is not finished. Run it again, or name a config with --arm.")
    config = results.winner or results.yours
    notes = [Finding("note", f"The arm is {run.name_of(config)}. {findings.headline(results)}.")]
    unchecked = [check.name for check in results.checks_of(config) if check.result == NOT_CHECKED]
    if results.winner and unchecked:
        notes.append(Finding("warning", f"These were not checked: {', '.join(unchecked)}."))
    return BestArm(run.name_of(config), run.server_of(config), notes)
