"""A winning arm laid over the user's own launch, whatever form it is then written in."""

from dataclasses import dataclass, field
from typing import Any

from genesis_lab.deployments.launches import switches
from genesis_lab.deployments.porting import importing
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.winner import Winner
from genesis_lab.errors import InputError
from genesis_lab.findings import VLLM_VERSION, Finding, listing
from genesis_lab.privacy import HIDDEN
from genesis_lab.server import options, revisions, synthetic

KEY_VARIABLE = "VLLM_API_KEY"


@dataclass
class Settings:
    """Paths are as they are outside any container."""

    model: str
    engine: dict[str, Any]
    # The arm's own. The user's others are the origin's.
    variables: dict[str, str]
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_patches(self) -> bool:
        return any(name.startswith("GENESIS_") for name in self.variables)


def flag_words(name: str, value: Any) -> list[str]:
    if name == "model" and not value.startswith("-"):
        return [value]
    if options.known_options()[name].get("kind") == "list" and not isinstance(value, list):
        value = [value]
    return options.arguments({name: value})


def secret_options(engine: dict[str, Any]) -> list[str]:
    return [name for name, value in engine.items() if HIDDEN in str(value) or name == "api_key"]


def of(winner: Winner, origin: Origin | None) -> Settings:
    spec, findings = winner.spec, list(winner.findings)
    if spec.drafter and spec.drafter.startswith(synthetic.PREFIX):
        message = f"The drafter {spec.drafter} is for measuring, and vLLM does not know it."
        findings.append(Finding("warning", message, "Name your own in speculative_config.model."))
    if origin is None:
        if spec.model.startswith(synthetic.PREFIX):
            raise InputError(
                f"{spec.model} is for measuring. Give --into a file that names your model."
            )
        pinned = options.merged(spec.engine, revisions.options(spec))
        return Settings(spec.model, pinned, spec.variables, findings)
    theirs, measurable = origin.engine, importing.measurable(origin)
    model = str(theirs.pop("model", None) or spec.model)
    if HIDDEN in model:
        raise InputError(f"{origin.path}: the model's name holds a secret.")
    if model != spec.model:
        message = f"The arm was measured on {spec.model}. Your model, {model}, is kept."
        findings.append(Finding("warning", message))
    if invalid := [n for n, value in theirs.items() if not importing.is_valid(n, value)]:
        message = f"These are left out, since vLLM {VLLM_VERSION} refuses them: {listing(invalid)}."
        findings.append(Finding("warning", message))
    decided = winner.decided
    if unmeasured := [name for name in measurable if name not in decided]:
        message = (
            f"These options of yours are kept, but were not measured: {listing(unmeasured, 40)}."
        )
        findings.append(Finding("note", message))
    before = switches.of(origin.launch, switches.ran_original(origin.launch)).plan
    if lost := [patch.id for patch in before.patches if not spec.plan.enables(patch)]:
        message = (
            f"These patches of yours are not in the arm, so they are off: {listing(lost, 40)}."
        )
        advice = "Add them to GENESIS_PATCHES, or name another arm with --arm."
        findings.append(Finding("warning", message, advice))
    if "speculative_config" in decided:
        decided |= set(importing.SHORT_FOR_SPECULATION)
    removed = {*invalid, *(decided - spec.engine.keys())}
    engine = {name: value for name, value in theirs.items() if name not in removed} | spec.engine
    return Settings(model, engine, spec.variables, findings)
