"""What a run was measured on. Trials from different rigs are never mixed in one run."""

import contextlib
import hashlib
import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import genesis_kernels
import genesis_lab
from genesis_lab.overlay.tuned import read_tables
from genesis_lab.privacy import is_secret, scrubber
from genesis_lab.server.gpus import Gpu
from genesis_lab.server.spec import Device

LIBRARIES = ("genesis-lab", "vllm", "torch", "triton", "transformers")
_PACKAGE = Path(genesis_lab.__file__).parent


def commit() -> str | None:
    """Of the checkout that this package runs from. An installed copy can be told its commit."""
    if stated := os.environ.get("GENESIS_LAB_COMMIT"):
        return stated
    if (_PACKAGE.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            words = ["git", "-C", str(_PACKAGE), "describe", "--always", "--dirty", "--exclude=*"]
            return subprocess.check_output(words, text=True, stderr=subprocess.DEVNULL).strip()
    return None


def code_digest() -> str:
    """Of the code that decides what a trial measures."""
    folders = [_PACKAGE / name for name in ("overlay", "patches", "workloads")]
    digest = hashlib.sha256()
    for folder in (*folders, Path(genesis_kernels.__file__).parent):
        for file in sorted(folder.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def tuning_tables(environ: Mapping[str, str]) -> str:
    """A digest of the entries that a server would read."""
    entries = [(e.key, e.settings) for t in read_tables(environ).entries.values() for e in t]
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:12]


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def describe(device: Device, gpus: Sequence[Gpu]) -> dict[str, Any]:
    scrub = scrubber(os.environ)
    return {
        "device": device,
        "gpus": [gpu.name for gpu in gpus],
        "driver": gpus[0].driver if gpus else None,
        "cpu": f"{processor()}, {len(os.sched_getaffinity(0))} cores",
        "python": platform.python_version(),
        "libraries": {name: metadata.version(name) for name in LIBRARIES},
        "code": code_digest(),
        "variables": {
            name: scrub(value)
            for name, value in sorted(os.environ.items())
            if name.startswith(("VLLM_", "PYTORCH_")) and not is_secret(name, value)
        },
    }
