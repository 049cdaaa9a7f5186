"""What a run was measured on. Trials from different rigs are never mixed in one run."""

import ast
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
from genesis_lab.privacy import is_secret, make_scrubber
from genesis_lab.server.gpus import Gpu
from genesis_lab.server.spec import Device

LIBRARIES = ("genesis-lab", "vllm", "torch", "triton", "transformers")
_PACKAGE = Path(genesis_lab.__file__).parent


def commit() -> str | None:
    """Returns the commit of the checkout. An installed copy can be told its commit."""
    if stated := os.environ.get("GENESIS_LAB_COMMIT"):
        return stated
    if (_PACKAGE.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(_PACKAGE), "describe", "--always", "--dirty", "--exclude=*"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return None


def _statements_digest(file: Path) -> bytes:
    """Hashes what a module does: not its comments, docstrings, layout or imports."""
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_inert(statement)]
    return hashlib.sha256(ast.unparse(tree).encode()).digest() if tree.body else b""


def _is_inert(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)


def source_digest(folders: Sequence[Path]) -> str:
    """Hashes the modules in these folders. Moving or rewording one leaves the digest as it is."""
    files = (file for folder in folders for file in folder.rglob("*.py"))
    digests = sorted(_statements_digest(file) for file in files if not file.stem.endswith("_demo"))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


def code_digest() -> str:
    """Hashes the code that decides what a trial measures."""
    folders = [_PACKAGE / name for name in ("overlay", "patches", "workloads")]
    return source_digest([*folders, Path(genesis_kernels.__file__).parent])


def tuning_tables(environ: Mapping[str, str]) -> str:
    """Returns a digest of the tuning entries that a server would read."""
    entries = [(e.key, e.settings) for t in read_tables(environ).entries.values() for e in t]
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:12]


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def describe(device: Device, gpus: Sequence[Gpu]) -> dict[str, Any]:
    scrub = make_scrubber(os.environ)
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
