"""Edits the text of a launcher until it starts the arm."""

from collections.abc import Iterator, Mapping

from genesis_lab.deployments.launches import readers, script_file, unknown_settings
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.launches.launch_checks import OFFICIAL_IMAGE
from genesis_lab.deployments.limits import MAX_SCRIPT_BYTES
from genesis_lab.deployments.porting import patchers
from genesis_lab.deployments.porting.in_place.bash import Bash
from genesis_lab.deployments.porting.in_place.dialect import Dialect
from genesis_lab.deployments.porting.in_place.systemd import Systemd
from genesis_lab.deployments.porting.in_place.text_search import TextSearch, container_patchers
from genesis_lab.deployments.porting.in_place.windows import Batch, PowerShell
from genesis_lab.deployments.porting.in_place.yaml_configs import LlamaSwap, VllmConfig
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.settings import ExportSettings
from genesis_lab.deployments.porting.target import (
    NEEDS_OUR_IMAGE,
    OUR_IMAGE,
    PATCHER,
    NoEditError,
    make_target,
)
from genesis_lab.files import read_text
from genesis_lab.findings import VLLM_VERSION, Finding, join_truncated
from genesis_lab.privacy import mask_secrets

# By the kind of launch file.
_DIALECTS: dict[str, Dialect] = {
    "command": Bash(),
    "systemd": Systemd(),
    "llama_swap": LlamaSwap(),
    "vllm_config": VllmConfig(),
    "powershell": PowerShell(),
    "batch": Batch(),
}


def _image(settings: ExportSettings, launch: Launch) -> str | None:
    """Returns the user's own image if that can run the arm."""
    if launch.image is None or OUR_IMAGE in launch.image:
        return launch.image
    if settings.has_patches:
        return OUR_IMAGE
    return launch.image if VLLM_VERSION in launch.image else OFFICIAL_IMAGE


def is_the_arm(settings: ExportSettings, origin: Origin, image: str | None) -> bool:
    """Returns whether the user's launch needs no edit. The release of vLLM alone asks for none."""
    launch = origin.launch
    image = image or (_image(settings, launch) if settings.has_patches else launch.image)
    differences = make_target(settings, origin, image, keeps_script=True).differences(launch)
    if not origin.compose and not container_patchers(launch):
        differences.discard(PATCHER)
    return not differences and not patchers.patching_mounts(launch)


def unchanged_findings(launch: Launch) -> Iterator[Finding]:
    yield Finding("note", "Your file starts this arm already, so nothing is changed.")
    if launch.image and OUR_IMAGE not in launch.image and VLLM_VERSION not in launch.image:
        message = f"The arm ran on vLLM {VLLM_VERSION}, and your image may hold another release."
        yield Finding("warning", message, f"To get what was measured, use {OFFICIAL_IMAGE}.")


def _changes_to_know(settings: ExportSettings, old: Launch, new: Launch) -> Iterator[Finding]:
    if mounts := patchers.patching_mounts(old):
        yield patchers.mounts_left_out(mounts)
    for command in container_patchers(old):
        line = mask_secrets("", command.whole.text.partition("\n")[0])
        yield Finding("warning", f"This command goes, as the arm ran on stock vLLM: {line}")
    if old.entrypoint and not new.entrypoint:
        yield Finding("warning", "Its --entrypoint goes, as it seems to belong to the old image.")
    if not new.in_container and any(patchers.patches_vllm(c, new) for c in new.other_commands):
        message = "It seems to install or patch vLLM itself, and the arm ran on stock vLLM."
        yield Finding("warning", message, "Check those lines.")
    if names := [name for name in old.script_variables if name not in new.script_variables]:
        yield Finding("note", f"It no longer reads {join_truncated(names, 40)}.")
    if new.image == OUR_IMAGE:
        yield NEEDS_OUR_IMAGE
    elif settings.has_patches and not new.in_container:
        advice = "In a checkout of genesis-lab, with vLLM's Python: pip install --no-deps ."
        yield Finding("note", f"It needs genesis-lab installed beside vLLM {VLLM_VERSION}.", advice)
    yield from unknown_settings.findings(old)


def export_in_place(
    settings: ExportSettings, origin: Origin, image: str | None, environ: Mapping[str, str]
) -> tuple[str, list[Finding]]:
    """Returns the edited text, and what the user should know about it.

    Raises NoEditError if no edit gives the arm.
    """
    launch = origin.launch

    def read(text: str) -> readers.LaunchFile:
        return readers.read_launch_file(origin.path, environ, launch.assumptions, text)

    text = read_text(origin.path, MAX_SCRIPT_BYTES)
    dialect = _DIALECTS[read(text).kind]
    if isinstance(dialect, Bash):
        # Our reader forgives them, and bash does not.
        text = script_file.without_traces_of_pasting(text)
    target = make_target(settings, origin, image or _image(settings, launch), keeps_script=True)
    search = TextSearch(text, launch.name, target, dialect, read)
    search.run()
    if search.differences:
        raise NoEditError(search.differences)
    return search.best, list(_changes_to_know(settings, launch, search.launch))
