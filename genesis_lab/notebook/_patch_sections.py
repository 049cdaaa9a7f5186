"""The sections of the page about one patch."""

import html

import pandas as pd

from genesis_lab.catalogue import drift, evidence, facts, source
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.registry import AnyPatch
from genesis_lab.notebook._before_after import Comparison
from genesis_lab.report import blocks
from genesis_lab.report.blocks import Block, paragraph


def purpose(patch: AnyPatch) -> Block:
    """Returns the patch's purpose and its declaration."""
    declaration = facts.describe(patch)
    # `code` shows these in full.
    declaration.pop("Relies on", None)
    lines = [f"{label}: {entry}" for label, entries in declaration.items() for entry in entries]
    heading = paragraph(f"{patch.id} {patch.name}", "h3") + paragraph(patch.purpose)
    return heading + blocks.answer("As declared", lines)


def code(patch: AnyPatch) -> Block:
    """Returns the code that the patch replaces or relies on, read from the installed vLLM."""
    if patch.retired:
        return paragraph(f"{patch.id} changes no code.")
    if not patch.depends_on:
        return paragraph(f"{patch.id} does not declare the code that it relies on.")
    if changes := drift.check(patch):
        block = paragraph(f"The code that {patch.id} relies on has drifted: {changes}.")
    else:
        block = paragraph(f"None of the code that {patch.id} relies on has drifted.")
    for name in patch.depends_on:
        if definition := source.find(name):
            location = f"{name.partition(':')[2]} in {definition.file}, line {definition.line}"
            summary = f"<summary>{html.escape(location)}</summary>"
            listing = f"<pre>{html.escape(definition.text)}</pre>"
            block += Block(location, f"<details>{summary}{listing}</details>")
    return block


def _listing(title: str, text: str) -> Block:
    markup = f'<pre style="white-space: pre-wrap; margin-bottom: 1em">{html.escape(text)}</pre>'
    return paragraph(title, "strong") + Block(text, markup)


def live_before_and_after(patch: Patch, comparison: Comparison) -> Block:
    """Returns both outputs, and how often the patch engaged."""
    engagement = f"{patch.id}'s receipt counts {patch.counts}: {comparison.engagement_count}."
    if not comparison.engagement_count:
        engagement += " It did not engage, so any difference is not its doing."
    outputs = _listing("Before", comparison.before) + _listing("After", comparison.after)
    return paragraph(comparison.method) + outputs + paragraph(engagement)


def effects(patch: AnyPatch) -> Block:
    """Returns what the recorded runs found about the patch."""
    findings = pd.DataFrame(evidence.findings_for(patch), columns=["run", "finding", "setting"])
    if findings.empty:
        return blocks.nothing_to_show(f"No recorded run has measured {patch.id}.")
    return paragraph(f"Recorded for {patch.id}, not measured here:") + blocks.table(findings)
