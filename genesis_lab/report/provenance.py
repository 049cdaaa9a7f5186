"""Where a run of servers was measured, and what was not real about it."""

from typing import Any

from genesis_lab.overlay import ampere_path
from genesis_lab.runs.folder import Run
from genesis_lab.server import synthetic


def listed(items: list[str]) -> str:
    comma = "; " if any(", " in item for item in items) else ", "
    return " and ".join(filter(None, [comma.join(items[:-1]), *items[-1:]]))


def hardware(run: Run[Any]) -> str:
    used = max((trial.gpus for trial in run.trials), key=len, default=run.rig["gpus"])
    if not used:
        return f"a CPU ({run.rig['cpu']})"
    return used[0] if len(used) == 1 else f"{len(used)} x {used[0]}"


def provenance(run: Run[Any]) -> str:
    days = sorted({trial.started[:10] for trial in run.trials} or {run.created[:10]})
    when = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    libraries = run.rig["libraries"]
    return (
        f"{run.experiment.model}, measured on {hardware(run)} on {when} "
        f"with vLLM {libraries['vllm']} and torch {libraries['torch']}."
    )


def caveats(run: Run[Any]) -> list[str]:
    """What was not real about the run. Every figure shows these."""
    experiment = run.experiment
    servers = experiment.servers.values()
    found = []
    if any(server.dummy_weights for server in servers):
        found.append("dummy weights")
    elif experiment.model in synthetic.MODELS:
        found.append("random weights")
    for server in servers:
        if server.synthetic_acceptance:
            length = server.speculation.get("synthetic_acceptance_length")
            found.append(
                "synthetic acceptance" + (f" of {length:g} tokens a step" if length else "")
            )
    if any(ampere_path.wanted(server.env) for server in servers):
        found.append("SM 8.6's code path on another card")
    if experiment.card_gib:
        found.append(f"an emulated card of {experiment.card_gib:g} GiB")
    return list(dict.fromkeys(found))
