"""A declaration in words, for `explain`, the notebook and the reference."""

from genesis_lab.catalogue import evidence, retired
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.variables import LIST_VARIABLE


def declared(patch: Patch) -> dict[str, list[str]]:
    """By label. Labels with nothing to say are left out."""
    if patch.retired:
        facts = {
            "Status": [f"{patch.status}: {retired.STATUSES[patch.status]}"],
            "Accepted flags": list(patch.flags),
            "Instead": [retired.advice(patch, {})],
            "Evidence": patch.basis.split(" ; "),
        }
    else:
        kind = ["exact" if patch.exact else "lossy", *["recommended"] * patch.recommended]
        facts = {
            "Status": [", ".join([patch.status, *kind])],
            "Alias of": [patch.alias_of or ""],
            "Switch on": [f"{LIST_VARIABLE}={patch.id}", *(f"{flag}=1" for flag in patch.flags)],
            "Applies when": [patch.applies_when],
            "Checked": ["by each worker, on the loaded model"] if patch.why_inapplicable else [],
            "Requires": list(patch.requires),
            "Conflicts": list(patch.conflicts),
            "Tunables": [
                f"{t.variable}{t.default and '='}{t.default}: {t.meaning}" for t in patch.tunables
            ],
            "Receipts count": [patch.counts],
            "Relies on": list(patch.fingerprinted),
        }
    return {
        label: said for label, said in (facts | {"Credit": [patch.credit]}).items() if any(said)
    }


def measurements(patch: Patch) -> list[str]:
    found = [f"{entry['finding']} [{entry['setting']}]" for entry in evidence.measured(patch)]
    return found or ["no recorded run"]
