"""Where a run of servers was measured, and what was not real about it."""

from typing import Any

from genesis_lab.overlay import ampere_path
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.server import revisions, synthetic


def join_with_and(items: list[str]) -> str:
    comma = "; " if any(", " in item for item in items) else ", "
    return " and ".join(filter(None, [comma.join(items[:-1]), *items[-1:]]))


def hardware(run: ServerRun[Any]) -> str:
    """A trial that ran on a cluster has its node's rig."""
    servers, places = run.experiment.servers, {}
    for trial in sorted(run.trials, key=lambda trial: len(trial.gpus)):
        is_running = trial.arm in servers and servers[trial.arm].url
        cpu = trial.result.get("rig", run.rig)["cpu"]
        name = "a server that was already running" if is_running else f"a CPU ({cpu})"
        places[trial.gpus[0] if trial.gpus else name] = len(trial.gpus)
    if not places:
        places = {(run.rig["gpus"] or [f"a CPU ({run.rig['cpu']})"])[0]: len(run.rig["gpus"])}
    return join_with_and(
        [name if count < 2 else f"{count} x {name}" for name, count in places.items()]
    )


def provenance(run: ServerRun[Any]) -> str:
    days = sorted({trial.started[:10] for trial in run.trials} or {run.created[:10]})
    when = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    libraries, servers = run.rig["libraries"], run.experiment.servers.values()
    is_elsewhere = any(server.url or server.python or server.container for server in servers)
    other = ", except where an arm brought its own" * is_elsewhere
    asked = run.experiment.engine.get("revision")
    commit = revisions.commit_of(run.experiment.model, asked, run.revisions)
    model = run.experiment.model + (f" at {commit[:7]}" if commit else "")
    return (
        f"{model}, measured on {hardware(run)} on {when} "
        f"with vLLM {libraries['vllm']} and torch {libraries['torch']}{other}."
    )


def caveats_as_sentence(phrases: list[str]) -> str:
    return f"Rests on {join_with_and(list(dict.fromkeys(phrases)))}." if phrases else ""


def caveat_sentence(*runs: ServerRun[Any]) -> str:
    """Returns a figure's sentence of caveats, or nothing if there are none."""
    return caveats_as_sentence([caveat for run in runs for caveat in caveats(run)])


def caveats(run: ServerRun[Any]) -> list[str]:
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
    if experiment.consumer_kernels:
        found.append("the kernels that an RTX 3090 picks")
    if any(ampere_path.is_requested(server.env) for server in servers):
        found.append("SM 8.6's code path on another card")
    if experiment.card_gib:
        found.append(f"an emulated card of {experiment.card_gib:g} GiB")
    return list(dict.fromkeys(found))
