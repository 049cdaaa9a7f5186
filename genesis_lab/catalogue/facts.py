"""A declaration in words, for `explain`, the notebook and the reference."""

from genesis_lab.catalogue import evidence
from genesis_lab.catalogue.declaration import Patch, Tunable
from genesis_lab.catalogue.registry import AnyPatch
from genesis_lab.catalogue.retired import STATUSES, RetiredPatch
from genesis_lab.catalogue.variables import LIST_VARIABLE


def _describe_tunable(tunable: Tunable) -> str:
    setting = f"{tunable.variable}={tunable.default}" if tunable.default else tunable.variable
    return f"{setting}: {tunable.meaning}"


def _describe_patch(patch: Patch) -> dict[str, list[str]]:
    status = [patch.status, "exact" if patch.exact else "lossy", *patch.presets[:1]]
    return {
        "Status": [", ".join(status)],
        "Alias of": [patch.alias_of or ""],
        "Switch on": [f"{LIST_VARIABLE}={patch.id}", *(f"{flag}=1" for flag in patch.flags)],
        "Applies when": [patch.applies_when],
        "Checked": ["by each worker, on the loaded model"] if patch.why_inapplicable else [],
        "Requires": list(patch.requires),
        "Conflicts": list(patch.conflicts),
        "Tunables": [_describe_tunable(tunable) for tunable in patch.tunables],
        "Receipts count": [patch.counts],
        "Relies on": list(patch.fingerprinted),
        "Credit": [patch.credit],
    }


def _describe_retired(patch: RetiredPatch) -> dict[str, list[str]]:
    return {
        "Status": [f"{patch.status}: {STATUSES[patch.status]}"],
        "Accepted flags": list(patch.flags),
        "Instead": [patch.advice({})],
        "Evidence": list(patch.evidence),
        "Credit": [patch.credit],
    }


def describe(patch: AnyPatch) -> dict[str, list[str]]:
    """Returns the declaration's lines by label. A label with nothing to say is left out."""
    description = _describe_retired(patch) if patch.retired else _describe_patch(patch)
    return {label: lines for label, lines in description.items() if any(lines)}


def measurements(patch: AnyPatch) -> list[str]:
    """Returns one line per recorded finding about the patch, with the setting of its run."""
    findings = [
        f"{entry['finding']} [{entry['setting']}]" for entry in evidence.findings_for(patch)
    ]
    return findings or ["no recorded run"]
