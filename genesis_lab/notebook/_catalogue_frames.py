"""The catalogue of patches as tidy DataFrames."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from genesis_lab.catalogue import evidence
from genesis_lab.catalogue.registry import AnyPatch, all_patches
from genesis_lab.report.frames import FLAG, TEXT, Column, DocumentedFrames, FrameSpec, typed_frame

Rows = Iterator[dict[str, Any]]


def _patch_rows(patches: list[AnyPatch]) -> Rows:
    for patch in patches:
        row: dict[str, Any] = {
            "patch": patch.id,
            "name": patch.name,
            "status": patch.status,
            "retired": patch.retired,
            "alias_of": patch.alias_of,
            "purpose": patch.purpose,
        }
        if not patch.retired:
            row["exact"] = bool(patch.exact)
            row["preset"] = next(iter(patch.presets), None)
            row["applies_when"] = patch.applies_when
            row["has_demo"] = patch.demo is not None
        yield row


def _dependency_rows(patches: list[AnyPatch]) -> Rows:
    for patch in patches:
        if not patch.alias_of:
            for name in patch.depends_on:
                module, _, attribute = name.partition(":")
                yield {"patch": patch.id, "module": module, "attribute": attribute}


def _finding_rows(patches: list[AnyPatch]) -> Rows:
    for patch in patches:
        if not patch.alias_of:
            for entry in evidence.findings_for(patch):
                yield {"patch": patch.id, **entry}


_CANONICAL_ID = Column("patch", TEXT, "The patch's id. An alias has no rows of its own.")
_FRAMES = (
    FrameSpec(
        "patches",
        "an id of the catalogue",
        (
            Column("patch", TEXT, "The id."),
            Column("name", TEXT, "The name, which works wherever the id does."),
            Column("status", TEXT, "`live`, `upstream`, `gone` or `rejected`."),
            Column("retired", FLAG, "It has nothing to install."),
            Column("alias_of", TEXT, "The patch that it is another id for, if any."),
            Column("exact", FLAG, "It changes the output by rounding at most. Missing if retired."),
            Column("preset", TEXT, "The smallest preset that switches it on, if any."),
            Column("applies_when", TEXT, "When it has something to do. Missing if retired."),
            Column("has_demo", FLAG, "It shows its effect without a server. Missing if retired."),
            Column("purpose", TEXT, "The fault or cost in vLLM, and what the patch does about it."),
        ),
        _patch_rows,
    ),
    FrameSpec(
        "dependencies",
        "a piece of code that a patch replaces or relies on",
        (
            _CANONICAL_ID,
            Column("module", TEXT, "The module that holds the code."),
            Column("attribute", TEXT, "The function, class, method or constant in it."),
        ),
        _dependency_rows,
    ),
    FrameSpec(
        "findings",
        "what one record found about one patch",
        (
            _CANONICAL_ID,
            Column("run", TEXT, "The name of the run or benchmark in the repository's `data/`."),
            Column("finding", TEXT, "The result, in words."),
            Column("setting", TEXT, "The model, hardware, date and caveats of the record."),
        ),
        _finding_rows,
    ),
)


class CatalogueFrames(DocumentedFrames):
    def __init__(self) -> None:
        super().__init__(_FRAMES)

    def _build(self, name: str) -> pd.DataFrame:
        (spec,) = self._specs[name]
        return typed_frame(pd.DataFrame(spec.build(list(all_patches().values()))), spec.columns)
