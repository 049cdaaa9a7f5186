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


def patches_by_dependency() -> dict[str, list[str]]:
    """Returns for each piece of vLLM the ids of the patches that rely on it."""
    patch_ids: dict[str, list[str]] = {}
    for patch in builtin_patches():
        if not patch.alias_of:
            for name in patch.fingerprinted:
                patch_ids.setdefault(name, []).append(patch.id)
    return dict(sorted(patch_ids.items()))


def record() -> str:
    """Returns the text of `fingerprints.json` for the installed vLLM."""
    dependencies = patches_by_dependency()
    code = {name: drift.source_fingerprint(name) for name in dependencies}
    if missing := [f"{name} ({', '.join(dependencies[name])})" for name in code if not code[name]]:
        raise SystemExit("Mend these patches first. This vLLM has no:\n  " + "\n  ".join(missing))
    return json.dumps({"vllm": importlib.metadata.version("vllm"), "code": code}, indent=1) + "\n"


def review(other_root: Path) -> Iterator[str]:
    """Yields the lines of a diff from the installed vLLM to the one in the folder `other_root`."""
    dependencies = patches_by_dependency()
    changed = {
        name: patch_ids
        for name, patch_ids in dependencies.items()
        if drift.source_fingerprint(name) != drift.source_fingerprint(name, other_root)
    }
    affected = {patch_id for patch_ids in changed.values() for patch_id in patch_ids}
    to_review = ", ".join(patch.id for patch in builtin_patches() if patch.id in affected)
    yield f"# {len(changed)} of {len(dependencies)} pieces differ. Review: {to_review or 'none'}"
    for name, patch_ids in changed.items():
        old = source.find(name)
        new = source.find(name, other_root)
        yield f"\n# {', '.join(patch_ids)}: {name}{'' if new else ' is gone'}"
        if old and new:
            yield from difflib.unified_diff(
                old.text.splitlines(), new.text.splitlines(), old.file, new.file, lineterm=""
            )


def fetch(version: str, folder: Path) -> None:
    """Downloads that release's wheel, and unpacks its Python files into the folder."""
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
