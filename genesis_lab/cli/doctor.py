"""`genesis-lab doctor`: this machine, the plan, and the patches whose vLLM code has drifted."""

import os
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Annotated

import psutil
import typer

from genesis_lab.errors import InputError

SHOWN_PREFIXES = ("GENESIS_", "VLLM_", "PYTORCH_", "TRITON_", "NCCL_", "CUDA_VISIBLE_DEVICES")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _machine_sections(environ: Mapping[str, str]) -> dict[str, list[str]]:
    from genesis_lab.privacy import mask_secrets
    from genesis_lab.runs import rig
    from genesis_lab.server import gpus
    from genesis_lab.server.command import GIB

    visible_gpus = gpus.list_visible(environ)
    return {
        "System": [f"{platform.system()} {platform.release()}, Python {platform.python_version()}"],
        "CPU": [f"{rig.processor()}, {psutil.virtual_memory().total / GIB:.0f} GiB"],
        "GPUs": [
            f"{gpu.name}, {gpu.total_bytes / GIB:.1f} GiB, {gpu.used_bytes() / GIB:.1f} in use, "
            f"driver {gpu.driver}"
            for gpu in visible_gpus
        ]
        or ["none"],
        "Libraries": [", ".join(f"{name} {_version(name)}" for name in rig.LIBRARIES)],
        "Commit": list(filter(None, [rig.commit()])),
        "Variables": [
            f"{name}={mask_secrets(name, value)}"
            for name, value in sorted(environ.items())
            if name.upper().startswith(SHOWN_PREFIXES)
        ],
    }


def _install_problems(environ: Mapping[str, str]) -> Iterator[str]:
    from genesis_lab.catalogue import drift
    from genesis_lab.overlay.tuned import read_tables
    from genesis_lab.server.command import PLUGIN

    installed = _version("vllm")
    reviewed = drift.recorded_fingerprints()["vllm"]
    if installed.partition("+")[0] != reviewed:
        yield f"vLLM is {installed}, and the patches were written for {reviewed}."
    if PLUGIN not in metadata.entry_points(group="vllm.general_plugins").names:
        yield "vLLM cannot find the plugin. Install this package with pip."
    if PLUGIN not in environ.get("VLLM_PLUGINS", PLUGIN).split(","):
        yield f"VLLM_PLUGINS leaves out {PLUGIN}, so no patch would load."
    yield from read_tables(environ).problems


def _patch_sections(environ: Mapping[str, str]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the sections on the plan and on drift, and the problems among them."""
    from genesis_lab.catalogue import drift
    from genesis_lab.catalogue.plan import Plan, resolve
    from genesis_lab.catalogue.registry import installable_patches

    try:
        plan = resolve(environ)
        problems = list(plan.warnings)
    except InputError as error:
        plan = Plan({}, {})
        problems = [f"A server would not boot: {error}"]
    implemented = [
        patch for patch in installable_patches() if patch.depends_on and not patch.alias_of
    ]
    drifted = {patch.id: change for patch in implemented if (change := drift.check(patch))}
    problems += [
        f"{patch_id} is on and has drifted." for patch_id in drifted if patch_id in plan.settings
    ]
    sections = {
        "Switched on": [", ".join(plan.settings) or "nothing"],
        "Notes": list(plan.notes),
        "Drift": [f"{patch_id}: {change}" for patch_id, change in drifted.items()]
        or [f"none, in {len(implemented)} patches"],
        "Unfingerprinted": [
            f'{patch.id}: for this vLLM, declare fingerprint="{drift.patch_fingerprint(patch)}"'
            for patch in implemented
            if not drift.is_fingerprinted(patch)
        ],
    }
    return sections, problems


def examine(environ: Mapping[str, str], as_report: bool) -> tuple[str, bool]:
    """Returns the text, without secrets or home paths, and whether there is no problem."""
    from genesis_lab.privacy import make_scrubber

    patch_sections, patch_problems = _patch_sections(environ)
    problems = [*_install_problems(environ), *patch_problems]
    sections = _machine_sections(environ) | patch_sections | {"Problems": problems or ["none"]}
    lines = [
        f"{'' if number else label:17}{' '.join(entry.splitlines())}"
        for label, entries in sections.items()
        for number, entry in enumerate(entries)
    ]
    text = make_scrubber(environ)("\n".join(lines))
    if as_report:
        # Every line has its label or is indented, so nothing of the user's can end the block.
        text = f"### genesis-lab rig report\n\n```text\n{text}\n```"
    return text, not problems


def doctor(
    report: Annotated[
        bool, typer.Option("--report", help="As Markdown, to paste into a thread.")
    ] = False,
) -> None:
    """Show this machine, the plan, and the patches that have drifted. Exits 1 on a problem."""
    text, is_healthy = examine(os.environ, report)
    print(text)
    raise typer.Exit(0 if is_healthy or report else 1)
