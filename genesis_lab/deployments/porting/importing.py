"""An experiment that measures a user's launch against stock vLLM and our recommended patches."""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.deployments.launches import flags, patch_flags, removed_settings, unknown_settings
from genesis_lab.deployments.porting import yaml_text
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, join_truncated
from genesis_lab.privacy import HIDDEN
from genesis_lab.runs.servers.arms import STOCK
from genesis_lab.server import options
from genesis_lab.studies import registry

IMPORTED = "imported"
# The runner speaks plain HTTP to a server of its own.
_OF_THE_FRONT = ("ssl_", "root_path", "enable_ssl_refresh")
SHORT_FOR_SPECULATION = {
    "spec_method": "method",
    "spec_model": "model",
    "spec_tokens": "num_speculative_tokens",
}


def is_valid(name: str, value: Any) -> bool:
    try:
        flags.validate_option(name, value)
    except InputError:
        return False
    return True


def measurable(origin: Origin) -> dict[str, Any]:
    """The options that an experiment may hold."""
    engine = removed_settings.without_refused_options(origin.engine)
    for name, key in SHORT_FOR_SPECULATION.items():
        if name in engine:
            engine = options.merge(engine, {"speculative_config": {key: engine[name]}})
    return {
        name: value
        for name, value in engine.items()
        if name not in options.RESERVED
        and not name.startswith(_OF_THE_FRONT)
        and HIDDEN not in json.dumps(value)
        and is_valid(name, value)
    }


def _left_out(origin: Origin, engine: dict[str, Any]) -> Iterator[Finding]:
    launch, variables = origin.launch, origin.variables
    quiet = (*engine, "model", "host", "port", "served_model_name", *SHORT_FOR_SPECULATION)
    if rest := [options.flag_name(name) for name in launch.engine if name not in quiet]:
        yield Finding(
            "warning", f"These options are not in the experiment: {join_truncated(rest, 40)}."
        )
    if secrets := [name for name in origin.secrets if not patch_flags.is_genesis_variable(name)]:
        message = f"Secrets are not in the experiment: {join_truncated(secrets, 40)}."
        yield Finding("note", message, "Export any that the run needs, such as HF_TOKEN.")
    yield from removed_settings.variable_findings(launch.environment)
    if refused := list(filter(removed_settings.is_refused_variable, launch.environment)):
        message = f"These variables are not in the experiment: {join_truncated(refused)}."
        yield Finding("warning", message)
    yield from unknown_settings.findings(launch)
    told = {*variables, *secrets, *refused}
    if rest := [
        n for n in launch.environment if n not in told and not patch_flags.is_genesis_variable(n)
    ]:
        yield Finding(
            "note", f"The container's own variables are left out: {join_truncated(rest, 40)}."
        )
    if any(mount.replaces_vllm and not mount.is_original_genesis for mount in launch.mounts):
        yield Finding("warning", "The files that it mounts over vLLM's are not measured.")
    for name, path in origin.paths.items():
        if not os.path.exists(path):  # noqa: PTH110
            message = f"The {name.replace('_', ' ')} {path} is not on this machine."
            yield Finding("warning", message, "Correct that path in the experiment.")


class OwnConfig(NamedTuple):
    """The user's launch in an experiment's terms, and what they should know about that."""

    model: str
    engine: dict[str, Any]
    variables: dict[str, str]
    patches: patch_flags.PatchSelection
    findings: list[Finding]

    @property
    def patch_ids(self) -> list[str]:
        own = self.patches
        return list(dict.fromkeys([*own.plan.settings, *own.defaults])) if own.plan.settings else []


def own_config(origin: Origin) -> OwnConfig:
    launch, engine = origin.launch, measurable(origin)
    model = origin.engine.get("model")
    if not model or not isinstance(model, str) or HIDDEN in model:
        raise InputError(
            f"{origin.path}: it names no model. Is a variable or a sourced file missing?"
        )
    own = patch_flags.resolve_patches(launch, with_defaults=patch_flags.ran_original(launch))
    findings = [*(origin.compose.findings if origin.compose else ()), *launch.findings]
    findings += [*own.findings, *_left_out(origin, engine)]
    return OwnConfig(model, engine, origin.variables, own, findings)


def experiment(origin: Origin, study: str) -> tuple[str, list[Finding]]:
    """The file's text, and what the user should know about it."""
    config = own_config(origin)
    own, findings = config.patches, config.findings
    arms: dict[str, Any] = {STOCK: {}}
    if config.patch_ids:
        arms[IMPORTED] = {"patches": config.patch_ids}
        arms[IMPORTED] |= {"env": own.tunables} if own.tunables else {}
    experiment_type = registry.experiment_type(study)
    has_baseline = "baseline" in experiment_type.model_fields
    keys = {
        "study": study,
        "model": config.model,
        "engine": config.engine,
        "env": config.variables,
        "arms": arms | {RECOMMENDED: {"patches": [RECOMMENDED]}},
        "baseline": IMPORTED if IMPORTED in arms and has_baseline else None,
    }
    keys = {key: value for key, value in keys.items() if value}
    try:
        experiment_type.from_keys(keys)
    except InputError as error:
        raise InputError(f"{origin.path}: it makes no valid experiment: {error}") from None

    if own.defaults:
        message = (
            f"It ran the original Genesis, which had these on by default: "
            f"{join_truncated(own.defaults)}."
        )
        findings.append(Finding("note", f"{message} The arm `{IMPORTED}` has them too."))
    header = yaml_text.format_comment([f"Imported from {origin.path.name} ({origin.launch.name})."])
    return header + yaml_text.dump(keys), findings
