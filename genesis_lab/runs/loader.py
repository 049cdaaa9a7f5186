"""The one loader of experiments: a file or a shipped name, with overrides on top."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from genesis_lab import shipped
from genesis_lab.errors import InputError, unknown
from genesis_lab.runs import yaml_file
from genesis_lab.runs.experiment import Experiment
from genesis_lab.schema import snake_case


def locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    named = {file.stem: file for file in shipped.EXPERIMENTS.glob("*.yaml")}
    if path.is_file():
        return path
    if str(source).lower() in named:
        return named[str(source).lower()]
    if path.exists():
        return path
    beside = [str(file) for file in path.parent.glob("*.y*ml")]
    raise unknown("experiment", str(source), [*named, *beside])


def validated(keys: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Experiment:
    """Overrides that are None are not applied. `patches` replaces all of the file's arms."""
    changes = {key: value for key, value in (overrides or {}).items() if value is not None}
    replaced = {*changes, *(("arms", "baseline", "title") if "patches" in changes else ())}
    kept = {key: value for key, value in keys.items() if snake_case(key) not in replaced}
    try:
        return Experiment.model_validate(kept | changes)
    except ValidationError as error:
        # Never the offending value itself, which could be a secret.
        problem = error.errors()[0]
        place = ".".join(
            str(part + 1 if isinstance(part, int) else part) for part in problem["loc"]
        )
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "literal_error":
            choices = problem["ctx"]["expected"].split("'")[1::2]
            message = str(unknown("value", str(problem["input"]), choices))
        elif problem["type"] == "model_type":
            message = "expected keys with values"
        raise InputError(f"{place}: {message}" if place else message) from None


def load(source: str | Path, **overrides: Any) -> Experiment:
    path = locate(source)
    try:
        keys = yaml_file.read(path)
        if not isinstance(keys, dict):
            raise InputError("an experiment is a mapping of keys such as `model` and `patches`")
        return validated(keys, overrides)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
