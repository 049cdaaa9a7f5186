"""An answer for every `GENESIS_*` variable that does not switch on or tune a patch."""

import re
from collections.abc import Collection, Iterator, Mapping

from genesis_lab.catalogue import retired
from genesis_lab.catalogue.declaration import Patch, read_variable
from genesis_lab.catalogue.registry import all_patches
from genesis_lab.catalogue.tuning_table import CARD_VARIABLE, PATH_VARIABLE
from genesis_lab.errors import InputError, nearest

LIST_VARIABLE = "GENESIS_PATCHES"
STRICT_VARIABLE = "GENESIS_STRICT"
BUFFER_MODE = "GENESIS_BUFFER_MODE"
BUFFER_MODES = ("shared", "per_layer")

_ANY_LENGTH = "PN59 runs at every step size"
# Settings of the original whose patches work another way here, and why they are not needed.
OBSOLETE = {
    BUFFER_MODE: "all layers always share one scratch buffer",
    "GENESIS_FLA_FWD_H_MAX_T": _ANY_LENGTH,
    "GENESIS_PN32_GDN_CHUNK_SIZE": _ANY_LENGTH,
    "GENESIS_PN32_GDN_CHUNK_THRESHOLD": _ANY_LENGTH,
    "GENESIS_TQ_MAX_MODEL_LEN": "P38's scratch does not grow with the context",
    "GENESIS_P67_USE_UPSTREAM": "P67 has one kernel",
    "GENESIS_OBSERVABILITY": "receipts are always written",
}
_NAMES_AN_ID = re.compile(
    r"GENESIS_(?:(?:ENABLE|DISABLE|LEGACY)_)?(PN?\d+[A-Z]?|G4_\d+[A-Z]?|SNDR)(?:_(.+))?"
)


def _owner(name: str) -> Patch | None:
    named = _NAMES_AN_ID.fullmatch(name.upper())
    return next((p for p in all_patches().values() if named and p.id.upper() == named[1]), None)


def _known() -> list[str]:
    names = [LIST_VARIABLE, STRICT_VARIABLE, PATH_VARIABLE, CARD_VARIABLE, *OBSOLETE]
    for patch in all_patches().values():
        names += [*patch.flags, *patch.off_flags, *(tunable.variable for tunable in patch.tunables)]
    return names


def _retired_owner(name: str) -> Patch | None:
    """A retired patch takes any setting in its name, since none of them could matter."""
    owner = _owner(name)
    if owner and owner.retired and not name.upper().startswith(("GENESIS_EN", "GENESIS_DIS")):
        return owner
    return None


def _complaint(name: str, known: list[str]) -> str:
    # A letter typed for a digit, as in P4O.
    meant = re.sub(r"(?<=\d)[OIL](?=_|$)", lambda m: "0" if m[0] == "O" else "1", name.upper())
    named, owner = _NAMES_AN_ID.fullmatch(name.upper()), _owner(name) or _owner(meant)
    match = owner and nearest(name, [k for k in known if _owner(k) is owner])
    hint = f"The nearest match is {match or nearest(name, known)}."
    if not named or owner:
        return f"{name} does nothing in this release. {hint}"
    twin = next((k for k in known if k.endswith(f"_{named[2]}")), None)
    if twin and len(named[2]) > 12:  # Words this long after another id are no coincidence.
        return f"{name} does nothing in this release. The nearest match is {twin}."
    later = f"{name} is not covered: {named[1]} would be from a later Genesis release."
    return later if named[2] else f"{later} {hint}"


def strays(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that are misspelt or from a later Genesis, each with its message."""
    known = _known()
    return {
        name: _complaint(name, known)
        for name in sorted(environ)
        if name.upper().startswith(("GENESIS_", "VLLM_TQ_DECODE_"))
        and not name.startswith("GENESIS_LAB_")
        and name not in known
        and not _retired_owner(name)
    }


def notes(environ: Mapping[str, str], on: Collection[str]) -> Iterator[str]:
    """Why a variable that is spelt right has no effect. `on` has the ids that were asked for."""
    mode = read_variable(environ, BUFFER_MODE)
    if mode and mode.lower() not in BUFFER_MODES:
        raise InputError(f"{BUFFER_MODE}={mode!r}: expected {' or '.join(BUFFER_MODES)}")
    for name in sorted(name for name in environ if read_variable(environ, name)):
        tunables = [
            (p, t) for p in all_patches().values() for t in p.tunables if t.variable == name
        ]
        owners = [patch for patch, _ in tunables if not patch.alias_of]
        if name in OBSOLETE:
            yield f"{name} is not needed: {OBSOLETE[name]}."
        elif owner := next((p for p in owners if p.retired), None) or _retired_owner(name):
            yield f"{name} is not used. {retired.explanation(owner, environ)}"
        elif owners and not any(patch.id in on for patch in owners):
            yield f"{name} has no effect while {' and '.join(p.id for p in owners)} is off."
        elif owners and (remark := tunables[0][1].remark(tunables[0][1].read(environ))):
            yield f"{name}: {remark}."
