"""From flags to a plan: which patches to install, with which settings, and why."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from genesis_lab.catalogue import retired, variables
from genesis_lab.catalogue.declaration import OFF, ON, Patch, read_variable
from genesis_lab.catalogue.registry import all_patches, find_patch
from genesis_lab.catalogue.variables import LIST_VARIABLE as LIST_VARIABLE
from genesis_lab.errors import InputError, nearest

RECOMMENDED = "recommended"
PRESETS = (RECOMMENDED,)


@dataclass(frozen=True)
class Plan:
    # The patches to install, each after those that it requires. Aliases are not among them.
    settings: dict[str, dict[str, Any]]
    # Why each id of the catalogue is on or off.
    reasons: dict[str, str]
    # Variables that are misspelt or from a later Genesis, and what to say of each.
    strays: dict[str, str] = field(default_factory=dict)
    # The retired ids that were asked for.
    retired: tuple[str, ...] = ()
    # Why those, and other variables that are spelt right, change nothing.
    notes: tuple[str, ...] = ()
    # The ids that were asked for one by one, and not by a preset or as a requirement.
    named: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self.strays.values())

    @property
    def shown_settings(self) -> dict[str, dict[str, Any]]:
        """Without secrets."""
        hidden = {t.variable for patch in self.patches for t in patch.tunables if t.secret}
        return {
            patch_id: {name: value for name, value in values.items() if name not in hidden}
            for patch_id, values in self.settings.items()
        }

    @property
    def patches(self) -> list[Patch]:
        return [all_patches()[patch_id] for patch_id in self.settings]

    @property
    def digest(self) -> str:
        text = json.dumps(self.shown_settings, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def enables(self, patch: Patch) -> bool:
        return (patch.alias_of or patch.id) in self.settings


def split_list(text: str) -> list[str]:
    return [word for word in re.split(r"[,;\s]+", text.strip().strip("'\"")) if word]


def _switch(environ: Mapping[str, str], flag: str) -> bool | None:
    """On, off, or None when the flag is not set."""
    value = read_variable(environ, flag).lower()
    if value and value not in ON + OFF:
        raise InputError(f"{flag}={environ[flag]!r} is neither on ({', '.join(ON)}) nor off (0).")
    return value in ON if value else None


def _requests(environ: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The ids that the environment switches on and off, each with the words that did it."""
    on: dict[str, str] = {}
    off: dict[str, str] = {}
    for word in split_list(environ.get(LIST_VARIABLE, "")):
        if word.lower() == RECOMMENDED:
            continue
        if nearest(word, [RECOMMENDED], cutoff=0.8):
            raise InputError(f"unknown patch {word!r}. The nearest match is {RECOMMENDED!r}.")
        patch = find_patch(word)
        on.setdefault(patch.alias_of or patch.id, f"{LIST_VARIABLE} lists {patch.id}")
    for patch in all_patches().values():
        for flag in patch.flags:
            if patch.retired:
                # It may hold a number, as P73's does.
                if read_variable(environ, flag).lower() not in ("", *OFF):
                    on.setdefault(patch.id, f"{flag} is set")
            elif (state := _switch(environ, flag)) is not None:
                (on if state else off).setdefault(patch.alias_of or patch.id, f"{flag}={state:d}")
        for tunable in patch.tunables:
            if tunable.enables and read_variable(environ, tunable.variable):
                on.setdefault(patch.id, f"{tunable.variable} is set")
    for patch in all_patches().values():
        target = patch.alias_of or patch.id
        for flag in patch.off_flags:
            if _switch(environ, flag):
                on.pop(target, None)
                off[target] = f"{flag}=1"
    return on, off


def _rival(patch: Patch, chosen: Mapping[str, str]) -> str | None:
    for other in chosen:
        if other in patch.conflicts or patch.id in all_patches()[other].conflicts:
            return other
    return None


def _choose(patch: Patch, reason: str, chosen: dict[str, str], off: Mapping[str, str]) -> None:
    if patch.id in chosen:
        return
    if patch.id in off:
        raise InputError(f"{patch.id} is both on ({reason}) and off ({off[patch.id]}).")
    for required in patch.requires:
        _choose(find_patch(required), f"required by {patch.id}", chosen, off)
    if rival := _rival(patch, chosen):
        raise InputError(
            f"{patch.id} ({reason}) conflicts with {rival} ({chosen[rival]}). Switch one off."
        )
    chosen[patch.id] = reason


def resolve(environ: Mapping[str, str]) -> Plan:
    """Requirements are switched on too. A conflict between requested patches is an error."""
    on, off = _requests(environ)
    chosen: dict[str, str] = {}
    idle = tuple(patch_id for patch_id in on if find_patch(patch_id).retired)
    for patch_id, reason in on.items():
        if patch_id not in idle:
            _choose(find_patch(patch_id), reason, chosen, off)
    if RECOMMENDED in split_list(environ.get(LIST_VARIABLE, "").lower()):
        for patch in all_patches().values():
            if not patch.recommended or patch.alias_of or patch.id in off:
                continue
            if rival := _rival(patch, chosen):
                off[patch.id] = f"recommended, but conflicts with {rival}"
            elif lacking := next((id_ for id_ in patch.requires if id_ in off), None):
                off[patch.id] = f"recommended, but needs {lacking}"
            else:
                _choose(patch, RECOMMENDED, chosen, off)

    why = off | chosen
    why |= {p.id: retired.explanation(p, environ) for p in all_patches().values() if p.retired}
    reasons = {
        patch.id: f"alias of {patch.alias_of}" if patch.alias_of else why.get(patch.id, "no flag")
        for patch in all_patches().values()
    }
    settings = {
        patch_id: {
            tunable.variable: tunable.read(environ) for tunable in find_patch(patch_id).tunables
        }
        for patch_id in chosen
    }
    strays = variables.strays(environ)
    if _switch(environ, variables.STRICT_VARIABLE) and strays:
        raise InputError(f"{variables.STRICT_VARIABLE} is on. {' '.join(strays.values())}")
    notes = (*(reasons[patch_id] for patch_id in idle), *variables.notes(environ, chosen))
    return Plan(settings, reasons, strays, idle, notes, named=tuple(on))
