"""Where a run of servers was measured, and what was not real about it."""

from typing import Any

from genesis_lab.overlay import ampere_path
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import revisions, synthetic


def join_with_and(items: list[str]) -> str:
    """Returns "a, b and c", with semicolons if an item has a comma of its own."""
    separator = "; " if any(", " in item for item in items) else ", "
    return " and ".join(filter(None, [separator.join(items[:-1]), *items[-1:]]))


def _device_name(run: ServerRun[Any], trial: Trial) -> str:
    if trial.gpus:
        return trial.gpus[0]
    server = run.experiment.servers.get(trial.arm)
    if server and server.url:
        return "a server that was already running"
    # A trial that ran on a cluster has its node's rig.
    return f"a CPU ({trial.result.get('rig', run.rig)['cpu']})"


def hardware(run: ServerRun[Any]) -> str:
    """Returns the devices that the trials ran on, each with the most that one server used."""
    trials = sorted(run.trials, key=lambda trial: len(trial.gpus))
    gpu_counts = {_device_name(run, trial): len(trial.gpus) for trial in trials}
    if not gpu_counts:
        gpus = run.rig["gpus"]
        device = gpus[0] if gpus else f"a CPU ({run.rig['cpu']})"
        gpu_counts = {device: len(gpus)}
    return join_with_and(
        [device if count < 2 else f"{count} x {device}" for device, count in gpu_counts.items()]
    )


def provenance(run: ServerRun[Any]) -> str:
    """Returns a sentence that names the model, the hardware, the dates and the library versions."""
    experiment = run.experiment
    days = sorted({trial.started[:10] for trial in run.trials} or {run.created[:10]})
    dates = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    libraries = run.rig["libraries"]
    versions = f"vLLM {libraries['vllm']} and torch {libraries['torch']}"
    servers = experiment.servers.values()
    if any(server.url or server.python or server.container for server in servers):
        versions += ", except where an arm brought its own"
    revision = experiment.engine.get("revision")
    commit = revisions.recorded_commit(experiment.model, revision, run.revisions)
    model = f"{experiment.model} at {commit[:7]}" if commit else experiment.model
    return f"{model}, measured on {hardware(run)} on {dates} with {versions}."


def caveats_as_sentence(phrases: list[str]) -> str:
    """Returns a sentence that names each caveat once, or an empty string if there are none."""
    return f"Rests on {join_with_and(list(dict.fromkeys(phrases)))}." if phrases else ""


def caveat_sentence(*runs: ServerRun[Any]) -> str:
    """Returns a figure's sentence of caveats, or nothing if there are none."""
    return caveats_as_sentence([caveat for run in runs for caveat in caveats(run)])


def caveats(run: ServerRun[Any]) -> list[str]:
    """Returns a phrase for each thing that the run emulated. Every figure shows these."""
    experiment = run.experiment
    servers = experiment.servers.values()
    phrases = []
    if any(server.dummy_weights for server in servers):
        phrases.append("dummy weights")
    elif experiment.model in synthetic.MODELS:
        phrases.append("random weights")
    for server in servers:
        if server.synthetic_acceptance:
            length = server.speculation.get("synthetic_acceptance_length")
            amount = f" of {length:g} tokens per step" if length else ""
            phrases.append(f"synthetic acceptance{amount}")
    if experiment.consumer_kernels:
        phrases.append("the kernels that an RTX 3090 picks")
    if any(ampere_path.is_requested(server.env) for server in servers):
        phrases.append("SM 8.6's code path on another card")
    if experiment.card_gib:
        phrases.append(f"an emulated card of {experiment.card_gib:g} GiB")
    return list(dict.fromkeys(phrases))
