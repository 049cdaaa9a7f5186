"""The requests that stand for a purpose. A config's speed is its speed on these."""

from dataclasses import dataclass

from genesis_lab.errors import InputError
from genesis_lab.server import options
from genesis_lab.server.spec import Device
from genesis_lab.sizing.fit import LIKELY
from genesis_lab.sizing.on_device import fit_on_device
from genesis_lab.studies.optimize.experiment import OptimizeExperiment
from genesis_lab.studies.optimize.needs import Needs
from genesis_lab.workloads import prompt_file
from genesis_lab.workloads.prompts import Workload

# A turn adds this fraction of a conversation's tokens. The rest may come from the prefix cache.
NEW_FRACTION = 1 / 16
# An agent's turns need so much context.
AGENT_TOKENS = 8192
MAX_OWN_PROMPTS = 16
# Of the length that is predicted to boot, where vLLM is left to choose it.
SAFE_FRACTION = 0.8


@dataclass(frozen=True)
class Scale:
    output_tokens: int
    requests: int
    longest_prompt: int


SCALES: dict[Device, Scale] = {"cuda": Scale(512, 3, 32_768), "cpu": Scale(32, 2, 512)}


def shared_context(experiment: OptimizeExperiment, needs: Needs, device: Device) -> int:
    """Returns the longest request that the user's own config takes too, so that it can be timed."""
    engine = experiment.yours.engine
    own_length = options.read_integer(engine, "max_model_len")
    if "max_model_len" in engine and not own_length:
        fit = fit_on_device(experiment.yours, device)
        own_length = int(SAFE_FRACTION * fit.longest_safe(LIKELY)) if fit else None
    return min(needs.context, own_length or needs.context)


def _checked(workloads: list[Workload], context: int) -> list[Workload]:
    for workload in workloads:
        if (needed := (workload.prompt_tokens or 1) + workload.max_tokens) > context:
            raise InputError(
                f"the workload {workload.name!r} needs {needed:,} tokens, and your config and the "
                f"winner can only be compared within {context:,}."
            )
    return workloads


def for_purpose(experiment: OptimizeExperiment, needs: Needs, device: Device) -> list[Workload]:
    context = shared_context(experiment, needs, device)
    if experiment.workloads:
        return _checked(experiment.workloads, context)
    scale = SCALES[device]
    output_tokens = max(min(scale.output_tokens, context // 4), 8)
    prompt_tokens = max(min(scale.longest_prompt, context - output_tokens), 2)
    sizes = {"output_tokens": output_tokens, "requests": scale.requests}
    is_throughput = experiment.purpose == "throughput"
    streams = needs.requests_at_once if experiment.requests_at_once or is_throughput else 1
    together = sizes | {"streams": streams, "requests": max(scale.requests, 2 * streams)}

    if experiment.prompts:
        count = min(len(prompt_file.read(experiment.prompts)), MAX_OWN_PROMPTS)
        own = together | {"requests": max(count, streams)}
        return [Workload.model_validate({"kind": "file", "file": experiment.prompts, **own})]
    long_prompt = {"kind": "length", "prompt_tokens": prompt_tokens, **sizes}
    shared_tokens = int(prompt_tokens * (1 - NEW_FRACTION))
    # A hybrid model keeps its state at the end of a prefix only once two requests have shared it.
    turn = long_prompt | {"shared_tokens": shared_tokens, "warm_ups": 2}
    coding = "agent" if context >= AGENT_TOKENS and device == "cuda" else "code"
    by_purpose = {
        "chat": [{"kind": "prose", **sizes}, {"kind": "code", **sizes}, turn],
        "agent": [{"kind": coding, **sizes}, turn],
        "long-context": [{"kind": "prose", **sizes}, long_prompt | {"requests": 2}],
        "throughput": [{"kind": "prose", **together}, {"kind": "code", **together}],
    }
    chosen = by_purpose[experiment.purpose]
    if streams > 1 and not is_throughput:
        chosen.append({"kind": "prose", **together})
    return [Workload.model_validate(keys) for keys in chosen]
