"""The vLLM code under our patches.

python -m scripts.fingerprints            records the installed release as the reviewed one
python -m scripts.fingerprints 0.36.0     prints how that release differs, patch by patch
"""

import difflib
import importlib.metadata
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from genesis_lab.catalogue import drift, source
from genesis_lab.catalogue.registry import builtin_patches

TARGET = Path(drift.__file__).with_name("fingerprints.json")


def users() -> dict[str, list[str]]:
    """Each piece of code, and the patches that rely on it."""
    found: dict[str, list[str]] = {}
    for patch in builtin_patches():
        for name in () if patch.alias_of else patch.fingerprinted:
            found.setdefault(name, []).append(patch.id)
    return dict(sorted(found.items()))


def record() -> str:
    code = {name: drift.source_fingerprint(name) for name in users()}
    if gone := [f"{name} ({', '.join(users()[name])})" for name in code if not code[name]]:
        raise SystemExit("Mend these patches first. This vLLM has no:\n  " + "\n  ".join(gone))
    return json.dumps({"vllm": importlib.metadata.version("vllm"), "code": code}, indent=1) + "\n"


def review(other: Path) -> Iterator[str]:
    """A diff from the installed vLLM to the one in the folder `other`."""
    moved = {
        n: ids
        for n, ids in users().items()
        if drift.source_fingerprint(n) != drift.source_fingerprint(n, other)
    }
    touched = [p.id for p in builtin_patches() if any(p.id in ids for ids in moved.values())]
    yield f"# {len(moved)} of {len(users())} pieces differ. Review: {', '.join(touched) or 'none'}"
    for name, ids in moved.items():
        old, new = source.find(name), source.find(name, other)
        yield f"\n# {', '.join(ids)}: {name}{'' if new else ' is gone'}"
        if old and new:
            lines = old.text.splitlines(), new.text.splitlines()
            yield from difflib.unified_diff(*lines, old.file, new.file, lineterm="")


def fetch(version: str, folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    if subprocess.run([*pip, "--dest", str(folder), f"vllm=={version}"]).returncode:
        raise SystemExit(f"No wheel of vLLM {version} could be fetched.")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])


if __name__ == "__main__":
    if len(sys.argv) == 1:
        TARGET.write_text(record())
    else:
        with tempfile.TemporaryDirectory() as scratch:
            fetch(sys.argv[1], Path(scratch))
            print("\n".join(review(Path(scratch))))
