"""Recognises the commands and mounts that change vLLM's files."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from genesis_lab.deployments.bash import invocations, unknown
from genesis_lab.deployments.bash.syntax import Simple
from genesis_lab.deployments.launches.launch import Launch, Mount
from genesis_lab.deployments.limits import MAX_SCRIPT_BYTES
from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.findings import Finding, join_truncated

_FILE_WRITERS = ("cp", "mv", "ln", "rm", "install", "rsync", "tee", "sed")
_INSTALLERS = ("pip", "pip3")
_INTERPRETERS = (*invocations.SHELLS, "python", "perl")
_VLLM_FILES = re.compile(r"-packages/vllm\b|vllm\.__(file|path)__|\b_genesis|sndr_core")
_WRITES = re.compile(r"write|open\(|shutil|patch|apply|sed -i|\bcp ")
_PATCH = re.compile(r"(?<![a-z])patch|genesis", re.IGNORECASE)


def _is_patch_script(path: str, launch: Launch) -> bool:
    """Goes by its name, by the folder that it is mounted from, and by its text."""
    mounts = launch.mounts_holding(path)
    sources = [posixpath.join(*PurePosixPath("/", mount.source).parts[-3:]) for mount in mounts]
    if any(map(_PATCH.search, [path, *sources])):
        return True
    with contextlib.suppress(InputError, ValueError):
        file = Path(launch.to_host_path(path))
        text = read_text(file, MAX_SCRIPT_BYTES, strict=False) if mounts else ""
        return bool(_VLLM_FILES.search(text))
    return False


def patches_vllm(other_command: tuple[Simple | None, Sequence[str]], launch: Launch) -> bool:
    """Returns whether one of a launch's `other_commands` looks like a change to vLLM's files."""
    command, marked_words = other_command
    words = [unknown.reveal(word) for word in marked_words]
    redirections = command.redirections if command else ()
    text = " ".join([*words, *(r.document.text if r.document else r.target for r in redirections)])
    if invocations.unwrap(words, ["patch"]) or (words[0] == "git" and "apply" in words):
        return True
    if invocations.unwrap(words, _FILE_WRITERS):
        return bool(_VLLM_FILES.search(text))
    if set(words) & {*_INSTALLERS} and "install" in words:
        return bool(_PATCH.search(text) or re.search(r"[\s/]vllm\b", text))
    if interpreter := invocations.unwrap(words, _INTERPRETERS):
        scripts = [word for word in interpreter.words[1:] if not word.startswith("-")][:1]
    elif "/" in words[0]:
        scripts = words[:1]
    else:
        return False
    if "-c" in words or any(redirection.document for redirection in redirections):
        # Code that only looks up where vLLM is may stay.
        return bool(_VLLM_FILES.search(text) and _WRITES.search(text))
    return bool(_VLLM_FILES.search(text)) or any(_is_patch_script(s, launch) for s in scripts)


def patching_mounts(launch: Launch) -> list[Mount]:
    return [mount for mount in launch.mounts if mount.replaces_vllm or mount.is_original_genesis]


def mounts_left_out(mounts: Sequence[Mount]) -> Finding:
    names = join_truncated((PurePosixPath(mount.target).name for mount in mounts), 40)
    return Finding("warning", f"Mounts that change vLLM are left out, as in the arm: {names}.")
