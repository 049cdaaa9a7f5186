"""The patches that a launch's `GENESIS_*` variables come to, and the variables that do not work."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from genesis_lab.catalogue import variables
from genesis_lab.catalogue.declaration import OFF, read_variable
from genesis_lab.catalogue.plan import Plan, resolve
from genesis_lab.catalogue.registry import find_patch
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.errors import InputError
from genesis_lab.findings import VLLM_VERSION, Finding, Level, listing
from genesis_lab.overlay.plugin import PREFIXES

# The original had these on without any flag.
ON_BY_DEFAULT = ("P15", "P26", "P27", "P38", "P39a")
MAX_FLAGS = 400


@dataclass(frozen=True)
class Switches:
    plan: Plan
    # Those of the original's defaults that it has on. Some are other names for one of its patches.
    defaults: list[str]
    # The settings of the plan's patches, as they were given.
    tunables: dict[str, str]
    findings: list[Finding]


def is_ours(name: str) -> bool:
    return name.upper().startswith(PREFIXES)


def ran_original(launch: Launch) -> bool:
    """A flag alone does not tell, since we take the same ones. With an older vLLM it does."""
    image, steps = launch.image or "", " ".join(word for step in launch.steps for word in step)
    if any(mount.is_original_genesis for mount in launch.mounts):
        return True
    if re.search(r"\b_genesis|sndr_core|patch_genesis", steps):
        return True
    if "genesis-lab" in image or variables.LIST_VARIABLE in launch.environment:
        return False
    is_older = "vllm" in image and VLLM_VERSION not in image
    return "genesis" in image or (is_older and any(map(is_ours, launch.environment)))


def _is_off(environ: Mapping[str, str], name: str) -> bool:
    return read_variable(environ, name).lower() in OFF


def _defaults(given: Mapping[str, str]) -> dict[str, str]:
    flags = {}
    for patch in map(find_patch, ON_BY_DEFAULT):
        names = (*patch.flags, f"GENESIS_LEGACY_{patch.id.upper()}")
        if not any(_is_off(given, name) for name in names):
            flags[patch.flags[0]] = "1"
    return flags


def _workable(given: Mapping[str, str]) -> tuple[dict[str, str], list[Finding]]:
    """Of variables that clash, the earlier stays, and one that switches a patch on."""
    kept: dict[str, str] = {}
    findings = []
    pending = [sorted(given, key=lambda name: _is_off(given, name))]
    while pending:
        names = pending.pop()
        trial = kept | {name: given[name] for name in names}
        try:
            resolve(trial)
            kept = trial
        except InputError as error:
            if half := len(names) // 2:
                pending += [names[half:], names[:half]]
            else:
                advice = f"Remove {names[0]}, as `import` does. With it, genesis-lab will not boot."
                # In the original, one patch could be off under another that needs it here.
                level: Level = "warning" if _is_off(given, names[0]) else "error"
                findings.append(Finding(level, str(error), advice))
    return kept, findings


def _of_strays(strays: Mapping[str, str]) -> list[Finding]:
    later = [name for name, text in strays.items() if "later Genesis" in text]
    if len(later) < 4:
        return [Finding("warning", text) for text in strays.values()]
    names = listing((name.removeprefix("GENESIS_ENABLE_") for name in later), MAX_FLAGS)
    return [
        *(Finding("warning", text) for name, text in strays.items() if name not in later),
        Finding("warning", f"These are from later Genesis releases, and do nothing here: {names}."),
    ]


def of(launch: Launch, with_defaults: bool = False) -> Switches:
    given = {name: value for name, value in launch.environment.items() if is_ours(name)}
    if len(given) > MAX_FLAGS:
        raise InputError(f"it has over {MAX_FLAGS} GENESIS_* variables.")
    strays = variables.strays(given)
    known = {name: value for name, value in given.items() if name not in strays}
    defaults = _defaults(given) if with_defaults else {}
    kept, findings = _workable(known | defaults)
    plan = resolve(kept)
    idle = [find_patch(patch_id) for patch_id in plan.retired]
    findings += _of_strays(strays)
    if needless := [patch.id for patch in idle if not patch.instead]:
        message = f"These have nothing left to do on vLLM {VLLM_VERSION}: {listing(needless, 40)}."
        findings.append(Finding("note", message, "`genesis-lab explain ID` says why."))
    findings += [Finding("note", plan.reasons[patch.id]) for patch in idle if patch.instead]
    told = tuple(plan.reasons[patch.id] for patch in idle)
    findings += [Finding("note", note) for note in plan.notes if not note.endswith(told)]
    names = {t.variable for patch in plan.patches for t in patch.tunables if not t.secret}
    on = [id_ for id_ in ON_BY_DEFAULT if find_patch(id_).flags[0] in defaults.keys() & kept]
    return Switches(plan, on, {name: kept[name] for name in kept if name in names}, findings)
