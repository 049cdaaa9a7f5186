"""What `explore_patch.ipynb` calls."""

import html
import importlib.util
from collections.abc import Mapping
from typing import Any

import pandas as pd

from genesis_lab.catalogue import drift, evidence, facts, source
from genesis_lab.catalogue.plan import LIST_VARIABLE, resolve
from genesis_lab.catalogue.registry import all_patches, find_patch
from genesis_lab.errors import InputError
from genesis_lab.notebook import _before_after
from genesis_lab.report import blocks
from genesis_lab.report.blocks import Block, paragraph


def _listing(title: str, text: str) -> Block:
    markup = f'<pre style="white-space: pre-wrap; margin-bottom: 1em">{html.escape(text)}</pre>'
    return paragraph(title, "strong") + Block(text, markup)


class Exploration:
    """One patch. The picker changes which."""

    def __init__(self, patch: str, settings: Mapping[str, str]) -> None:
        self._patch, self._settings = find_patch(patch), settings

    def purpose(self) -> Block:
        patch = self._patch
        said = facts.declared(patch)
        said.pop("Relies on", None)
        lines = [f"{label}: {entry}" for label, entries in said.items() for entry in entries]
        heading = paragraph(f"{patch.id} {patch.name}", "h3") + paragraph(patch.purpose)
        return heading + blocks.answer("As declared", lines)

    def code(self) -> Block:
        """The code that it replaces or relies on, read from the installed vLLM."""
        if not self._patch.depends_on:
            return paragraph("It changes no code.")
        moved = drift.check(self._patch)
        shown = paragraph(f"Drifted: {moved}." if moved else "None of this code has drifted.")
        for name in self._patch.depends_on:
            if piece := source.find(name):
                place = f"{name.partition(':')[2]} in {piece.file}, line {piece.line}"
                folded = (
                    f"<summary>{html.escape(place)}</summary><pre>{html.escape(piece.text)}</pre>"
                )
                shown += Block(place, f"<details>{folded}</details>")
        return shown

    def before_and_after(self) -> Block:
        """Runs now: about 20 s for a patch with a demo, or two boots of a tiny server."""
        patch = self._patch
        if patch.retired:
            return paragraph(f"{patch.id} is retired, so there is nothing to run.")
        if patch.demo:
            look = _before_after.by_demo(patch, self._settings)
        elif spec := _before_after.server_for(patch):
            look = _before_after.by_servers(patch, spec, self._settings)
        else:
            return paragraph(
                f"{patch.id} applies when {patch.applies_when}, which the tiny model here does not "
                f"offer. Try it on yours: genesis-lab run FILE --patches {patch.id}"
            )
        count = f"Its receipt counts {patch.counts}: {look.engaged}."
        if not look.engaged:
            count += " It did not engage, so any difference is not its doing."
        both = _listing("Before", look.before) + _listing("After", look.after)
        return paragraph(look.method) + both + paragraph(count)

    def effects(self) -> Block:
        found = pd.DataFrame(evidence.measured(self._patch), columns=["finding", "setting"])
        return blocks.table(found, if_empty="No recorded run has measured it.")

    def picker(self) -> Any:
        """A menu of every id, over the chosen one's parts."""
        if not importlib.util.find_spec("ipywidgets"):
            return paragraph("For a menu of patches, install ipywidgets.")
        from genesis_lab.notebook._picker import Picker

        def choose(patch_id: str) -> None:
            self._patch = find_patch(patch_id)

        ordered = sorted(all_patches().values(), key=lambda patch: patch.retired)
        options = [(f"{p.id} {p.name} ({p.status})", p.id) for p in ordered]
        parts = {"Purpose": self.purpose, "Code": self.code, "Recorded effects": self.effects}
        return Picker(options, self._patch.id, choose, parts, self.before_and_after)


def explore(patch: str = "P61c", settings: Mapping[str, Any] | None = None) -> Exploration:
    """`settings` are tunables for the live before and after, by their variables."""
    if not isinstance(settings, Mapping | None):
        raise InputError('settings is a mapping, as in {"GENESIS_P82_THRESHOLD_SINGLE": 0.5}.')
    variables = {str(name): str(value) for name, value in (settings or {}).items()}
    plan = resolve(variables | {LIST_VARIABLE: find_patch(str(patch)).id})
    if plan.warnings:
        raise InputError(" ".join(plan.warnings))
    return Exploration(str(patch), variables)
