"""The services from which an export starts its edits, those that keep the most first."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from genesis_lab.deployments.bash import syntax
from genesis_lab.deployments.bash.assignments import ASSIGNMENT
from genesis_lab.deployments.launches import patch_flags, shell
from genesis_lab.deployments.launches.compose_merge import Service, as_list
from genesis_lab.deployments.launches.interpolation import escape_dollars
from genesis_lab.deployments.launches.launch import Launch, Mount
from genesis_lab.deployments.porting import patchers, script_edits
from genesis_lab.deployments.porting.compose import service_edits
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.target import Target
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, join_truncated
from genesis_lab.privacy import mask_secrets
from genesis_lab.server.compose import HUB_CACHE

VLLM_SERVE = ["vllm", "serve"]
_HUB_MOUNT = f"~/.cache/huggingface:{HUB_CACHE}"
_ALL_GPUS = {"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}


class Draft(NamedTuple):
    service: Service
    # What it loses of the user's launch.
    findings: list[Finding]


def _volume_entry(mount: Mount) -> dict[str, Any]:
    """Returns the mount in Compose's long syntax, in which a colon in a path means nothing."""
    entry = {
        "type": "bind" if mount.is_bind else "volume",
        "source": escape_dollars(mount.source),
        "target": escape_dollars(mount.target),
    }
    return {key: text for key, text in entry.items() if text} | {"read_only": mount.read_only}


def new_service(launch: Launch) -> Service:
    """Returns a service on loopback, or with the mounts and ports of a `docker run` line."""
    server_port = launch.engine.get("port", 8000)
    ports = [f"127.0.0.1:{server_port}:{server_port}"]
    volumes: list[Any] = [_HUB_MOUNT]
    if launch.in_container:
        ports = launch.ports or ports
        volumes = [_volume_entry(mount) for mount in launch.mounts]
    tmpfs = {"tmpfs": [escape_dollars(entry) for entry in launch.tmpfs]} if launch.tmpfs else {}
    return {
        "image": None,
        "ipc": "host",
        "ports": [escape_dollars(port) for port in ports],
        "volumes": volumes,
        **tmpfs,
        "environment": {"HF_TOKEN": None},
        "deploy": {"resources": {"reservations": {"devices": [_ALL_GPUS]}}},
    }


def _on_stock_vllm(service: Service, launch: Launch, target: Target) -> Draft:
    """Removes the mounts, the build and the variables that the arm ran without."""
    findings = []
    volumes = as_list(service.get("volumes"))
    if dropped := patchers.patching_mounts(launch):
        findings.append(patchers.mounts_left_out(dropped))
        pairs = zip(volumes, launch.mounts, strict=True)
        volumes = [entry for entry, mount in pairs if mount not in dropped]
    service = dict(service)
    if dropped or target.added_mounts:
        service["volumes"] = [*volumes, *map(_volume_entry, target.added_mounts)]
    if service.pop("build", None):
        findings.append(Finding("warning", "Its `build` is left out. It takes an image instead."))
    for name in filter(patch_flags.is_genesis_variable, launch.environment):
        if name not in target.variables:
            service = service_edits.with_variable(service, name, None)
    return Draft(service, findings)


def _plain_words(command: syntax.Simple) -> list[str]:
    """Returns a command's words from its program on, without their quotes."""
    texts = itertools.dropwhile(ASSIGNMENT.fullmatch, (word.text for word in command.words))
    return [text.strip("\"'").replace("$$", "$") for text in texts]


def _sources_unmounted_file(words: list[str], launch: Launch) -> bool:
    is_source = len(words) > 1 and words[0] in ("source", ".") and words[1].startswith("/")
    return is_source and not launch.mounts_holding(words[1])


def _lines_to_remove(script: str, launch: Launch) -> list[syntax.Simple]:
    """Returns the commands that patch vLLM, whether or not they run with today's variables."""
    # Expanded, a command may show what its text does not.
    ran = [
        (command.line, _plain_words(command)[:1])
        for command, words in launch.other_commands
        if command and patchers.patches_vllm((command, words), launch)
        # The lines of a sourced file or of a substitution are not those of this script.
        if any(command.script == start.command.script for start in launch.starts if start.command)
    ]
    patching, sourcing = [], []
    for command in syntax.parse(script).commands:
        words = _plain_words(command)
        if not words or script_edits.is_start(command):
            continue
        if _sources_unmounted_file(words, launch):
            sourcing.append(command)
        elif (command.line, words[:1]) in ran or patchers.patches_vllm((command, words), launch):
            patching.append(command)
    # A file that no mount holds may be one that a patch writes, and the arm ran without it.
    return patching + sourcing if patching else []


def _without_patchers(draft: Draft, launch: Launch) -> Draft:
    service, findings = draft.service, list(draft.findings)
    for slot in service_edits.script_slots(service):
        script = slot.text(service)
        commands = _lines_to_remove(script, launch)
        service = slot.with_text(service, script_edits.disable(script, commands))
        for command in commands:
            text = mask_secrets("", command.whole.text.partition("\n")[0])
            message = (
                f"Line {command.line} of its script goes, as the arm ran on stock vLLM: {text}"
            )
            findings.append(Finding("warning", message))
    return Draft(service, findings)


def _with_split_commands(draft: Draft) -> Iterator[Draft]:
    """Yields the draft with its strings as lists, in which a script can be edited."""
    texts = {key: draft.service.get(key) for key in service_edits.COMMAND_KEYS}
    with contextlib.suppress(InputError):
        if lists := {key: shell.split(t) for key, t in texts.items() if isinstance(t, str)}:
            yield Draft(draft.service | lists, draft.findings)


def _without_entrypoint(draft: Draft, origin: Origin) -> Draft:
    """Returns the draft with `vllm serve` in the place of whatever started vLLM."""
    launch = origin.launch
    findings = list(draft.findings)
    if origin.compose:
        message = "It could not be edited to give the arm, so it now starts `vllm serve` itself."
        findings.append(Finding("warning", message))
    if programs := join_truncated(launch.other_programs):
        findings.append(Finding("warning", f"These other commands are left out: {programs}."))
    secrets = [name for name in origin.secrets if name not in launch.declared_environment]
    environment = draft.service["environment"] | dict.fromkeys(secrets)
    return Draft(draft.service | {"entrypoint": VLLM_SERVE, "environment": environment}, findings)


def drafts(service: Service, origin: Origin, target: Target) -> Iterator[Draft]:
    launch = origin.launch
    stock = _on_stock_vllm(service, launch, target)
    has_entrypoint = service.get("entrypoint") is not None
    # An entrypoint in which we see no start of vLLM belongs to the old image.
    if origin.compose and (launch.starts or not has_entrypoint):
        own = stock
        if launch.starts and not has_entrypoint:
            # Its command names the program, which must not become the arguments of the image's own.
            own = Draft(stock.service | {"entrypoint": []}, stock.findings)
        for draft in [own, *_with_split_commands(own)]:
            yield _without_patchers(draft, launch)
    plain = _without_entrypoint(stock, origin)
    if not any(slot.key == "command" for slot in service_edits.script_slots(service)):
        yield plain
    yield Draft(plain.service | {"command": []}, plain.findings)
