"""`genesis-lab doctor`: this machine, the plan, and the patches whose vLLM code has drifted."""

import os
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Annotated

import psutil
import typer

from genesis_lab.errors import InputError

SHOWN_VARIABLES = ("GENESIS_", "VLLM_", "PYTORCH_", "TRITON_", "NCCL_", "CUDA_VISIBLE_DEVICES")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _machine(environ: Mapping[str, str]) -> dict[str, list[str]]:
    from genesis_lab.privacy import masked
    from genesis_lab.runs import rig
    from genesis_lab.server import gpus
    from genesis_lab.server.command import GIB

    cards = gpus.visible(environ)
    return {
        "System": [f"{platform.system()} {platform.release()}, Python {platform.python_version()}"],
        "CPU": [f"{rig.processor()}, {psutil.virtual_memory().total / GIB:.0f} GiB"],
        "GPUs": [
            f"{card.name}, {card.total_bytes / GIB:.1f} GiB, {card.used_bytes() / GIB:.1f} in use, "
            f"driver {card.driver}"
            for card in cards
        ]
        or ["none"],
        "Libraries": [", ".join(f"{name} {_version(name)}" for name in rig.LIBRARIES)],
        "Commit": list(filter(None, [rig.commit()])),
        "Variables": [
            f"{name}={masked(name, value)}"
            for name, value in sorted(environ.items())
            if name.upper().startswith(SHOWN_VARIABLES)
        ],
    }


def _install_problems(environ: Mapping[str, str]) -> Iterator[str]:
    from genesis_lab.catalogue import drift
    from genesis_lab.overlay.tuned import read_tables
    from genesis_lab.server.command import PLUGIN

    have, reviewed = _version("vllm"), drift.recorded()["vllm"]
    if have.partition("+")[0] != reviewed:
        yield f"vLLM is {have}, and the patches were written for {reviewed}."
    if PLUGIN not in metadata.entry_points(group="vllm.general_plugins").names:
        yield "vLLM cannot find the plugin. Install this package with pip."
    if PLUGIN not in environ.get("VLLM_PLUGINS", PLUGIN).split(","):
        yield f"VLLM_PLUGINS leaves out {PLUGIN}, so no patch would load."
    yield from read_tables(environ).problems


def _patches(environ: Mapping[str, str]) -> tuple[dict[str, list[str]], list[str]]:
    from genesis_lab.catalogue import drift
    from genesis_lab.catalogue.plan import Plan, resolve
    from genesis_lab.catalogue.registry import all_patches

    try:
        plan = resolve(environ)
        problems = list(plan.warnings)
    except InputError as error:
        plan, problems = Plan({}, {}), [f"A server would not boot: {error}"]
    built = [patch for patch in all_patches().values() if patch.depends_on and not patch.alias_of]
    moved = {patch.id: found for patch in built if (found := drift.check(patch))}
    problems += [
        f"{patch_id} is on and has drifted." for patch_id in moved if patch_id in plan.settings
    ]
    return {
        "Switched on": [", ".join(plan.settings) or "nothing"],
        "Notes": list(plan.notes),
        "Drift": [f"{patch_id}: {found}" for patch_id, found in moved.items()]
        or [f"none, in {len(built)} patches"],
        "Unfingerprinted": [
            f'{patch.id}: for this vLLM, declare fingerprint="{drift.patch_fingerprint(patch)}"'
            for patch in built
            if not drift.is_fingerprinted(patch)
        ],
    }, problems


def examine(environ: Mapping[str, str], as_report: bool) -> tuple[str, bool]:
    """The text, without secrets or home paths, and whether all is well."""
    from genesis_lab.privacy import scrubber

    patches, problems = _patches(environ)
    problems = [*_install_problems(environ), *problems]
    parts = _machine(environ) | patches | {"Problems": problems or ["none"]}
    lines = [
        f"{'' if number else label:17}{' '.join(entry.splitlines())}"
        for label, entries in parts.items()
        for number, entry in enumerate(entries)
    ]
    text = scrubber(environ)("\n".join(lines))
    # Every line has its label or is indented, so nothing of the user's can end the block.
    return (
        f"### genesis-lab rig report\n\n```text\n{text}\n```" if as_report else text
    ), not problems


def doctor(
    report: Annotated[
        bool, typer.Option("--report", help="As Markdown, to paste into a thread.")
    ] = False,
) -> None:
    """Show this machine, the plan, and the patches that have drifted. Exits 1 on a problem."""
    text, is_well = examine(os.environ, report)
    print(text)
    raise typer.Exit(0 if is_well or report else 1)
