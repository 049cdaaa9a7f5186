"""The ids that have nothing left to do on this vLLM. Their flags are accepted and explained."""

import csv
import functools
import string
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import ClassVar, Literal

from genesis_lab.catalogue.declaration import CatalogueEntry, Tunable, read_variable

STATUSES = {
    "live": "the fault or cost is still in vLLM",
    "upstream": "vLLM now has this",
    "gone": "the code or the fault is no longer in vLLM",
    "rejected": "it was tried and dropped",
}


@dataclass(frozen=True, kw_only=True)
class RetiredPatch(CatalogueEntry):
    """An id of the original Genesis that has nothing to install."""

    status: str
    credit: str
    # How we know that it is not needed, as places in vLLM's source.
    evidence: tuple[str, ...]
    # What to do in its place. A `$VARIABLE` stands for the value of one of its tunables.
    instead: str
    tunables: tuple[Tunable, ...]

    retired: ClassVar[Literal[True]] = True
    # It is no alias and relies on no code, so a listing of every id needs no special case.
    alias_of: ClassVar[None] = None
    depends_on: ClassVar[tuple[str, ...]] = ()

    @property
    def canonical_id(self) -> str:
        return self.id

    def advice(self, environ: Mapping[str, str]) -> str:
        """Returns what to do in its place, with the user's own value where there is one."""
        values = {
            tunable.variable: read_variable(environ, tunable.variable) or tunable.default
            for tunable in self.tunables
        }
        return string.Template(self.instead).safe_substitute(values)

    def explanation(self, environ: Mapping[str, str]) -> str:
        """Returns the sentences that say why it is retired and what to do instead."""
        return f"{self.id} is retired: {STATUSES[self.status]}. {self.advice(environ)}".strip()


def _parse_tunable(assignment: str) -> Tunable:
    variable, _, default = assignment.partition("=")
    return Tunable(variable, default, "not used", str)


def _parse_row(row: Mapping[str, str]) -> RetiredPatch:
    return RetiredPatch(
        id=row["id"],
        name=row["name"],
        flag=row["flag"],
        purpose=row["purpose"],
        status=row["status"],
        credit="; ".join(filter(None, ["Genesis", row["credit"]])),
        evidence=tuple(row["evidence"].split(" ; ")),
        instead=row["instead"],
        tunables=tuple(map(_parse_tunable, row["variables"].split())),
    )


@functools.cache
def retired_patches() -> tuple[RetiredPatch, ...]:
    """Returns the rows of `retired.tsv`."""
    lines = resources.files(__package__).joinpath("retired.tsv").read_text("utf-8").splitlines()
    return tuple(map(_parse_row, csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)))
