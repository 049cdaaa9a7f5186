"""The ids that have nothing left to do on this vLLM. Their flags are accepted and explained."""

import csv
import functools
import string
from collections.abc import Mapping
from importlib import resources

from genesis_lab.catalogue.declaration import Patch, Tunable, read_variable

STATUSES = {
    "live": "the fault or cost is still in vLLM",
    "upstream": "vLLM now has this",
    "gone": "the code or the fault is no longer in vLLM",
    "rejected": "it was tried and dropped",
}


def _patch(row: Mapping[str, str]) -> Patch:
    variables = [word.partition("=") for word in row["variables"].split()]
    return Patch(
        id=row["id"],
        name=row["name"],
        flag=row["flag"] or f"GENESIS_ENABLE_{row['id'].upper()}",
        purpose=row["purpose"],
        applies_when="never",
        applies=lambda _: False,
        install=lambda _: None,
        counts="",
        depends_on=(),
        credit="; ".join(filter(None, ["Genesis", row["credit"]])),
        status=row["status"],
        retired=True,
        basis=row["evidence"],
        instead=row["instead"],
        tunables=tuple(Tunable(name, usual, "not used", str) for name, _, usual in variables),
    )


@functools.cache
def declared() -> tuple[Patch, ...]:
    lines = resources.files(__package__).joinpath("retired.tsv").read_text("utf-8").splitlines()
    return tuple(map(_patch, csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)))


def advice(patch: Patch, environ: Mapping[str, str]) -> str:
    """What to do in its place, with the user's own value where there is one."""
    values = {t.variable: read_variable(environ, t.variable) or t.default for t in patch.tunables}
    return string.Template(patch.instead).safe_substitute(values)


def explanation(patch: Patch, environ: Mapping[str, str]) -> str:
    return f"{patch.id} is retired: {STATUSES[patch.status]}. {advice(patch, environ)}".strip()
