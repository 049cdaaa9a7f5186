"""The experiment that `optimize` starts from: a user's launch file, or a model's name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import PRESETS
from genesis_lab.deployments.porting import importing
from genesis_lab.deployments.porting.origin import read_origin
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding
from genesis_lab.recommend.candidates import parser_settings
from genesis_lab.runs import loader, paths
from genesis_lab.schema import snake_case
from genesis_lab.server import gpus, models, synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.cards import local_cards
from genesis_lab.workloads.purposes import find_purpose

_LAUNCH_SUFFIXES = (".yml", ".yaml", ".sh", ".bash", ".service", ".ps1", ".bat", ".cmd")
# The keys that say what the user's own config is.
_CONFIG_KEYS = ("model", "engine", "env", "patches")
MAX_FOLDER_NAME_LENGTH = 60


@dataclass(frozen=True)
class Start:
    keys: dict[str, Any]
    # None for a model's name.
    file: Path | None
    findings: list[Finding]

    @property
    def default_folder(self) -> Path:
        name = self.file.stem if self.file else Path(self.keys["model"]).name
        slug = re.sub(r"[^\w.]+", "-", name).strip("-.")[:MAX_FOLDER_NAME_LENGTH]
        return Path("runs", f"optimize-{slug}")


def _patch_words(own: importing.OwnConfig) -> list[str]:
    """Keeps a preset where it can: its patches may step aside, and listed ones insist."""
    plan = own.patches.plan
    words = [*(preset for preset in PRESETS if preset in plan.reasons.values()), *plan.named]
    with_words = ServerSpec(own.model, env=own.patches.tunables, patches=tuple(words))
    return words if with_words.plan.digest == plan.digest else own.patch_ids


def _from_file(file: Path, service: str | None, assumptions: Sequence[str]) -> Start:
    own = importing.own_config(read_origin(file, service, os.environ, assumptions))
    keys = {
        "model": own.model,
        "engine": own.engine,
        "env": own.variables | own.patches.tunables,
        "patches": _patch_words(own),
    }
    return Start(keys, file, own.findings)


def _from_model(model: str, needs: dict[str, Any]) -> Start:
    """Returns plain `vllm serve MODEL`, with what it takes to boot on this machine's GPUs."""
    config = models.config(model)
    purpose = find_purpose(needs.get("purpose") or "chat")
    engine = {
        "max_model_len": "auto",
        "max_num_seqs": needs.get("requests_at_once") or purpose.max_num_seqs,
        **parser_settings(model, ModelShape(config)),
    }
    if "vision_config" in config and not needs.get("images"):
        engine["language_model_only"] = True
    if (count := local_cards(gpus.list_visible(os.environ)).gpus) > 1:
        engine["tensor_parallel_size"] = count
    weights = {"dummy_weights": True} if model in synthetic.WITHOUT_WEIGHTS else {}
    return Start({"model": model, "engine": engine, **weights}, None, [])


def read_start(
    start: str | Path,
    experiment: loader.Source | None,
    needs: dict[str, Any],
    service: str | None = None,
    assumptions: Sequence[str] = (),
) -> Start:
    """`experiment` gives the keys that the start does not. `needs` are those to be put on top."""
    other_keys: dict[str, Any] = {}
    if experiment:
        with loader.opened(experiment) as keys:
            other_keys = {snake_case(key): value for key, value in keys.items()}
    other_keys = {key: value for key, value in other_keys.items() if key not in _CONFIG_KEYS}
    path = paths.existing_or_given(start)
    is_config = path.name.lower() == "config.json"
    if os.path.isfile(path) and not is_config:  # noqa: PTH113
        found = _from_file(path, service, assumptions)
    elif path.suffix.lower() in _LAUNCH_SUFFIXES:
        raise InputError(f"{start} does not exist, or is no file.")
    elif service or assumptions:
        raise InputError(f"--service and --assume are for a launch file, and {start} is none.")
    else:
        model = (
            str((path.parent if is_config else path).absolute()) if path.exists() else str(start)
        )
        given = {key: value for key, value in needs.items() if value is not None}
        found = _from_model(model, other_keys | given)
    return Start({"study": "optimize"} | other_keys | found.keys, found.file, found.findings)
